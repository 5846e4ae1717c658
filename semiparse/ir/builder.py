"""Writing a kernel as Python: `with b.loop(...)` for control, and operators for arithmetic."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import reduce
from operator import and_
from typing import Any

from semiparse.ir.memory import Buffer, Lanes, Variable
from semiparse.ir.nodes import BOOL, CONDITION, I64, INDEX, DType, Kernel, Node, Op, Parameter, Type
from semiparse.ir.values import Operand, Value, minimum
from semiparse.ir.verifier import KernelError, verify


class Builder:
    def __init__(self, name: str, lanes: int = 8) -> None:
        self.lanes = lanes
        self._kernel = Kernel(name, lanes)
        self._block = self._kernel.body
        self.task = self.emit(Op.TASK, INDEX)

    def finish(self) -> Kernel:
        verify(self._kernel)
        _drop_unused(self._kernel.body, set())
        return self._kernel

    # Parameters

    def integer(self, name: str) -> Value:
        """It may be asked for more than once."""
        known = {each.name: each.node for each in self._kernel.parameters_of(Op.INTEGER)}
        return Value(self, known.get(name) or self._parameter(Op.INTEGER, name, I64))

    def array(self, name: str, dtype: DType, rank: int, contiguous: bool = False) -> Buffer:
        """The caller gives a NumPy array. If it is `contiguous`, its last axis must have no gaps."""
        node = self._parameter(Op.ARRAY, name, dtype, rank=rank)
        strides = [Node(Op.STRIDE, INDEX, (node,), axis) for axis in range(rank - contiguous)]
        self._kernel.body[:0] = strides
        return Buffer(self, node, [*(Value(self, stride) for stride in strides), *[1] * contiguous])

    def scratch(self, name: str, dtype: DType, size: str | int, width: Value | None = None) -> Buffer:
        """`size` is the number of entries, or names the integer in which the caller gives it.

        With a `width`, it is a matrix whose rows are that long.
        """
        entries = self.node(self.integer(size) if isinstance(size, str) else size, INDEX)
        node = self._parameter(Op.SCRATCH, name, dtype, entries)
        return Buffer(self, node, [1] if width is None else [width, 1])

    # Values

    def constant(self, number: float, dtype: DType = I64) -> Value:
        return Value(self, self.node(number, Type(dtype)))

    def variable(self, name: str, initial: Operand, dtype: DType = I64, vector: bool = False) -> Variable:
        """A value brings its own dtype."""
        if isinstance(initial, Value):
            dtype, vector = initial.dtype, vector or initial.node.vector
        variable = Variable(self, name, Type(dtype, vector))
        variable.value = initial
        return variable

    # Control

    @contextmanager
    def loop(self, name: str, first: Operand, last: Operand, step: int = 1) -> Iterator[Value]:
        """Both ends are included."""
        counter = self.emit(
            Op.LOOP, INDEX, *(self.node(each, INDEX) for each in (first, last, step)), attribute=name
        )
        with self._inside(counter.node):
            yield counter

    @contextmanager
    def lane_loop(self, name: str, first: Operand, last: Operand) -> Iterator[tuple[Value, Lanes]]:
        """A loop whose turns are shared among the lanes. It gives lane 0's counter, and the lanes at work."""
        with self.loop(name, first, last, self.lanes) as counter:
            yield counter, Lanes(self, 0, minimum(last - counter, self.lanes - 1))

    @contextmanager
    def while_(self, condition: Callable[[], Value]) -> Iterator[None]:
        going = self.variable("going", condition(), BOOL)
        with self._inside(self.emit(Op.WHILE, None, going.node).node):
            yield
            going.value = condition()

    @contextmanager
    def if_(self, *conditions: Value, unlikely: bool = False) -> Iterator[None]:
        """Run the block if all the conditions hold. One that `unlikely` runs adds no effort."""
        if not conditions:
            yield
            return
        holds = self.node(reduce(and_, conditions), CONDITION)
        with self._inside(self.emit(Op.IF, None, holds, attribute=unlikely).node):
            yield

    def barrier(self) -> None:
        """Every lane finishes what came before, and then sees what the others stored."""
        self.emit(Op.BARRIER, None)

    def poll_interrupt(self) -> None:
        """Give up here if the caller has been interrupted."""
        self.emit(Op.POLL_INTERRUPT, None)

    def comment(self, text: str) -> None:
        self.emit(Op.COMMENT, None, attribute=text)

    # Nodes

    def emit(self, op: Op, kind: Type | None, *inputs: Node, attribute: Any = None) -> Value:
        node = Node(op, kind, inputs, attribute)
        self._block.append(node)
        return Value(self, node)

    def node(self, operand: Operand, kind: Type) -> Node:
        """A number takes this type. A value keeps its dtype, for the verifier to judge."""
        if not isinstance(operand, Value):
            if kind.dtype.kind == "i" and operand != int(operand):
                raise KernelError(f"{operand} is not a value of {kind.dtype}")
            return Node(Op.CONSTANT, kind, attribute=kind.dtype.type(operand))
        if kind.vector and not operand.node.vector:
            return self.emit(Op.SPLAT, Type(operand.dtype, vector=True), operand.node).node
        return operand.node

    def _parameter(self, op: Op, name: str, dtype: DType, *inputs: Node, rank: int = 0) -> Node:
        node = Node(op, Type(dtype), inputs, name)
        self._kernel.parameters.append(Parameter(name, node, rank))
        return node

    @contextmanager
    def _inside(self, node: Node) -> Iterator[None]:
        outer, self._block = self._block, node.body
        yield
        self._block = outer


def _drop_unused(body: list[Node], used: set[Node]) -> None:
    """So that a formula may compute more than its caller wants, at no cost to the reader."""
    kept = []
    for node in reversed(body):
        _drop_unused(node.body, used)
        if node in used or node.type is None or node.body:
            used.update(node.inputs)
            kept.append(node)
    body[:] = reversed(kept)
