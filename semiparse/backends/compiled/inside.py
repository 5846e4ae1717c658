"""The inside pass: the start of every kernel. A task is one sentence."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache

from semiparse.backends.compiled.costs import Costs
from semiparse.backends.compiled.layout import Chart, Layout
from semiparse.backends.compiled.loops import Loops
from semiparse.backends.compiled.place import LoopPoint
from semiparse.backends.compiled.products import MatrixProduct, matrix_products
from semiparse.deduction.language import Atom, Part, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.ir import I64, Buffer, Builder, Kernel, Value, Variables, minimum
from semiparse.semirings.algebra import Algebra, Element

_VECTOR_BYTES = 32
_SUMS_AT_ONCE = 8  # Of single numbers: enough that none waits for its last term, and all stay in registers.


def total_kernel(program: Program, algebra: Algebra, lanes: int | None = None) -> Kernel:
    """It writes the goal's value to `total0`, `total1`, ..., each (B)."""
    inside = Inside("total", program, algebra, lanes)
    inside.write_total()
    return inside.b.finish()


def chart_kernel(program: Program, algebra: Algebra, lanes: int | None = None) -> Kernel:
    """It writes each item's region to `item0:name`, `item1:name`, ..., each (B, ...)."""
    inside = Inside("chart", program, algebra, lanes, zeroed=True)
    b, loops = inside.b, inside.loops
    for item in program.items:
        whole = program.every_entry(item)
        arrays = [
            b.array(f"item{k}:{item.name}", dtype, item.rank + 1) for k, dtype in enumerate(algebra.results)
        ]
        with loops.cells(whole) as cell:
            for place in loops.labels(whole, cell):
                for array, value in zip(
                    arrays, algebra.lower(inside.chart[whole.conclusion, place]), strict=True
                ):
                    array[b.task, *place.subscripts(whole.conclusion)] = value
    return b.finish()


@cache
def input_names(number: int, part: str) -> tuple[str, str]:
    """Of the array for one of the algebra's inputs, (B, ...) or (1, ...), and of its number of rows."""
    return f"input{number}:{part}", f"rows{number}:{part}"


def ends_in_labels(part: Symbol) -> bool:
    """If so, a kernel takes that axis to have no gaps."""
    return part.rank - 1 in part.label_axes


class Inside:
    """A kernel so far as to have filled the chart. It reads `lengths`, and each part's `input_names`.

    Without a number of `lanes`, it has as many as fill a processor's vector.
    """

    def __init__(
        self,
        name: str,
        program: Program,
        algebra: Algebra,
        lanes: int | None,
        charged: bool = False,
        zeroed: bool = False,
    ) -> None:
        widest = max(dtype.itemsize for dtype in algebra.dtypes)
        b = self.b = Builder(name, lanes or _VECTOR_BYTES // widest)
        self.program, self.algebra = program, algebra
        self.size = b.integer("size")  # N
        n = b.array("lengths", I64, rank=1)[b.task].named("n")
        self.loops, self.layout = Loops(b, n, algebra.can_reduce_lanes), Layout(program, program.regions, n)
        self.chart = Chart(b, "chart", self.layout, algebra.dtypes)
        self.vectors_at_once = max(1, _SUMS_AT_ONCE // len(algebra.dtypes) ** 2)
        self.matrix_products = matrix_products(program, algebra, self.loops, self.chart)
        self._inputs = {part: list(self._declare(part)) for part in program.parts.values()}
        self._costs = Costs(b, program, n, self.size, algebra.inputs[0]) if charged else None
        if zeroed or program.needs_zero_fill:
            self.chart.fill(algebra.zero)
        for step, cell in self.loops.sweep(program):
            if step in self.matrix_products:
                self._multiply(self.matrix_products[step], cell)
            else:
                self._derive(step, cell)
            for product in self.products_with(step.conclusion.symbol):
                product.prepare()

    def product(self, atoms: Sequence[Atom], place: LoopPoint) -> Element:
        return self.algebra.product(self.b, [self._read(atom, place) for atom in atoms])

    def products_with(self, matrix: Symbol) -> list[MatrixProduct]:
        return [each for each in self.matrix_products.values() if each.matrix.symbol is matrix]

    def write_total(self) -> None:
        for number, value in enumerate(self.algebra.lower(self.chart.goal)):
            self.b.array(f"total{number}", value.dtype, rank=1)[self.b.task] = value

    def _declare(self, part: Part) -> Iterator[tuple[Buffer, Value]]:
        """Each of its arrays, with this sentence's row."""
        for number, dtype in enumerate(self.algebra.inputs):
            own, rows = input_names(number, part.name)
            array = self.b.array(own, dtype, part.rank + 1, contiguous=ends_in_labels(part))
            yield array, minimum(self.b.task, self.b.integer(rows) - 1)

    def _derive(self, step: Step, cell: LoopPoint, vectors: int | None = None) -> None:
        for block in self.loops.labels(step, cell, vectors or (self.vectors_at_once if step.inner else 1)):
            places = block.each_vector()
            sums = self._sums(step, block) if step.inner else [None] * len(places)
            for place, total in zip(places, sums, strict=True):
                self._conclude(step, place, total)

    def _multiply(self, product: MatrixProduct, cell: LoopPoint) -> None:
        peak, sure = product.multiply(cell)
        with self.b.if_(sure):
            for place in self.loops.labels(product.step, cell):
                self._conclude(product.step, place, product.sum_at(place, peak))
        with self.b.if_(~sure, unlikely=True):
            self._derive(product.step, cell, vectors=1)

    def _conclude(self, step: Step, place: LoopPoint, total: Element | None) -> None:
        algebra, factors = self.algebra, [total] if total else []
        factors += [self.product(step.outer, place)] if step.outer else []
        value = algebra.product(self.b, factors)
        if step.accumulates:
            value = algebra.plus(self.chart[step.conclusion, place], value)
        self.chart[step.conclusion, place] = algebra.normalise(value)

    def _sums(self, step: Step, block: LoopPoint) -> Sequence[Element]:
        """One for each vector of the block."""
        b, algebra, cells = self.b, self.algebra, block.each_vector()
        in_lanes = block.along in step.summed_labels
        zero = algebra.constant(b, algebra.zero)
        totals = [Variables(b, "sum", zero, vector=in_lanes or bool(block.vectors)) for _ in cells]
        for terms in self.loops.terms(step, block):
            for total, cell, term in zip(totals, cells, terms.each_vector(), strict=True):
                before = total.values
                after = algebra.plus(before, self.product(step.inner, term))
                total.values = [term.masked(*pair, among=cell) for pair in zip(after, before, strict=True)]
        return [algebra.reduce_lanes(total.values) if in_lanes else total.values for total in totals]

    def _read(self, atom: Atom, place: LoopPoint) -> Element:
        if not isinstance(atom.symbol, Part):
            return self.chart[atom, place]
        subscripts = place.subscripts(atom)
        score, *others = (array[row, *subscripts] for array, row in self._inputs[atom.symbol])
        return self.algebra.lift(
            (self._costs.added_to(score, atom, place) if self._costs else score, *others)
        )
