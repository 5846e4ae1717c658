"""The inside pass: the start of every kernel. A task is one sentence."""

from __future__ import annotations

from collections.abc import Sequence

from semiparse.backends.compiled.costs import Costs
from semiparse.backends.compiled.layout import Chart, Layout
from semiparse.backends.compiled.loops import Loops, Place
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.schedule import Program, Step
from semiparse.kernels import I64, Builder, Kernel, Variables
from semiparse.semirings.algebra import Algebra, Element

_VECTOR_BYTES = 32


def total_kernel(program: Program, algebra: Algebra) -> Kernel:
    """It writes the goal's value to `total0`, `total1`, ..., each (B)."""
    inside = Inside("total", program, algebra)
    inside.write_total()
    return inside.b.finish()


def chart_kernel(program: Program, algebra: Algebra) -> Kernel:
    """It writes each item's region to `item0:name`, `item1:name`, ..., each (B, N, ...)."""
    inside = Inside("chart", program, algebra, zeroed=True)
    b = inside.b
    for item in program.items:
        region = program.regions[item]
        atom = Atom(item, tuple(map(Index, region.variables)))
        with inside.loops.cells(Step(item.name, atom, (), region)) as place:
            for number, value in enumerate(algebra.lower(inside.chart[atom, place])):
                array = b.array(f"item{number}:{item.name}", value.dtype, item.rank + 1)
                array[b.task, *place.subscripts(atom)] = value
    return b.finish()


class Inside:
    """A kernel so far as to have filled the chart.

    It reads `lengths`, and for each part `input0:name`, `input1:name`, ..., each (B, N, ...).
    """

    def __init__(
        self, name: str, program: Program, algebra: Algebra, charged: bool = False, zeroed: bool = False
    ) -> None:
        widest = max(dtype.itemsize for dtype in algebra.dtypes)
        b = self.b = Builder(name, lanes=_VECTOR_BYTES // widest)
        self.program, self.algebra = program, algebra
        self.size = b.integer("size")  # N
        n = b.array("lengths", I64, rank=1)[b.task].named("n")
        self.loops, self.layout = Loops(b, n), Layout(program.regions, n)
        self.chart = Chart(b, "chart", self.layout, algebra.dtypes)
        self._inputs = {
            part: [
                b.array(f"input{i}:{name}", dtype, part.rank + 1) for i, dtype in enumerate(algebra.inputs)
            ]
            for name, part in program.parts.items()
        }
        self._costs = Costs(b, program, n, self.size, algebra.inputs[0]) if charged else None
        if zeroed or program.reads_underived:
            self.chart.fill(algebra.zero)
        for step, cell in self.loops.sweep(program):
            self._derive(step, cell)

    def product(self, atoms: Sequence[Atom], place: Place) -> Element:
        return self.algebra.product(self.b, [self._read(atom, place) for atom in atoms])

    def write_total(self) -> None:
        for number, value in enumerate(self.algebra.lower(self.chart.goal)):
            self.b.array(f"total{number}", value.dtype, rank=1)[self.b.task] = value

    def _derive(self, step: Step, cell: Place) -> None:
        algebra = self.algebra
        factors = [self._sum(step, cell)] if step.inner else []
        factors += [self.product(step.outer, cell)] if step.outer else []
        value = algebra.product(self.b, factors)
        if step.accumulates:
            value = algebra.plus(self.chart[step.conclusion, cell], value)
        self.chart[step.conclusion, cell] = algebra.tidy(value)

    def _sum(self, step: Step, cell: Place) -> Element:
        b, algebra = self.b, self.algebra
        total = Variables(b, "sum", algebra.constant(b, algebra.zero), vector=cell.lanes is not None)
        with self.loops.terms(step, cell) as term:
            before = total.values
            after = algebra.plus(before, self.product(step.inner, term))
            total.values = [term.only_at_work(*pair, among=cell) for pair in zip(after, before, strict=True)]
        return total.values

    def _read(self, atom: Atom, place: Place) -> Element:
        if not isinstance(atom.symbol, Part):
            return self.chart[atom, place]
        subscripts = self.b.task, *place.subscripts(atom)
        score, *others = (array[subscripts] for array in self._inputs[atom.symbol])
        return self.algebra.lift(
            (self._costs.added_to(score, atom, place) if self._costs else score, *others)
        )
