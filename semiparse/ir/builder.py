"""Write a kernel in Python: `with b.loop(...)` for control flow, and indexing for loads and stores."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any, TypeAlias

from semiparse.ir.nodes import BOOL, CONDITION, I32, I64, INDEX, DType, Kernel, Node, Op, Parameter, Type
from semiparse.ir.values import Emitter, Operand, Value, minimum


class Builder(Emitter):
    """Builds one kernel. `b.task` is the number of the task, and `b.kernel` the result.

    `index` is the dtype of integer parameters, counters and offsets. Those into arrays are always int64.
    """

    def __init__(self, name: str, lanes: int = 8, index: DType = I64) -> None:
        self.lanes, self.kernel = lanes, Kernel(name, lanes)
        super().__init__(self.kernel.body, index)
        self.task, self.thread = self.emit(Op.TASK, Type(index)), self.emit(Op.THREAD, Type(index))

    # Parameters

    def integer(self, name: str) -> Value:
        """An integer parameter. Asking for a name again gives the same one."""
        known = {each.name: each.node for each in self.kernel.parameters_of(Op.INTEGER)}
        return Value(self, known.get(name) or self._parameter(Op.INTEGER, name, self.index))

    def array(self, name: str, dtype: DType, rank: int, contiguous: bool = False) -> Buffer:
        """An array parameter with any strides. If it is `contiguous`, its last axis has stride 1.

        Asking for a name again gives the same one.
        """
        known = {each.name: each.node for each in self.kernel.parameters_of(Op.ARRAY)}
        node = known.get(name) or self._parameter(Op.ARRAY, name, dtype, rank=rank)
        strides = [Node(Op.STRIDE, INDEX, (node,), axis) for axis in range(rank - contiguous)]
        self.kernel.body[:0] = strides
        return Buffer(self, node, [*(Value(self, stride) for stride in strides), *[1] * contiguous])

    def scratch(
        self, name: str, dtype: DType, size: str | int, width: Operand | None = None, is_shared: bool = False
    ) -> Buffer:
        """Memory that is private to a task. On a GPU it is in global memory, unless it `is_shared`.

        `size` is the number of elements, or the name of the integer parameter that holds that number.
        With a `width`, the buffer is a matrix whose rows have that length.
        """
        entries = (self.integer(size) if isinstance(size, str) else self.constant(size)).node
        node = self._parameter(Op.SCRATCH, name, dtype, entries, is_shared=is_shared)
        return Buffer(self, node, [1] if width is None else [width, 1])

    def variable(
        self, name: str, initial: Operand, dtype: DType | None = None, vector: bool = False
    ) -> Variable:
        """A mutable variable. `dtype` applies only if `initial` is a Python number."""
        if isinstance(initial, Value):
            dtype, vector = initial.dtype, vector or initial.node.vector
        variable = Variable(self, name, Type(dtype or self.index, vector))
        variable.value = initial
        return variable

    # Control flow

    @contextmanager
    def loop(
        self, name: str, first: Operand, last: Operand, step: Operand = 1, iterations: int | None = None
    ) -> Iterator[Value]:
        """A counted loop, with both ends included. `iterations` is an estimate, for the cost model."""
        bounds = (self.value(each).node for each in (first, last, step))
        counter = self.emit(Op.LOOP, Type(self.index), *bounds, attribute=name)
        counter.node.iterations = iterations
        with self._inside(counter.node):
            yield counter

    @contextmanager
    def lane_loop(self, name: str, first: Operand, last: Operand) -> Iterator[tuple[Value, Lanes]]:
        """A vectorised loop. It yields the counter of lane 0, and the active lanes."""
        with self.loop(name, first, last, self.lanes) as counter:
            yield counter, Lanes(self, 0, minimum(last - counter, self.lanes - 1))

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        more = self.variable("more", condition(), BOOL)
        with self._inside(self.emit(Op.WHILE, None, more.node).node):
            yield
            more.value = condition()

    @contextmanager
    def if_(self, *conditions: Value, unlikely: bool = False) -> Iterator[None]:
        """Run the block if all the conditions hold. The cost model ignores a block that is `unlikely`."""
        if not conditions:
            yield
            return
        holds = self.node(reduce(and_, conditions), CONDITION)
        with self._inside(self.emit(Op.IF, None, holds, attribute=unlikely).node):
            yield

    def barrier(self) -> None:
        """Wait for every lane or thread, after which each sees what the others have stored."""
        self.emit(Op.BARRIER, None)

    def poll_interrupt(self) -> None:
        """Return from the kernel here if the caller has been interrupted."""
        self.emit(Op.POLL_INTERRUPT, None)

    def comment(self, text: str) -> None:
        self.emit(Op.COMMENT, None, attribute=text)

    def _parameter(self, op: Op, name: str, dtype: DType, *inputs: Node, **details: Any) -> Node:
        node = Node(op, Type(dtype), inputs, name)
        self.kernel.parameters.append(Parameter(name, node, **details))
        return node

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        outer, self._block = self._block, node.body
        yield
        self._block = outer


@dataclass(frozen=True, eq=False)
class Lanes:
    """The vector index `offset + lane × stride + indices[lane]`. The lanes `first` to `last` are active.

    Indexing a buffer with it makes a vector access: `arc[h + lanes, d + lanes]` runs down a diagonal.
    """

    builder: Builder
    first: Operand
    last: Operand
    offset: Operand = 0
    stride: Operand = 1
    indices: Value | None = None  # An int64 vector, for a gather or a scatter.

    def __add__(self, offset: Operand) -> Lanes:
        return replace(self, offset=offset + self.offset)

    __radd__ = __add__

    @property
    def all_active(self) -> bool:
        """Whether every lane is known at compile time to be active."""
        ends = self.first, self.last
        return not any(isinstance(end, Value) for end in ends) and ends == (0, self.builder.lanes - 1)

    def numbers(self) -> Value:
        """The vector 0, 1, 2, ..."""
        return self.builder.emit(Op.LANE, Type(I32, vector=True))

    def mask(self) -> Value:
        """True in the active lanes."""
        lane = self.numbers()
        first, last = (end.to(I32) if isinstance(end, Value) else end for end in (self.first, self.last))
        return (lane >= first) & (lane <= last)


Subscript: TypeAlias = "Operand | Lanes"


class Buffer:
    """An array parameter or scratch memory. Indexing it emits a load or a store."""

    def __init__(self, builder: Builder, node: Node, strides: Sequence[Operand]) -> None:
        self._builder, self._node, self._strides = builder, node, strides

    @property
    def dtype(self) -> DType:
        return self._node.dtype

    @property
    def last_stride(self) -> Value:
        return self._builder.value(self._strides[-1])

    def as_contiguous(self) -> Buffer:
        """The same memory, for code that runs only if `last_stride` is 1."""
        return Buffer(self._builder, self._node, [*self._strides[:-1], 1])

    def __getitem__(self, subscripts: Subscript | tuple[Subscript, ...]) -> Value:
        address = self._address(subscripts)
        return self._builder.emit(Op.LOAD, Type(self.dtype, len(address) > 1), self._node, *address)

    def __setitem__(self, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        self._write(Op.STORE, subscripts, value)

    def accumulate(self, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        """`+=`, with the address computed once."""
        self._write(Op.ACCUMULATE, subscripts, value)

    def prefetch(self, subscripts: tuple[Operand, ...]) -> None:
        self._builder.emit(Op.PREFETCH, None, self._node, *self._address(subscripts))

    def clear(self, start: tuple[Operand, ...], count: Operand) -> None:
        """Zero `count` consecutive elements."""
        self._builder.emit(
            Op.CLEAR, None, self._node, *self._address(start), self._builder.node(count, INDEX)
        )

    def _write(self, op: Op, subscripts: Subscript | tuple[Subscript, ...], value: Operand) -> None:
        address = self._address(subscripts)
        stored = self._builder.node(value, Type(self.dtype, len(address) > 1))
        self._builder.emit(op, None, self._node, stored, *address)

    def _address(self, subscripts: Subscript | tuple[Subscript, ...]) -> list[Node]:
        """The offset and, for a vector access, the stride, the active lanes and any indices."""
        dtype = I64 if self._node.op is Op.ARRAY else self._builder.index
        given = subscripts if isinstance(subscripts, tuple) else [subscripts]
        axes = list(
            zip((x.to(dtype) if isinstance(x, Value) else x for x in given), self._strides, strict=True)
        )
        address = [sum((at.offset if isinstance(at, Lanes) else at) * stride for at, stride in axes)]
        if by_lane := [(at, stride) for at, stride in axes if isinstance(at, Lanes)]:
            lanes = by_lane[0][0]
            address += [sum(at.stride * stride for at, stride in by_lane), lanes.first, lanes.last]
            if gathered := [at.indices * stride for at, stride in by_lane if at.indices is not None]:
                address.append(sum(gathered))
        return [self._builder.node(each, Type(dtype)) for each in address]


class Variable:
    """Carries a value out of a block, or from one iteration of a loop to the next."""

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
    """Several variables that are read and assigned together, such as the components of a sum."""

    def __init__(self, builder: Builder, name: str, initial: Sequence[Value], vector: bool = False) -> None:
        self._variables = [builder.variable(name, value, vector=vector) for value in initial]

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(each.value for each in self._variables)

    @values.setter
    def values(self, values: Iterable[Operand]) -> None:
        for variable, value in zip(self._variables, list(values), strict=True):
            variable.value = value
