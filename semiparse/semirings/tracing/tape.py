"""Record the operators that a function applies to tensors."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import BackwardCFunction

from semiparse.runtime import forks
from semiparse.utils.tensors import CPU
from semiparse.utils.torch_private import TorchDispatchMode, has_hooks

_LARGEST_LITERAL = 4096
# A dispatch mode sets, and then restores, flags that all threads share.
_lock = forks.outermost(threading.RLock())


class UntraceableSemiring(ValueError):
    """A semiring cannot be compiled. The message says why."""


class Slot(NamedTuple):
    """A tensor that the function was given, or computed."""

    number: int
    shape: tuple[int, ...]
    dtype: torch.dtype


class Literal(NamedTuple):
    """A tensor that the function closes over, such as a parameter, with its values at the time."""

    values: Any
    shape: tuple[int, ...]
    dtype: torch.dtype


class TapeEntry(NamedTuple):
    operation: Any
    arguments: Sequence[Any]
    options: dict[str, Any]
    results: Any


class Tape(NamedTuple):
    inputs: list[Slot]
    calls: list[TapeEntry]
    result: Slot | Literal
    has_custom_backward: bool  # Whether its gradient may be other than that of its calls.


def record(function: Callable[..., Tensor], inputs: Sequence[Tensor], wants_gradients: bool) -> Tape:
    recorder = _Recorder(wants_gradients)
    slots = [recorder.remember(each) for each in inputs]
    with _lock, recorder:
        result = function(*inputs)
    return Tape(
        slots,
        recorder.calls,
        recorder.refer_to(result),
        _has_custom_backward(result, inputs, recorder.tensors),
    )


def _has_custom_backward(result: Tensor, inputs: Sequence[Tensor], tensors: Sequence[Tensor]) -> bool:
    nodes, seen = list[Any]([result.grad_fn]), set[Any]([None])
    while nodes:
        if (node := nodes.pop()) not in seen:
            seen.add(node)
            nodes += [following for following, _ in node.next_functions]
    is_cut_off = any(each.grad_fn not in seen for each in inputs)
    return (
        is_cut_off
        or any(map(has_hooks, tensors))
        or any(isinstance(node, BackwardCFunction) for node in seen)
    )


def private_graph() -> AbstractContextManager[None]:
    """Keep an enclosing checkpoint from taking a graph for a part of its own."""
    return torch.autograd.graph.saved_tensors_hooks(lambda saved: saved, lambda saved: saved)


def vjp_of(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """A function of the operands and the result's adjoint, which stacks the operands' adjoints."""

    def vjp(*arguments: Tensor) -> Tensor:
        *operands, adjoint = arguments
        with torch.enable_grad():
            result = function(*(each.clone() for each in operands))
        adjoints = torch.autograd.grad(result, operands, adjoint, materialize_grads=True)
        return torch.cat([each.reshape(-1, *result.shape) for each in adjoints])

    return vjp


def is_addition(tape: Tape) -> bool:
    a, b = tape.inputs
    return not tape.has_custom_backward and tape.calls in (
        [TapeEntry(torch.ops.aten.add.Tensor, operands, {}, tape.result)] for operands in ([a, b], [b, a])
    )


def log_sum_temperature(tape: Tape) -> float | None:
    """T, if the tape is T × logsumexp(values / T) over the first axis."""
    factors, slot = [1.0], tape.inputs[0]  # Before the logsumexp, and after it.
    for operation, arguments, options, result in tape.calls:
        source, *settings = arguments or [None]
        name, number = operation.overloadpacket.__name__, settings[0] if len(settings) == 1 else None
        if source != slot or options or not isinstance(result, Slot) or result.dtype != slot.dtype:
            return None
        if name == "logsumexp" and settings == [[0]]:
            factors.append(1.0)
        elif name == "neg" or (name in ("mul", "div") and isinstance(number, int | float) and number):
            factors[-1] *= -1 if number is None else number if name == "mul" else 1 / number
        else:
            return None
        slot = result
    is_log_sum = slot == tape.result and len(factors) == 2 and not tape.has_custom_backward
    return factors[1] if is_log_sum and math.isclose(math.prod(factors), 1, rel_tol=1e-15) else None


def map_nested(kind: Any, change: Callable[[Any], Any], nested: Any) -> Any:
    """Apply `change` to everything of one type in nested lists, tuples and dicts."""
    if isinstance(nested, kind):
        return change(nested)
    if isinstance(nested, dict):
        return {name: map_nested(kind, change, each) for name, each in nested.items()}
    return [map_nested(kind, change, each) for each in nested] if isinstance(nested, list | tuple) else nested


class _Recorder(TorchDispatchMode):
    def __init__(self, wants_gradients: bool) -> None:
        super().__init__()
        self.calls: list[TapeEntry] = []
        self._wants_gradients = wants_gradients
        self._slots: dict[int, Slot] = {}
        self.tensors: list[Tensor] = []  # So that no id is used twice.

    def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded in operation.tags:
            raise UntraceableSemiring(f"it draws random numbers, with {operation}")
        arguments, options = map_nested(Tensor, self.refer_to, [args, kwargs or {}])
        options = map_nested(torch.device, lambda device: CPU, options)  # A tape is replayed on the host.
        if operation.overloadpacket.__name__.endswith("_") and isinstance(arguments[0], Literal):
            raise UntraceableSemiring(f"it changes a tensor of its own, with {operation}")
        results = operation(*args, **kwargs or {})
        self.calls.append(
            TapeEntry(operation, arguments, options, map_nested(Tensor, self.remember, results))
        )
        return results

    def remember(self, tensor: Tensor) -> Slot:
        slot = self._slots[id(tensor)] = Slot(len(self.tensors), tuple(tensor.shape), tensor.dtype)
        self.tensors.append(tensor)
        return slot

    def refer_to(self, tensor: Tensor) -> Slot | Literal:
        if id(tensor) in self._slots:
            return self._slots[id(tensor)]
        if tensor.requires_grad and self._wants_gradients:
            raise UntraceableSemiring("it reads a parameter that needs a gradient")
        if tensor.numel() > _LARGEST_LITERAL:
            raise UntraceableSemiring(f"it reads a tensor of more than {_LARGEST_LITERAL} numbers")
        return Literal(tensor.tolist(), tuple(tensor.shape), tensor.dtype)
