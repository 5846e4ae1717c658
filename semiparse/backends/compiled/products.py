"""A sum that is a row of the chart times a fixed matrix, in ordinary numbers.

Weights are taken relative to the largest in the row, and in each column of the matrix. A term then
costs one multiply-add. Terms far below both peaks are lost, so a cell whose sum is small enough for
that to matter is not sure, and the caller must add it up as any other.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from semiparse.backends.compiled.layout import Chart, Layout
from semiparse.backends.compiled.loops import Loops
from semiparse.backends.compiled.place import MANY_LABELS, LoopPoint, label_in_lanes
from semiparse.deduction.kinds import Label
from semiparse.deduction.language import Atom, Item
from semiparse.deduction.program import Program, Step, auxiliary_item
from semiparse.ir import Value, Variables, maximum, where
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.log_algebra import ExtendedFloat

_VECTORS_AT_ONCE = 8
_CELLS_AT_ONCE = 16  # They credit the matrix together, so that its gains are not rewritten for each.
_SLOT = "_slot"


def matrix_products(
    program: Program, algebra: Algebra, loops: Loops, chart: Chart
) -> dict[Step, MatrixProduct]:
    if type(algebra) is not ExtendedFloat:
        return {}
    fixed = {step.conclusion.symbol for step in program.first_steps if not step.conclusion.positions}
    contested = {step.conclusion.symbol for step in program.all_steps if step.accumulates}
    products = {}
    for step in program.all_steps:
        if len(step.inner) == 2 and len(step.summed) == 1 and step.conclusion.symbol not in contested:
            (summed,), (row, matrix) = step.summed, sorted(step.inner, key=lambda atom: atom.symbol in fixed)
            if (
                matrix.symbol in fixed
                and set(matrix.variables) == step.labels.keys()
                and isinstance(row.symbol, Item)
                and step.labels.keys() & row.variables == {summed}
                and step.labels[summed].size >= MANY_LABELS
                and label_in_lanes(step, may_be_summed=False)
            ):
                products[step] = MatrixProduct(program, step, row, matrix, algebra, loops, chart)
    return products


class MatrixProduct:
    def __init__(
        self,
        program: Program,
        step: Step,
        row: Atom,
        matrix: Atom,
        algebra: ExtendedFloat,
        loops: Loops,
        chart: Chart,
    ) -> None:
        self.step, self.matrix, self._program = step, matrix, program
        self._b, self._row, self._algebra, self._loops, self._chart = loops.b, row, algebra, loops, chart
        # In each slot a row, and its results: sums on the way in, and flows over sums on the way out.
        labels = {_SLOT: Label((str(_CELLS_AT_ONCE),), _CELLS_AT_ONCE), **step.labels}
        self._weight, self._result, self._peak, self._transposed = (
            auxiliary_item(name, (), {x: labels[x] for x in axes})
            for name, axes in [
                ("weight", (_SLOT, *step.summed)),
                ("result", (_SLOT, *step.cell_labels)),
                ("peak", step.cell_labels),
                ("transposed", (*step.cell_labels, *step.summed)),
            ]
        )
        self._numbers = self._tables(
            "numbers", matrix, self._weight, self._result, self._peak, self._transposed
        )

    def prepare(self) -> None:
        """Once the matrix is in the chart."""
        b, loops = self._b, self._loops
        b.barrier()
        for column in self._columns():
            peak = b.variable("peak", -math.inf, self._algebra.dtype, vector=True)
            for term in loops.terms(self.step, column):
                peak.value = maximum(self._algebra.exponent(self._chart[self.matrix, term]), peak.value)
            for term in loops.terms(self.step, column):
                self._numbers[self.matrix, term] = [
                    self._algebra.relative(self._chart[self.matrix, term], peak.value)
                ]
            self._numbers[self._peak, column] = [peak.value]

    def multiply(self, cell: LoopPoint) -> tuple[Value, Value]:
        """The row's peak, and whether all the sums are sure."""
        numbers, cell = self._numbers, cell.binding(_SLOT, 0)
        peak, doubts = self._load_row(cell), _Doubts(self._loops, self._algebra)
        for place, total in self._times(self._weight, self.matrix, self.step.cell_labels, cell):
            numbers[self._result, place] = [total]
            doubts.note(place, self._algebra.is_sure((peak + numbers[self._peak, place][0], total)))
        return peak, doubts.none()

    def sum_at(self, place: LoopPoint, peak: Value) -> Element:
        (total,) = self._numbers[self._result, place.binding(_SLOT, 0)]
        return peak + self._numbers[self._peak, place][0], total

    def start_outside(self) -> None:
        self._gains = self._tables("gains", self.matrix)
        self._gains.fill([0.0])
        self._waiting = self._b.variable("waiting", 0)
        (filling,) = (
            step for step in self._program.first_steps if step.conclusion.symbol is self.matrix.symbol
        )
        with self._loops.cells(filling):  # A short sentence may have no matrix.
            for column in self._columns():
                for term in self._loops.terms(self.step, column):
                    self._numbers[self._transposed, term] = self._numbers[self.matrix, term]

    def divide(self, cell: LoopPoint, ratio_at: Callable[[LoopPoint], Element]) -> Value:
        """Take the flow over the sum for each column, and say whether all are sure."""
        cell = cell.binding(_SLOT, self._waiting.value)
        peak, doubts = self._load_row(cell), _Doubts(self._loops, self._algebra)
        for place in self._loops.labels(self.step, self._along_columns(cell)):
            scale = peak + self._numbers[self._peak, place][0]
            ratio, sure = self._algebra.relative_ratio(ratio_at(place), scale)
            self._numbers[self._result, place] = [ratio]
            doubts.note(place, sure)
        return doubts.none()

    def distribute(self, cell: LoopPoint, flows: Chart) -> None:
        """After `divide`, credit the row. The matrix's credit waits for `settle`."""
        numbers, cell = self._numbers, cell.binding(_SLOT, self._waiting.value)
        self._b.barrier()
        for term, total in self._times(self._result, self._transposed, self.step.summed, cell):
            flows.accumulate(self._row, term, [numbers[self._weight, term][0] * total])
        self._waiting.value += 1
        with self._b.if_(self._waiting.value == _CELLS_AT_ONCE, unlikely=True):
            self._gain()

    def settle(self, flows: Chart) -> None:
        """Before the matrix passes its flow on."""
        self._gain()
        for column in self._columns():
            for term in self._loops.terms(self.step, column):
                (gain,), (number,) = self._gains[self.matrix, term], self._numbers[self.matrix, term]
                flows.accumulate(self.matrix, term, [gain * number])
        self._b.barrier()

    def _tables(self, name: str, *atoms: Atom) -> Chart:
        layout = Layout(self._program, {atom.symbol: None for atom in atoms}, 0)
        return Chart(self._b, f"{self.step.name}.{name}", layout, [self._algebra.dtype])

    def _gain(self) -> None:
        """Add each waiting cell's row times its ratios."""
        b = self._b
        b.barrier()
        for block in self._loops.labels(self.step, self._along_columns(LoopPoint({})), _VECTORS_AT_ONCE):
            for terms in self._loops.terms(self.step, block):
                places = terms.each_vector()
                gains = Variables(b, "gain", [self._gains[self.matrix, term][0] for term in places])
                with b.loop("slot", 0, self._waiting.value - 1) as slot:
                    self._multiply_add(gains, self._weight, self._result, terms.binding(_SLOT, slot))
                for term, gain in zip(places, gains.values, strict=True):
                    self._gains[self.matrix, term] = [gain]
        self._waiting.value = 0
        b.barrier()

    def _times(
        self, vector: Atom, matrix: Atom, kept: Sequence[str], cell: LoopPoint
    ) -> Iterator[tuple[LoopPoint, Value]]:
        """Their product, for each of the labels that are `kept`."""
        b, loops, summed = self._b, self._loops, [x for x in self.step.labels if x not in kept]
        for block in loops.over_labels(self.step, kept, replace(cell, along=kept[-1]), _VECTORS_AT_ONCE):
            zeros = [b.constant(0.0, self._algebra.dtype)] * len(block.vectors)
            sums = Variables(b, "sum", zeros, vector=True)
            for terms in loops.over_labels(self.step, summed, block):
                self._multiply_add(sums, vector, matrix, terms)
            yield from zip(block.each_vector(), sums.values, strict=True)

    def _multiply_add(self, sums: Variables, vector: Atom, matrix: Atom, terms: LoopPoint) -> None:
        (factor,), pairs = self._numbers[vector, terms], zip(terms.each_vector(), sums.values, strict=True)
        sums.values = [factor.multiply_add(self._numbers[matrix, term][0], total) for term, total in pairs]

    def _load_row(self, cell: LoopPoint) -> Value:
        b, algebra = self._b, self._algebra
        along_row = replace(cell, along=self.step.summed[0])
        peaks = b.variable("peak", -math.inf, algebra.dtype, vector=True)
        for term in self._loops.terms(self.step, along_row):
            exponent = term.masked(algebra.exponent(self._chart[self._row, term]), -math.inf)
            peaks.value = maximum(exponent, peaks.value)
        peak = peaks.value.reduce_max()
        b.barrier()
        for term in self._loops.terms(self.step, along_row):
            self._numbers[self._weight, term] = [algebra.relative(self._chart[self._row, term], peak)]
        b.barrier()
        return peak

    def _along_columns(self, cell: LoopPoint) -> LoopPoint:
        return replace(cell, along=self.step.cell_labels[-1])

    def _columns(self) -> Iterator[LoopPoint]:
        return self._loops.labels(self.step, self._along_columns(LoopPoint({})))


class _Doubts:
    def __init__(self, loops: Loops, algebra: ExtendedFloat) -> None:
        self._any = loops.b.variable("doubts", 0.0, algebra.dtype, vector=True)

    def note(self, place: LoopPoint, sure: Value) -> None:
        before = self._any.value
        self._any.value = place.masked(where(sure, before, 1.0), before)

    def none(self) -> Value:
        return self._any.value.reduce_max() == 0.0
