"""Arrays and variables, as a kernel reads and writes them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, TypeAlias

from semiparse.ir.nodes import I32, INDEX, DType, Node, Op, Type
from semiparse.ir.values import Operand, Value

if TYPE_CHECKING:
    from semiparse.ir.builder import Builder


@dataclass(frozen=True, eq=False)
class Lanes:
    """Each lane's own number times a stride, plus an offset. Only the lanes `first` to `last` are at work.

    As an index it makes a vector access: `arc[h + lane, d + lane]` runs down a diagonal.
    """

    builder: Builder
    first: Operand
    last: Operand
    offset: Operand = 0
    stride: Operand = 1

    def __add__(self, offset: Operand) -> Lanes:
        return replace(self, offset=offset + self.offset)

    __radd__ = __add__

    @property
    def all_active(self) -> bool:
        """As far as is known while the kernel is built."""
        ends = self.first, self.last
        return not any(isinstance(end, Value) for end in ends) and ends == (0, self.builder.lanes - 1)

    def numbers(self) -> Value:
        """0, 1, 2 and so on, without the stride and the offset."""
        return self.builder.emit(Op.LANE, Type(I32, vector=True))

    def mask(self) -> Value:
        lane = self.numbers()
        first, last = (end.to(I32) if isinstance(end, Value) else end for end in (self.first, self.last))
        return (lane >= first) & (lane <= last)


Subscript: TypeAlias = "Operand | Lanes"


class Buffer:
    def __init__(self, builder: Builder, node: Node, strides: Sequence[Operand]) -> None:
        self._builder, self._node, self._strides = builder, node, strides

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Value:
        place = self._place(subscripts)
        return self._builder.emit(Op.LOAD, Type(self.dtype, len(place) > 1), self._node, *place)

    def __setitem__(self, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        self._write(Op.STORE, subscripts, value)

    def accumulate(self, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        """Cheaper than `+=`."""
        self._write(Op.ACCUMULATE, subscripts, value)

    def clear(self, start: tuple[Operand, ...], count: Operand) -> None:
        """Zero `count` entries that follow each other in memory."""
        self._builder.emit(Op.CLEAR, None, self._node, *self._place(start), self._builder.node(count, INDEX))

    def _write(self, op: Op, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        place = self._place(subscripts)
        stored = self._builder.node(value, Type(self.dtype, len(place) > 1))
        self._builder.emit(op, None, self._node, stored, *place)

    def _place(self, subscripts: Subscript | tuple[Subscript, ...]) -> list[Node]:
        """The offset and, for a vector, the stride from lane to lane and the lanes at work."""
        axes = list(
            zip(subscripts if isinstance(subscripts, tuple) else [subscripts], self._strides, strict=True)
        )
        place = [sum((at.offset if isinstance(at, Lanes) else at) * stride for at, stride in axes)]
        if sliding := [(at, stride) for at, stride in axes if isinstance(at, Lanes)]:
            lanes = sliding[0][0]
            place += [sum(at.stride * stride for at, stride in sliding), lanes.first, lanes.last]
        return [self._builder.node(each, INDEX) for each in place]


class Variable:
    """What carries a value out of a block, or from one turn of a loop to the next."""

    def __init__(self, builder: Builder, name: str, kind: Type) -> None:
        self._builder, self._kind = builder, kind
        self.node = builder.emit(Op.VARIABLE, kind, attribute=name).node

    @property
    def value(self) -> Value:
        return self._builder.emit(Op.GET, self._kind, self.node)

    @value.setter
    def value(self, value: Operand) -> None:
        self._builder.emit(Op.SET, None, self.node, self._builder.node(value, self._kind))


class Variables:
    """Several that are read and set together. With `vector`, a scalar initial value fills every lane."""

    def __init__(self, builder: Builder, name: str, initial: Sequence[Value], vector: bool = False) -> None:
        self._variables = [builder.variable(name, value, vector=vector) for value in initial]

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(each.value for each in self._variables)

    @values.setter
    def values(self, values: Iterable[Operand]) -> None:
        for variable, value in zip(self._variables, list(values), strict=True):
            variable.value = value
