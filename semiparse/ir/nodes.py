"""The loop IR: scalar control flow over vectors of lanes, in one type of node.

A kernel's body runs once for each task, and tasks are independent. Within a task, a target may run
the lanes side by side, so one lane sees what another has stored only after a barrier. Scalar code counts
as one more lane.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
BOOL, I32, I64, F32, F64 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))


class Type(NamedTuple):
    dtype: DType
    vector: bool = False  # One number for each lane.

    def __str__(self) -> str:
        return f"{self.dtype}{'[lanes]' * self.vector}"


INDEX, CONDITION = Type(I64), Type(BOOL)


class Op(StrEnum):
    """What a node does. The comments give its inputs, and in brackets its `attribute`."""

    # The kernel's parameters, each with its name as its detail.
    INTEGER = auto()
    ARRAY = auto()  # The caller's memory, with any strides.
    SCRATCH = auto()  # size, an integer or a constant. A task's own flat memory, undefined at first.

    CONSTANT = auto()  # [the number]
    TASK = auto()
    LANE = auto()  # 0, 1, 2, ...
    STRIDE = auto()  # array [axis]

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    QUOTIENT = auto()  # Of integers that are not negative.
    MULTIPLY_ADD = auto()  # It may round once or twice.
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()  # It brings in zeros.
    FLOOR = auto()
    SQRT = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    SELECT = auto()  # condition, if true, if false
    CONVERT = auto()  # The same number in another type.
    BITCAST = auto()  # The same bits in another type.
    SPLAT = auto()  # A scalar in every lane.
    REDUCE_SUM = auto()  # A vector to a scalar, in an order of the target's choosing.
    REDUCE_MAX = auto()  # The same. If a lane is NaN, the result may be any lane.

    VARIABLE = auto()  # [name]
    GET = auto()  # variable
    SET = auto()  # variable, value
    # A vector access has three more inputs: a stride, and the first and the last lane at work. At
    # least one lane is. The others touch nothing, and what they load is undefined.
    LOAD = auto()  # memory, offset
    STORE = auto()  # memory, value, offset
    ACCUMULATE = auto()  # As STORE. It is not atomic, so lanes that add to one entry need a barrier too.
    CLEAR = auto()  # memory, offset, count

    LOOP = auto()  # first, last, step [name]. In its body, the node is the counter.
    WHILE = auto()  # variable
    IF = auto()  # condition [whether it seldom holds]
    BARRIER = auto()
    POLL_INTERRUPT = auto()  # The kernel may be abandoned here.
    COMMENT = auto()  # [text]


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    type: Type | None
    inputs: tuple[Node, ...] = field(default=(), repr=False)  # Shared inputs would make it exponential.
    attribute: Any = None
    body: list[Node] = field(default_factory=list, repr=False)
    name: str = ""  # For people.

    @property
    def dtype(self) -> DType:
        assert self.type is not None
        return self.type.dtype

    @property
    def vector(self) -> bool:
        return self.type is not None and self.type.vector

    def is_constant(self, number: int) -> bool:
        return self.op is Op.CONSTANT and self.attribute == number


class Parameter(NamedTuple):
    name: str
    node: Node
    rank: int = 0  # Of an array.

    def entries(self, arguments: Mapping[str, Any]) -> int:
        """Of scratch memory."""
        (size,) = self.node.inputs
        return int(size.attribute if size.op is Op.CONSTANT else arguments[size.attribute])


@dataclass(eq=False)
class Kernel:
    name: str
    lanes: int
    parameters: list[Parameter] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)

    @property
    def size(self) -> int:
        """In nodes."""
        return sum(1 for _ in all_nodes(self.body))

    def parameters_of(self, kind: Op) -> list[Parameter]:
        return [each for each in self.parameters if each.node.op is kind]

    def __str__(self) -> str:
        from semiparse.ir.printer import printed

        return printed(self)


def all_nodes(body: Sequence[Node]) -> Iterator[Node]:
    for node in body:
        yield node
        yield from all_nodes(node.body)
