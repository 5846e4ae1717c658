"""A step whose sum is a vector-matrix product, y = xW, as in a chain or a grammar.

It runs on plain floats, so that a term costs one multiply-add. x is scaled by its largest exponent, and
each column of W by its own. Terms far below both underflow. If a result is small enough for that to
matter, the product is reported as inaccurate, and the caller sums that cell in the usual way.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from semiparse.codegen.layout import Chart, Layout
from semiparse.codegen.loops import LoopEmitter
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest, Schedule, loops_over
from semiparse.codegen.storage import choose_storage
from semiparse.deduction.kinds import Label
from semiparse.deduction.language import Atom, Item
from semiparse.deduction.program import Program, auxiliary_item
from semiparse.ir import Builder, DType, Operand, Value, Variables, maximum, where
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.log_algebra import ExtendedFloat

_UNROLL = 8
_BATCHED_CELLS = 16  # W's adjoint is updated for this many cells at once, to save memory traffic.
_SLOT = "_slot"  # A cell's place among those.


class _Tables(NamedTuple):
    """The tables of plain floats."""

    matrix: Atom
    column_scale: Atom
    x: Atom
    y: Atom  # In the outside pass it holds adjoint(y) / y.
    transposed: Atom

    @staticmethod
    def of(nest: LoopNest) -> _Tables:
        assert nest.matmul
        step, matrix = nest.step, nest.matmul.matrix
        assert isinstance(matrix.symbol, Item)
        labels = {_SLOT: Label((str(_BATCHED_CELLS),), _BATCHED_CELLS), **step.labels}
        positions = zip(matrix.positions, matrix.symbol.sequences, strict=True)
        span = list(map(len, matrix.symbol.span_axes))

        def table(name: str, *axes: str) -> Atom:
            return auxiliary_item(name, (), {x: labels[x] for x in axes})

        return _Tables(
            matrix,
            auxiliary_item("column_scale", positions, {x: labels[x] for x in step.cell_labels}, span),
            table("x", _SLOT, *step.summed_labels),
            table("y", _SLOT, *step.cell_labels),
            table("transposed", *step.cell_labels, *step.summed_labels),
        )

    def layout(self, program: Program, lengths: Sequence[Operand], count: int | None = None) -> Layout:
        """Of the first `count` tables."""
        region = program.regions[self.matrix.symbol]
        storage = {
            x.symbol: choose_storage(program, x.symbol, region if x.positions else None) for x in self[:count]
        }
        return Layout(program, storage, lengths)


def matmul_sizes(schedule: Schedule, longest: Sequence[int]) -> dict[str, int]:
    """The arguments that size each product's scratch memory."""
    return {
        f"{name}_size{schedule.nests.index(nest)}": _Tables.of(nest)
        .layout(schedule.program, longest, count)
        .size
        for nest in schedule.nests
        if nest.matmul and not nest.is_staged
        for name, count in (("plain", None), ("outer_products", 1))
    }


