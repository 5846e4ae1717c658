"""The loop IR: scalar control flow around operations on vectors.

A kernel's body runs once for each *task*, usually one sentence, and tasks are independent. A vector has
one element for each *lane*. Lanes may run in parallel, so one lane sees another's stores only after
a barrier. Scalar code counts as one more lane.

A kernel for a GPU has no vectors. Each of a task's *threads* runs its body, with values and control flow of
its own, and sees another's stores only after a barrier. All the threads must reach each barrier together,
and all those of a *warp* each shuffle.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any, NamedTuple, TypeAlias

import numpy as np

DType: TypeAlias = np.dtype[Any]
BOOL, I32, I64, F32, F64 = map(np.dtype, ("bool", "int32", "int64", "float32", "float64"))
WARP = 32  # Threads.


class KernelError(Exception):
    """A kernel is malformed, or misbehaves in the interpreter. It is a bug in the code generator."""


class Type(NamedTuple):
    dtype: DType
    vector: bool = False  # One element for each lane.

    def __str__(self) -> str:
        return f"{self.dtype}{'[lanes]' * self.vector}"


INDEX, CONDITION = Type(I64), Type(BOOL)


class Op(StrEnum):
    """An operation. The comments give its inputs and, in brackets, its `attribute`."""

    # The kernel's parameters, each with its name as its attribute.
    INTEGER = auto()
    ARRAY = auto()  # The caller's memory, with any strides.
    SCRATCH = auto()  # size, an INTEGER or a CONSTANT. Private to a task, and uninitialised.

    CONSTANT = auto()  # [the number]
    TASK = auto()
    THREAD = auto()  # Its number within the task.
    LANE = auto()  # 0, 1, 2, ...
    STRIDE = auto()  # array [axis]

    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()  # [whether an error of two units in the last place is allowed]
    QUOTIENT = auto()  # Integer division of operands that are not negative.
    MULTIPLY_ADD = auto()  # It may or may not be fused.
    AND = auto()
    OR = auto()
    XOR = auto()
    SHIFT_LEFT = auto()
    SHIFT_RIGHT = auto()  # Logical.
    FLOOR = auto()
    SQRT = auto()
    LESS = auto()
    LESS_EQUAL = auto()
    EQUAL = auto()
    SELECT = auto()  # condition, if true, if false
    CONVERT = auto()  # The same number in another type.
    BITCAST = auto()  # The same bits in another type.
    SPLAT = auto()  # Broadcast a scalar to every lane.
    SHUFFLE = auto()  # two vectors [for each lane, its source among the lanes of both]
    SHUFFLE_XOR = auto()  # value, mask. The value in the thread whose number is this one's ^ mask.
    REDUCE_SUM = auto()  # Across the lanes, in any order.
    REDUCE_MAX = auto()  # Across the lanes. If one is NaN, the result may be any of them.

    VARIABLE = auto()  # [name]
    GET = auto()  # variable
    SET = auto()  # variable, value
    # A vector access has three more inputs: a stride, and the first and the last active lane. At
    # least one lane is active. Inactive lanes store nothing, and what they load is undefined.
    # A gather or a scatter has a fourth, a vector of further offsets. Lanes that collide add up in order.
    LOAD = auto()  # memory, offset
    STORE = auto()  # memory, value, offset
    ACCUMULATE = auto()  # As STORE, but +=. It is not atomic.
    PREFETCH = auto()  # memory, offset. A hint, so the offset may be out of bounds.
    CLEAR = auto()  # memory, offset, count. Sets them to zero.

    LOOP = auto()  # first, last, step [name]. In its body, it is the counter. Only a constant step is < 0.
    WHILE = auto()  # variable, which holds the condition
    IF = auto()  # condition [whether it is unlikely]
    BARRIER = auto()
    POLL_INTERRUPT = auto()  # Return if the caller has been interrupted.
    COMMENT = auto()  # [text]


@dataclass(eq=False, slots=True)
class Node:
    """One operation, and the value that it defines. Control flow has a nested `body`."""

    op: Op
    type: Type | None
    inputs: tuple[Node, ...] = field(default=(), repr=False)  # Its repr could be exponential.
    attribute: Any = None
    body: list[Node] = field(default_factory=list, repr=False)
    name: str = ""  # Only for printing.
    iterations: int | None = None  # Of a loop, roughly, if they do not grow with the lengths.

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
    is_shared: bool = False  # Whether it is scratch in a GPU's shared memory.

    def size(self, arguments: Mapping[str, Any]) -> int:
        """The size of a scratch buffer."""
        (size,) = self.node.inputs
        return int(size.attribute if size.op is Op.CONSTANT else arguments[size.attribute])


@dataclass(eq=False)
class Kernel:
    name: str
    lanes: int
    parameters: list[Parameter] = field(default_factory=list)
    body: list[Node] = field(default_factory=list)
    shares_scratch: bool = False  # Whether tasks that run at the same time have the same scratch memory.

    @property
    def size(self) -> int:
        """The number of nodes."""
        return sum(1 for _ in all_nodes(self.body))

    def parameters_of(self, kind: Op) -> list[Parameter]:
        return [each for each in self.parameters if each.node.op is kind]


def all_nodes(body: Sequence[Node]) -> Iterator[Node]:
    for node in body:
        yield node
        yield from all_nodes(node.body)
