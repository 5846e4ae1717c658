"""What all the emitters of one kernel share, on any device: the builder, the chart, and the kernel's inputs.

Every kernel takes the `LENGTH_NAMES` (B) and the `SIZE_NAMES` of its sequences, each part's `input_names`,
and `integers:name` (B, ...) for each input.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from semiparse.codegen.layout import Chart
from semiparse.codegen.loops import LoopEmitter
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.sizes import LabelSizes
from semiparse.deduction.kinds import POSITION, WORD
from semiparse.deduction.language import EQUAL, GOAL, Atom, Comparison, Input, Part, Symbol
from semiparse.deduction.program import Program
from semiparse.ir import I64, Buffer, Builder, DType, Operand, Value, minimum, where
from semiparse.semirings.algebra import Algebra, Element

LENGTH_NAMES, SIZE_NAMES = ("lengths", "second_lengths"), ("size", "second_size")


@cache
def input_names(number: int, part: str) -> tuple[str, str]:
    """The parameters for one of the algebra's inputs: an array (B, ...) or (1, ...), and its length."""
    return f"input{number}:{part}", f"rows{number}:{part}"


def must_be_contiguous(part: Symbol) -> bool:
    """A last axis of labels or of the second sequence is read a vector at a time, so its stride must be 1."""
    return part.rank > 0 and part.kinds[-1] not in (POSITION, WORD)


class KernelContext(ABC):
    """A subclass for each device sets `loops` and `chart`."""

    loops: LoopEmitter
    chart: Chart[Any]

    def __init__(self, b: Builder, program: Program, algebra: Algebra, input_dtypes: Sequence[DType]) -> None:
        self.b, self.algebra, sequences = b, algebra, len(program.order)
        self._planned, self._sizes = program, LabelSizes.declare(b, program)
        self.program = replace(program, sizes=dict(self._sizes.actual))
        self.padded = list(map(b.integer, SIZE_NAMES[:sequences]))
        self._lengths = [b.array(name, I64, rank=1, contiguous=True) for name in LENGTH_NAMES[:sequences]]
        self._readers = {each: self._reader(each) for each in program.inputs.values()}
        self._inputs: dict[Symbol, list[tuple[Buffer, Value]]] = {
            part: list(self._declare(part, input_dtypes)) for part in program.parts.values()
        }

    @property
    def sentence(self) -> Operand:
        """Its row in the batch."""
        return self.loops.point({}).sentence

    @property
    def goal(self) -> Element:
        return self.chart[GOAL, self.loops.point({})]

    def product(self, atoms: Sequence[Atom], point: LoopPoint) -> Element:
        """⊗ of some premises."""
        return self.algebra.product(self.b, [self._read(atom, point) for atom in atoms])

    def _declare(self, part: Symbol, dtypes: Sequence[DType]) -> Iterator[tuple[Buffer, Value]]:
        """Each array of a part, and its last row. A shared part has only row 0."""
        for number, dtype in enumerate(dtypes):
            name, rows = input_names(number, part.name)
            array = self.b.array(name, dtype, part.rank + 1, contiguous=must_be_contiguous(part))
            yield array, self.b.integer(rows) - 1

    def _reader(self, integers: Input) -> Callable[..., Value]:
        array = self.b.array(f"integers:{integers.name}", I64, integers.rank + 1, contiguous=True)
        dtype = self.b.index if integers.kind else I64  # One that is only compared may be any integer.
        return lambda *subscripts: array[subscripts].to(dtype)

    def _read(self, atom: Atom, point: LoopPoint) -> Element:
        if isinstance(atom.symbol, Comparison):
            return self._compare(atom, point)
        if not isinstance(atom.symbol, Part):
            return self.chart[atom, point]
        return self._lift(self._load(atom, point), atom, point)

    def _load(self, atom: Atom, point: LoopPoint) -> list[Value]:
        at = point.subscripts(atom)
        return [array[minimum(point.sentence, last), *at] for array, last in self._inputs[atom.symbol]]

    @abstractmethod
    def _lift(self, inputs: Sequence[Value], atom: Atom, point: LoopPoint) -> Element:
        """A part's entry as an element of the algebra, with any cost added."""

    def _compare(self, guard: Atom, point: LoopPoint) -> Element:
        algebra, sides = self.algebra, point.indices(guard)
        left, right = (x.to(I64) if isinstance(x, Value) else self.b.constant(x, I64) for x in sides)
        holds = left == right if guard.symbol is EQUAL else left != right
        one, zero = algebra.constant(self.b, algebra.one), algebra.constant(self.b, algebra.zero)
        return tuple(where(holds, *pair) for pair in zip(one, zero, strict=True))