class MatMulEmitter:
    def __init__(
        self,
        b: Builder,
        loops: LoopEmitter,
        chart: Chart,
        schedule: Schedule,
        nest: LoopNest,
        algebra: Algebra,
    ) -> None:
        assert nest.matmul
        assert isinstance(algebra, ExtendedFloat)
        self._b, self._loops, self._chart, self._schedule, self._algebra = b, loops, chart, schedule, algebra
        self._step, self._vector, self._reads_y_as_scalars = nest.step, nest.matmul.vector, nest.reduces_lanes
        self._number, self._tables = schedule.nests.index(nest), _Tables.of(nest)
        self.matrix, self._column_scale, self._x, self._y, self._transposed = self._tables
        self._plain = self._scratch("plain")
        self._pending = b.variable("pending", 0)  # The cells that have yet to update the adjoint of W.

    # The inside pass

    def prepare_matrix(self, written: Atom, cell: LoopPoint) -> None:
        """Convert W to plain floats, once another step has `written` it at this cell."""
        algebra, chart = self._algebra, self._chart
        matrix, column_scale = (
            Atom(atom.symbol, (*written.positions, *atom.labels))
            for atom in (self.matrix, self._column_scale)
        )
        self._b.barrier()
        for column in self._columns(cell):
            scale = self._b.variable("scale", -math.inf, algebra.dtype, vector=True)
            for term in self._rows(column):
                scale.value = maximum(algebra.exponent(chart[matrix, term]), scale.value)
            for term in self._rows(column):
                self._plain[matrix, term] = [algebra.to_plain(chart[matrix, term], scale.value)]
            self._plain[column_scale, column] = [scale.value]

    def multiply(self, cell: LoopPoint) -> tuple[Value, Value]:
        """Compute y. It returns the scale of x, and whether all of y is accurate."""
        plain, cell = self._plain, cell.bind(_SLOT, 0)
        scale, accurate = self._load_vector(cell), AllTrue(self._b, self._algebra.dtype)
        for point, total in self._product(self._x, self.matrix, self._step.cell_labels, cell):
            plain[self._y, point] = [total]
            accurate.add(
                point, self._algebra.is_accurate((scale + plain[self._column_scale, point][0], total))
            )
        if self._reads_y_as_scalars:
            self._b.barrier()
        return scale, accurate.value

    def result_at(self, point: LoopPoint, scale: Value) -> Element:
        (total,) = self._plain[self._y, point.bind(_SLOT, 0)]
        return scale + self._plain[self._column_scale, point][0], total

    # The outside pass. With r = adjoint(y) / y:  adjoint(x) += x ⊙ Wr,  adjoint(W) += W ⊙ xᵀr

    def declare_backward(self) -> None:
        """For a matrix with no position, whose adjoint is updated for several cells at once."""
        self._outer_products = self._scratch("outer_products", 1)  # The sum of xᵀr over the cells.

    def prepare_backward(self) -> None:
        self._outer_products.fill([0.0])
        (fills_matrix,) = (
            nest for nest in self._schedule.prologue if nest.step.conclusion.symbol is self.matrix.symbol
        )
        for _ in self._loops.cells(fills_matrix):  # In a short sentence, it may not have run.
            for column in self._columns():
                for term in self._rows(column):
                    self._plain[self._transposed, term] = self._plain[self.matrix, term]

    def load_ratios(self, cell: LoopPoint, ratio_at: Callable[[LoopPoint], Element]) -> Value:
        """Load x and r as plain floats, and return whether all of y was accurate."""
        cell = cell.bind(_SLOT, self._pending.value)
        vector_scale, accurate = self._load_vector(cell), AllTrue(self._b, self._algebra.dtype)
        for point in self._columns(cell):
            scale = vector_scale + self._plain[self._column_scale, point][0]
            ratio, is_accurate = self._algebra.plain_ratio(ratio_at(point), scale)
            self._plain[self._y, point] = [ratio]
            accurate.add(point, is_accurate)
        return accurate.value

    def backward(self, cell: LoopPoint, adjoints: Chart) -> None:
        """After `load_ratios`, update the adjoint of x. That of W may wait for `finish_matrix_adjoint`."""
        cell = cell.bind(_SLOT, self._pending.value)
        self._b.barrier()
        if self.matrix.positions:
            self._backward_by_rows(cell, adjoints)
            return
        for term, total in self._product(self._y, self._transposed, self._step.summed_labels, cell):
            adjoints.accumulate(self._vector, term, [self._plain[self._x, term][0] * total])
        self._pending.value += 1
        with self._b.if_(self._pending.value == _BATCHED_CELLS, unlikely=True):
            self.flush_pending()

    def _backward_by_rows(self, cell: LoopPoint, adjoints: Chart) -> None:
        """Both adjoints in one pass over W, as the next cell has another matrix."""
        for row in self._rows(cell):
            (x,), total = (
                self._plain[self._x, row],
                self._b.variable("sum", 0.0, self._algebra.dtype, vector=True),
            )
            for term in self._columns(row):
                share = term.masked(self._plain[self.matrix, term][0] * self._plain[self._y, term][0], 0.0)
                adjoints.accumulate(self.matrix, term, [x * share])
                total.value += share
            adjoints.accumulate(self._vector, row, [x * total.value.reduce_sum()])
        self._b.barrier()

    def finish_matrix_adjoint(self, adjoints: Chart) -> None:
        """Update the adjoint of W, before the step that filled W passes it on."""
        self.flush_pending()
        for column in self._columns():
            for term in self._rows(column):
                (total,), (weight,) = self._outer_products[self.matrix, term], self._plain[self.matrix, term]
                adjoints.accumulate(self.matrix, term, [total * weight])
        self._b.barrier()

    def flush_pending(self) -> None:
        """It must precede any `multiply` during the outside pass, as that overwrites a pending cell."""
        b, outer_products = self._b, self._outer_products
        b.barrier()
        for block in self._columns(unroll=_UNROLL):
            for terms in self._rows(block):
                points = terms.each_vector()
                sums = Variables(b, "sum", [outer_products[self.matrix, term][0] for term in points])
                with b.loop("slot", 0, self._pending.value - 1) as slot:
                    self._multiply_add(sums, self._x, self._y, terms.bind(_SLOT, slot))
                for term, total in zip(points, sums.values, strict=True):
                    outer_products[self.matrix, term] = [total]
        self._pending.value = 0
        b.barrier()

    # Both passes

    def _load_vector(self, cell: LoopPoint) -> Value:
        """Convert x to plain floats, and return its scale."""
        b, algebra, step = self._b, self._algebra, self._step
        along_x = loops_over(step.summed_labels, vectorised=step.summed_labels[-1])
        terms = self._loops.nested(step, along_x, cell)
        scale = largest_exponent(b, algebra, terms, lambda term: self._chart[self._vector, term])
        b.barrier()
        for term in self._loops.nested(step, along_x, cell):
            self._plain[self._x, term] = [algebra.to_plain(self._chart[self._vector, term], scale)]
        b.barrier()
        return scale

    def _product(
        self, vector: Atom, matrix: Atom, kept: Sequence[str], cell: LoopPoint
    ) -> Iterator[tuple[LoopPoint, Value]]:
        """vector × matrix for each value of the `kept` labels, summed over the other labels."""
        b, step = self._b, self._step
        summed = loops_over(x for x in step.labels if x not in kept)
        for block in self._loops.nested(step, loops_over(kept, vectorised=kept[-1]), cell, _UNROLL):
            zeros = [b.constant(0.0, self._algebra.dtype)] * len(block.vectors)
            sums = Variables(b, "sum", zeros, vector=True)
            for terms in self._loops.nested(step, summed, block):
                self._multiply_add(sums, vector, matrix, terms)
            yield from zip(block.each_vector(), sums.values, strict=True)

    def _multiply_add(self, sums: Variables, vector: Atom, matrix: Atom, terms: LoopPoint) -> None:
        (factor,), pairs = self._plain[vector, terms], zip(terms.each_vector(), sums.values, strict=True)
        sums.values = [factor.multiply_add(self._plain[matrix, term][0], total) for term, total in pairs]

    def _columns(self, point: LoopPoint | None = None, unroll: int = 1) -> Iterator[LoopPoint]:
        labels = self._step.cell_labels
        return self._loops.nested(
            self._step, loops_over(labels, labels[-1]), point or self._loops.point({}), unroll
        )

    def _rows(self, column: LoopPoint) -> Iterator[LoopPoint]:
        return self._loops.nested(self._step, loops_over(self._step.summed_labels), column)

    def _scratch(self, name: str, count: int | None = None) -> Chart:
        layout = self._tables.layout(self._schedule.program, self._loops.lengths, count)
        return Chart(
            self._b, f"{self._step.name}.{name}", layout, [self._algebra.dtype], f"{name}_size{self._number}"
        )


def largest_exponent(
    b: Builder, algebra: ExtendedFloat, terms: Iterator[LoopPoint], read: Callable[[LoopPoint], Element]
) -> Value:
    """Over the iterations and the active lanes of a vector loop."""
    exponents = b.variable("scale", -math.inf, algebra.dtype, vector=True)
    for term in terms:
        exponents.value = maximum(term.masked(algebra.exponent(read(term)), -math.inf), exponents.value)
    return exponents.value.reduce_max()


class AllTrue:
    """The conjunction of a condition over loop iterations and active lanes."""

    def __init__(self, b: Builder, dtype: DType) -> None:
        self._failures = b.variable("failures", 0.0, dtype, vector=True)

    def add(self, point: LoopPoint, condition: Value) -> None:
        before = self._failures.value
        self._failures.value = point.masked(where(condition, before, 1.0), before)

    @property
    def value(self) -> Value:
        return self._failures.value.reduce_max() == 0.0
