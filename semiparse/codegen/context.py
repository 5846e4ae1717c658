"""What all the emitters of one kernel share: the builder, the chart, and the kernel's inputs.

A task is one sentence. Every kernel takes `lengths` (B), `size` (N), and each part's `input_names`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from semiparse.codegen.hamming import GoldMask
from semiparse.codegen.layout import Chart, Layout
from semiparse.codegen.loops import LoopEmitter, LoopPoint
from semiparse.codegen.matmul import MatMulEmitter
from semiparse.codegen.schedule import Schedule
from semiparse.deduction.language import Atom, Part, Symbol
from semiparse.ir import I64, Buffer, Builder, Value, minimum
from semiparse.semirings.algebra import Algebra, Element


@cache
def input_names(number: int, part: str) -> tuple[str, str]:
    """The parameters for one of the algebra's inputs: an array (B, ...) or (1, ...), and its length."""
    return f"input{number}:{part}", f"rows{number}:{part}"


def must_be_contiguous(part: Symbol) -> bool:
    """A last axis of labels is read a vector at a time, so its stride must be 1."""
    return part.rank - 1 in part.label_axes


class KernelContext:
    def __init__(self, name: str, schedule: Schedule, algebra: Algebra, loss_augmented: bool) -> None:
        b = self.b = Builder(name, schedule.lanes)
        program = self.program = schedule.program
        self.schedule, self.algebra = schedule, algebra
        self.size = b.integer("size")
        n = b.array("lengths", I64, rank=1)[b.task].named("n")
        self.loops = LoopEmitter(b, n)
        self.chart = Chart(b, "chart", Layout(program, schedule.storage, n), algebra.dtypes)
        self.matmuls = {
            nest: MatMulEmitter(b, self.loops, self.chart, schedule, nest, algebra)
            for nest in schedule.nests
            if nest.matmul
        }
        self._inputs = {part: list(self._declare(part)) for part in program.parts.values()}
        self.gold = GoldMask(b, program, n, algebra.input_dtypes[0]) if loss_augmented else None

    def product(self, atoms: Sequence[Atom], point: LoopPoint) -> Element:
        """⊗ of some premises."""
        return self.algebra.product(self.b, [self._read(atom, point) for atom in atoms])

    def matmuls_with(self, matrix: Symbol) -> list[MatMulEmitter]:
        return [each for each in self.matmuls.values() if each.matrix.symbol is matrix]

    def _declare(self, part: Part) -> Iterator[tuple[Buffer, Value]]:
        """Each array of a part, and this sentence's row in it. A shared part has only row 0."""
        for number, dtype in enumerate(self.algebra.input_dtypes):
            name, rows = input_names(number, part.name)
            array = self.b.array(name, dtype, part.rank + 1, contiguous=must_be_contiguous(part))
            yield array, minimum(self.b.task, self.b.integer(rows) - 1)

    def _read(self, atom: Atom, point: LoopPoint) -> Element:
        if not isinstance(atom.symbol, Part):
            return self.chart[atom, point]
        subscripts = point.subscripts(atom)
        score, *others = (array[row, *subscripts] for array, row in self._inputs[atom.symbol])
        return self.algebra.lift((self.gold.add_cost(score, atom, point) if self.gold else score, *others))
