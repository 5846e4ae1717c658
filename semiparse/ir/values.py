"""IR values. Arithmetic on them appends nodes to the kernel under construction."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, TypeAlias

from semiparse.ir.nodes import BOOL, DType, KernelError, Node, Op, Type

Operand: TypeAlias = "Value | float"  # A Python number takes the type of the other operands.


class Emitter:
    """Appends nodes to the current block. `Builder` adds memory and control flow."""

    def __init__(self, block: list[Node], index: DType) -> None:
        self._block, self.index = block, index

    def emit(self, op: Op, kind: Type | None, *inputs: Node, attribute: Any = None) -> Value:
        node = Node(op, kind, inputs, attribute)
        self._block.append(node)
        return Value(self, node)

    def constant(self, number: float, dtype: DType | None = None) -> Value:
        return Value(self, self.node(number, Type(dtype or self.index)))

    def value(self, operand: Operand) -> Value:
        """A Python integer becomes a constant."""
        return operand if isinstance(operand, Value) else self.constant(operand)

    def node(self, operand: Operand, kind: Type) -> Node:
        """A Python number becomes a constant of this type. A value is broadcast, but never converted."""
        if not isinstance(operand, Value):
            if kind.dtype.kind == "i" and operand != int(operand):
                raise KernelError(f"{operand} is not a value of {kind.dtype}")
            return Node(Op.CONSTANT, kind, attribute=kind.dtype.type(operand))
        if kind.vector and not operand.node.vector:
            return self.emit(Op.SPLAT, Type(operand.dtype, vector=True), operand.node).node
        return operand.node


def _operator(op: Op, reflected: bool = False, result: DType | None = None) -> Callable[[Any, Any], Value]:
    def apply(self: Value, other: Operand) -> Value:
        if not isinstance(other, Value | int | float):
            return NotImplemented
        return _elementwise(op, *((other, self) if reflected else (self, other)), result=result)

    return apply


class Value:
    """A scalar or a vector. In an operation with a vector, a scalar is broadcast."""

    __slots__ = ("builder", "node")

    def __init__(self, builder: Emitter, node: Node) -> None:
        self.builder, self.node = builder, node

    @property
    def dtype(self) -> DType:
        return self.node.dtype

    __add__ = __radd__ = _operator(Op.ADD)
    __mul__ = __rmul__ = _operator(Op.MULTIPLY)
    __sub__, __rsub__ = _operator(Op.SUBTRACT), _operator(Op.SUBTRACT, reflected=True)
    __truediv__, __rtruediv__ = _operator(Op.DIVIDE), _operator(Op.DIVIDE, reflected=True)
    __floordiv__ = _operator(Op.QUOTIENT)
    __and__ = __rand__ = _operator(Op.AND)
    __or__ = __ror__ = _operator(Op.OR)
    __xor__ = _operator(Op.XOR)
    __lshift__, __rshift__ = _operator(Op.SHIFT_LEFT), _operator(Op.SHIFT_RIGHT)
    __lt__ = _operator(Op.LESS, result=BOOL)
    __le__ = _operator(Op.LESS_EQUAL, result=BOOL)
    __gt__ = _operator(Op.LESS, reflected=True, result=BOOL)
    __ge__ = _operator(Op.LESS_EQUAL, reflected=True, result=BOOL)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return _elementwise(Op.EQUAL, self, other, result=BOOL)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return ~(self == other)

    def __mod__(self, divisor: Operand) -> Value:
        return self - self // divisor * divisor

    def __neg__(self) -> Value:
        return self * -1

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return where(self <= 0, 0 - self, self)

    def __bool__(self) -> bool:
        raise TypeError("an IR value is not known until the kernel runs: use `Builder.if_` or `where`")

    def where(self, condition: Value, other: Operand) -> Value:
        """As in PyTorch, so that one formula can serve tensors and kernels."""
        return where(condition, self, other)

    def multiply_add(self, factor: Operand, addend: Operand) -> Value:
        return _elementwise(Op.MULTIPLY_ADD, self, factor, addend)

    def fast_divide(self, divisor: Value) -> Value:
        """For a divisor near 1. An exact division is a subroutine on a GPU."""
        quotient = self / divisor
        quotient.node.attribute = True
        return quotient

    def floor(self) -> Value:
        return _elementwise(Op.FLOOR, self)

    def sqrt(self) -> Value:
        return _elementwise(Op.SQRT, self)

    def reduce_sum(self) -> Value:
        return self.builder.emit(Op.REDUCE_SUM, Type(self.dtype), self.node)

    def reduce_max(self) -> Value:
        return self.builder.emit(Op.REDUCE_MAX, Type(self.dtype), self.node)

    def shuffle_xor(self, mask: Value) -> Value:
        return self.builder.emit(Op.SHUFFLE_XOR, self.node.type, self.node, mask.node)

    def to(self, dtype: DType) -> Value:
        if dtype == self.dtype:
            return self
        return self != 0 if dtype == BOOL else _elementwise(Op.CONVERT, self, result=dtype)

    def bitcast(self, dtype: DType) -> Value:
        return _elementwise(Op.BITCAST, self, result=dtype)

    def named(self, name: str) -> Value:
        """Name it in the printed IR, unless it has a name already."""
        self.node.name = self.node.name or name
        return self


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    """Select by lane. At least one of the two choices must be a `Value`, which gives the type."""
    builder, values = condition.builder, [each for each in (chosen, otherwise) if isinstance(each, Value)]
    kind = Type(values[0].dtype, any(each.node.vector for each in (condition, *values)))
    choices = (builder.node(each, kind) for each in (chosen, otherwise))
    return builder.emit(Op.SELECT, kind, builder.node(condition, Type(BOOL, kind.vector)), *choices)


def maximum(*operands: Operand) -> Any:
    """One instruction. If either operand is NaN, the result is the later one."""
    return reduce(lambda a, b: _choose(a > b, a, b), operands)


def minimum(*operands: Operand) -> Any:
    return reduce(lambda a, b: _choose(a < b, a, b), operands)


def transposed(rows: Sequence[Value]) -> list[Value]:
    """As many vectors as there are lanes, with lane j of vector i moved to lane i of vector j."""
    rows, lanes, size = list(rows), range(len(rows)), len(rows)

    def shuffled(a: Value, b: Value, picks: list[int]) -> Value:
        return a.builder.emit(Op.SHUFFLE, a.node.type, a.node, b.node, attribute=tuple(picks))

    while size := size // 2:  # Swap the two off-diagonal quarters of ever smaller squares.
        upper = [lane - size + len(lanes) if lane & size else lane for lane in lanes]
        lower = [pick + size for pick in upper]
        for row in (row for row in lanes if not row & size):
            pair = rows[row], rows[row + size]
            rows[row], rows[row + size] = shuffled(*pair, upper), shuffled(*pair, lower)
    return rows


def _choose(condition: Value | bool, a: Operand, b: Operand) -> Operand:
    return where(condition, a, b) if isinstance(condition, Value) else a if condition else b


_IDENTITIES = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1}


def _elementwise(op: Op, *operands: Operand, result: DType | None = None) -> Value:
    first, last = operands[0], operands[-1]
    if isinstance(first, Value) and isinstance(last, int) and _IDENTITIES.get(op) == last:
        return first  # Index arithmetic is full of these, and a printed kernel reads better without.
    values = [each for each in operands if isinstance(each, Value)]
    builder, kind = values[0].builder, Type(values[0].dtype, any(each.node.vector for each in values))
    inputs = [builder.node(each, kind) for each in operands]
    return builder.emit(op, kind if result is None else Type(result, kind.vector), *inputs)
