"""Replay a tape over IR values.

A tensor of IR values is represented by an integer tensor of their numbers. So PyTorch itself performs the
operators that only move data, such as views, stacks and in-place writes, and only arithmetic needs a formula.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from semiparse.ir import BOOL, F32, F64, I32, I64, DType, Value, where
from semiparse.ir.nodes import Op
from semiparse.semirings.tracing import formulas
from semiparse.semirings.tracing.tape import Literal, Slot, Tape, TapeEntry, UntraceableSemiring, map_nested

MAX_OPERATIONS = 1000  # In one tape. More would take minutes to compile.

_DTYPES = {torch.float32: F32, torch.float64: F64, torch.int32: I32, torch.int64: I64, torch.bool: I32}
_MOVES = {"cat", "stack", "clone", "flip", "roll", "repeat", "index", "index_select", "index_put", "gather"}
_INDEX_POSITIONS = {"index": 1, "index_put": 1, "index_select": 2, "gather": 2}


def dtype_in_kernels(dtype: torch.dtype) -> DType:
    if dtype not in _DTYPES:
        raise UntraceableSemiring(f"it computes in {dtype}")
    return _DTYPES[dtype]


def replay(tape: Tape, *inputs: Sequence[Value]) -> tuple[Value, ...]:
    """The inputs and the result are flattened."""
    replayer = _Replayer(inputs[0][0])
    for slot, values in zip(tape.inputs, inputs, strict=True):
        replayer.slots[slot.number] = replayer.tensor(values, slot.shape, slot.dtype)
    for call in tape.calls:
        replayer.replay(call)
    return tuple(replayer.values_of(replayer.find(tape.result).numbers))


@dataclass(frozen=True, eq=False)
class _Symbolic:
    numbers: Tensor
    dtype: torch.dtype


class _Replayer:
    def __init__(self, like: Value) -> None:
        self.slots: dict[int, _Symbolic] = {}
        self._b, self._formulas = like.builder, 0
        self._values: list[Value] = []

    def replay(self, call: TapeEntry) -> None:
        arguments, options = map_nested(Slot | Literal, self.find, [call.arguments, call.options])
        slots = call.results if isinstance(call.results, list) else [call.results]
        results = self._results(call.operation, arguments, options, slots)
        # A formula may give more than is wanted, as `max` over every axis has no use for positions.
        for slot, result in zip(slots, results if isinstance(results, list) else [results], strict=False):
            if isinstance(slot, Slot):
                self.slots[slot.number] = result

    def _results(
        self, operation: Any, arguments: list[Any], options: dict[str, Any], slots: list[Slot]
    ) -> Any:
        name = operation.overloadpacket.__name__
        stem, slot = name.removesuffix("_"), slots[0]
        if stem in ("view", "_unsafe_view") and isinstance(arguments[1], list):  # Strides may differ.
            return _Symbolic(arguments[0].numbers.reshape(slot.shape), slot.dtype)
        if stem == "gather" and not self._is_constant(arguments[2]):
            return self._gathered(*arguments)
        if stem in ("scatter", "scatter_add") and isinstance(arguments[3], _Symbolic):
            return self._written(arguments[0], self._scattered(stem != "scatter", *arguments), stem != name)
        if stem in ("select_backward", "slice_backward"):  # They pad with zeros.
            zero = self._cast(0, slot.dtype).numbers
            return _Symbolic(operation(arguments[0].numbers - zero, *arguments[1:]) + zero, slot.dtype)
        if stem == "constant_pad_nd":
            source, padding, *filler = arguments
            number = self._cast(filler[0] if filler else 0, slot.dtype).numbers.item()
            return _Symbolic(operation(source.numbers, padding, number), slot.dtype)
        if stem in _MOVES or (operation.is_view and stem != "view"):
            return self._data_movement(operation, arguments, options, _INDEX_POSITIONS.get(stem), slot.dtype)
        if stem.endswith("_like") or stem.startswith("new_") or stem.startswith("empty"):
            blanks = map_nested(_Symbolic, lambda x: torch.zeros_like(x.numbers, dtype=x.dtype), arguments)
            made = operation(*blanks, **options)
            return self._constant(made.zero_() if "empty" in stem else made)
        if stem == name and self._is_constant([arguments, options]):
            arguments, options = map_nested(_Symbolic, self._concrete, [arguments, options])
            return map_nested(Tensor, self._constant, operation(*arguments, **options))
        return self._written(arguments[0], self._computed(stem, arguments, options, slot), stem != name)

    def _written(self, target: _Symbolic, result: Any, in_place: bool) -> Any:
        if in_place:
            target.numbers.copy_(result.numbers)
        return target if in_place else result

    def _computed(self, name: str, arguments: list[Any], options: dict[str, Any], slot: Slot) -> Any:
        source, *settings = arguments
        if name == "_local_scalar_dense":
            raise UntraceableSemiring("it turns a value into a Python number, or branches on one")
        if name == "bitwise_not":
            return self._elementwise(
                lambda x: x == 0 if slot.dtype == torch.bool else ~x, [source], slot.dtype
            )
        if name in formulas.TESTS:
            real = [
                torch.zeros_like(x.numbers, dtype=x.dtype) if isinstance(x, _Symbolic) else x
                for x in arguments
            ]
            common = torch.result_type(real[0], real[-1])
            return self._elementwise(
                formulas.TESTS[name], [self._cast(x, common) for x in arguments], slot.dtype
            )
        if name in formulas.ARITHMETIC and _accepts(formulas.ARITHMETIC[name], arguments, options):
            formula = partial(formulas.ARITHMETIC[name], **options)
            return self._elementwise(formula, [self._cast(x, slot.dtype) for x in arguments], slot.dtype)
        axes = settings[0] if settings else None
        if name in formulas.REDUCTIONS:
            reduced = formulas.REDUCTIONS[name]
            return self._along_axes(self._cast(source, slot.dtype), axes, lambda row: [[reduced(row)]], slot)
        if name in formulas.ALONG_AN_AXIS:
            return self._along_axes(source, axes, formulas.ALONG_AN_AXIS[name], slot)
        if name in ("topk", "sort"):
            count, axis, descending = (_topk if name == "topk" else _sort)(*settings, **options)
            self._count_operations(source.numbers.numel() * slot.shape[axis])
            return self._along_axes(
                source, axis, lambda row: formulas.sorted_prefix(row, count or len(row), descending), slot
            )
        raise UntraceableSemiring(f"kernels have no formula for {name}, as it is called there")

    # The kinds of operation

    def _data_movement(
        self, operation: Any, arguments: list[Any], options: Any, index: int | None, dtype: Any
    ) -> Any:
        if index is not None and not self._is_constant(arguments[index]):
            raise UntraceableSemiring(f"it indexes by its values, with {operation}")
        if operation.overloadpacket.__name__.startswith("index_put") and any(arguments[3:]):
            raise UntraceableSemiring(f"it accumulates with {operation}")
        numbers = (
            map_nested(
                _Symbolic,
                self._concrete if position == index else lambda x: self._cast(x, dtype).numbers,
                each,
            )
            for position, each in enumerate(arguments)
        )
        return map_nested(Tensor, lambda moved: _Symbolic(moved, dtype), operation(*numbers, **options))

    def _elementwise(
        self, formula: Callable[..., Value], operands: list[Any], dtype: torch.dtype
    ) -> _Symbolic:
        shape = torch.broadcast_shapes(*(x.numbers.shape for x in operands if x is not None))
        self._count_operations(math.prod(shape))
        columns = [
            [None] * math.prod(shape) if x is None else self.values_of(x.numbers.expand(shape))
            for x in operands
        ]
        return self.tensor(map(formula, *columns), shape, dtype)

    def _along_axes(
        self, source: _Symbolic, axes: Any, formula: Callable[..., Any], slot: Slot
    ) -> list[_Symbolic]:
        numbers, axes = source.numbers, [axes] if isinstance(axes, int) else axes
        axes = sorted(axis % numbers.ndim for axis in axes or range(numbers.ndim))
        rows = numbers.movedim(axes, list(range(-len(axes), 0))).flatten(-len(axes))
        self._count_operations(rows.numel())
        results, by_row = [], [formula(self.values_of(row)) for row in rows.reshape(-1, rows.shape[-1])]
        for number, result in enumerate(zip(*by_row, strict=True)):
            dtype = torch.int64 if number else slot.dtype  # A second result holds positions.
            joined = self.tensor((value for row in result for value in row), (*rows.shape[:-1], -1), dtype)
            results.append(_Symbolic(joined.numbers.movedim(-1, axes[0]).reshape(slot.shape), dtype))
        return results

    def _gathered(self, source: _Symbolic, axis: int, index: _Symbolic) -> _Symbolic:
        def picked(wanted: Value, *choices: Value) -> Value:
            value = choices[0]
            for position, choice in enumerate(choices[1:], start=1):
                value = where(wanted == position, choice, value)
            return value

        everywhere = (torch.full_like(index.numbers, each) for each in range(source.numbers.shape[axis]))
        choices = [_Symbolic(source.numbers.gather(axis, each), source.dtype) for each in everywhere]
        return self._elementwise(picked, [index, *choices], source.dtype)

    def _scattered(
        self, adds: bool, target: _Symbolic, axis: int, index: _Symbolic, source: _Symbolic
    ) -> _Symbolic:
        def updated(old: Value, own: Value, wanted: Value, new: Value) -> Value:
            return where(own == wanted, old + new if adds else new, old)

        size = target.numbers.shape[axis]
        positions = self._constant(
            torch.arange(size).view(size, *[1] * (index.numbers.ndim - 1)).movedim(0, axis)
        )
        for each in range(index.numbers.shape[axis]):
            row = [_Symbolic(x.numbers.narrow(axis, each, 1), x.dtype) for x in (index, source)]
            target = self._elementwise(updated, [target, positions, *row], target.dtype)
        return target

    # Tensors of values

    def tensor(self, values: Iterable[Value], shape: Sequence[int], dtype: torch.dtype) -> _Symbolic:
        first, kind = len(self._values), dtype_in_kernels(dtype)
        self._values += [(value.to(BOOL) if dtype == torch.bool else value).to(kind) for value in values]
        return _Symbolic(torch.arange(first, len(self._values), device="cpu").reshape(tuple(shape)), dtype)

    def values_of(self, numbers: Tensor) -> list[Value]:
        return [self._values[number] for number in numbers.flatten().tolist()]

    def find(self, tensor: Slot | Literal) -> _Symbolic:
        if isinstance(tensor, Slot):
            return self.slots[tensor.number]
        return self._constant(
            torch.tensor(tensor.values, dtype=tensor.dtype, device="cpu").reshape(tensor.shape)
        )

    def _constant(self, real: Tensor) -> _Symbolic:
        first, kind = len(self._values), dtype_in_kernels(real.dtype)
        self._values += [self._b.constant(number, kind) for number in real.flatten().tolist()]
        return _Symbolic(torch.arange(first, len(self._values), device="cpu").reshape(real.shape), real.dtype)

    def _concrete(self, constant: _Symbolic) -> Tensor:
        numbers = [value.node.attribute.item() for value in self.values_of(constant.numbers)]
        return torch.tensor(numbers, dtype=constant.dtype, device="cpu").reshape(constant.numbers.shape)

    def _is_constant(self, nested: Any) -> bool:
        values: list[Value] = []
        map_nested(_Symbolic, lambda x: values.extend(self.values_of(x.numbers)), nested)
        return all(value.node.op is Op.CONSTANT for value in values)

    def _cast(self, operand: Any, dtype: torch.dtype) -> Any:
        if operand is None or (isinstance(operand, _Symbolic) and operand.dtype == dtype):
            return operand
        if not isinstance(operand, _Symbolic):
            return self._constant(torch.tensor(operand, dtype=dtype, device="cpu"))
        if self._is_constant(operand):
            return self._constant(self._concrete(operand).to(dtype))
        return self.tensor(self.values_of(operand.numbers), operand.numbers.shape, dtype)

    def _count_operations(self, count: int) -> None:
        self._formulas += count
        if self._formulas > MAX_OPERATIONS:
            raise UntraceableSemiring(
                f"it takes more than {MAX_OPERATIONS} operations for one pair of values"
            )


def _accepts(formula: Callable[..., Any], arguments: list[Any], options: dict[str, Any]) -> bool:
    """An overload may have more options than the formula, as `div` has a rounding mode."""
    try:
        inspect.signature(formula).bind(*arguments, **options)
    except TypeError:
        return False
    return True


def _topk(k: int, dim: int = -1, largest: bool = True, sorted: bool = True) -> tuple[int | None, int, bool]:
    return k, dim, largest


def _sort(dim: int = -1, descending: bool = False, stable: bool = False) -> tuple[int | None, int, bool]:
    return None, dim, descending
