"""A GPU kernel's side of a product y = xW that BLAS computes for the whole batch, between two launches.

For the product number p, the arrays (times, B, rows, ...) have a row for each cell of each time step:

    inside    one phase writes `x{p}` and `scales{p}`    y = xW     later ones read `y{p}`
    outside   one overwrites `y{p}` with ratios          d = yWᵀ    later ones read `d{p}`

x and W are scaled as `PlainRange` says. `peaks{p}`, (B, ...), has the highest score in each column of W.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.schedule import Source
from semiparse.codegen.gpu.threads import Share
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.products import MatMul
from semiparse.codegen.sizes import LabelSizes
from semiparse.deduction.language import Item
from semiparse.deduction.order import time_by_sequence
from semiparse.deduction.program import Program, Step
from semiparse.ir import I32, Variables, maximum
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint, ExtendedFloat, PlainRange
from semiparse.utils.arrays import ravel_index


class Rows:
    """Which row a cell has."""

    def __init__(self, program: Program, step: Step, product: MatMul) -> None:
        item, (start, end) = step.conclusion.symbol, step.conclusion.span
        assert isinstance(item, Item)
        self.step, self._order = step, program.order if step in program.steps else None
        self.summed, self.columns = product.axes(step)
        timed = item.span_axes[0][-1:] if self._order else ()
        self._positions = [step.conclusion.indices[axis] for axis in item.position_axes if axis not in timed]
        self._labels = [x for x in step.cell_labels if x not in self.columns]
        widths = max(-step.zone.max_difference(start, end), 0), step.zone.max_difference(end, start)
        self._first = int(widths[0]) if self._order == (1,) else 0
        self._last = widths[1] if self._order == (1,) else math.inf if self._order else 0

    def times(self, longest: int) -> range:
        """Those in which the step may have a cell."""
        return range(self._first, int(min(self._last, longest)) + 1)

    def shape(self, longest: Any, sizes: LabelSizes) -> list[Any]:
        return [longest + 1] * len(self._positions) + [
            sizes.count(self.step.labels[x].kind) for x in self._labels
        ]

    def of(self, cell: LoopPoint, n: Any, longest: Any) -> tuple[Any, ...]:
        """The first three subscripts."""
        item, values = self.step.conclusion.symbol, cell.values
        entry = self.step.conclusion.at({**dict.fromkeys(self.columns, 0), **values})
        time = sum(time_by_sequence(self._order, item, entry, [n])) - self._first if self._order else 0
        indices = [index.at(values) for index in self._positions] + [values[x] for x in self._labels]
        return time, cell.sentence, ravel_index(indices, self.shape(longest, cell.sizes))


class Product:
    """A thread that reads a sum which underflow may have affected sets `inaccurate`, (B, threads)."""

    def __init__(self, context: GpuContext, number: int, step: Step, product: MatMul) -> None:
        assert isinstance(context.algebra, ExtendedFloat)
        b, dtype, rows = context.b, context.algebra.dtype, Rows(context.schedule.program, step, product)
        self._context, self._algebra, self._range = context, context.algebra, PlainRange(dtype)
        self._rows, self._vector = rows, product.vector
        self._x, self._d, self._y = (
            b.array(f"{name}{number}", dtype, 3 + len(labels), contiguous=True)
            for name, labels in (("x", rows.summed), ("d", rows.summed), ("y", rows.columns))
        )
        self._scales = b.array(f"scales{number}", dtype, rank=3)
        self._peaks = b.array(f"peaks{number}", dtype, 1 + len(rows.columns))
        self._inaccurate = b.array("inaccurate", I32, rank=2, contiguous=True)

    def write_vector(self, source: Source, share: Share) -> None:
        context, b = self._context, self._context.b
        scale = Variables(b, "scale", [b.constant(-math.inf, self._algebra.dtype)])
        with context.threads.terms(source, share) as point:
            scale.values = [maximum(context.product([self._vector], point)[0], *scale.values)]
        context.threads.combine(scale, share.lanes, lambda own, other: (maximum(*own, *other),))
        with context.threads.terms(source, share) as point:
            plain = self._range.plain(context.product([self._vector], point), *scale.values)
            self._x[self._at(point, self._rows.summed)] = plain
        with b.if_(share.stores), context.loops.at_entry(source.step, source.atom, share.indices) as cell:
            (self._scales[self._at(cell)],) = scale.values

    def result(self, cell: LoopPoint) -> Element:
        b, y = self._context.b, self._y[self._at(cell, self._rows.columns)]
        with b.if_(~self._range.is_accurate(y), unlikely=True):
            self._inaccurate[cell.sentence, b.thread] = 1
        return self._algebra.times(self._scale(cell), self._range.as_element(y))

    def write_ratio(self, cell: LoopPoint, ratio: Element) -> None:
        plain = self._range.plain_ratio(self._algebra.times(ratio, self._scale(cell)))
        self._y[self._at(cell, self._rows.columns)] = plain

    def share(self, point: LoopPoint) -> Adjoint:
        """What one cell adds to the adjoint of an entry of the vector."""
        at = self._at(point, self._rows.summed)
        return (self._x[at] * self._d[at] * self._range.unscale,)

    def _scale(self, cell: LoopPoint) -> Element:
        """What a plain float in y stands for."""
        peak = self._peaks[cell.sentence, *(cell.values[x] for x in self._rows.columns)]
        exponent, mantissa = self._algebra.lift((peak,))
        return exponent + (self._scales[self._at(cell)] - 2 * self._range.headroom), mantissa

    def _at(self, point: LoopPoint, labels: Sequence[str] = ()) -> tuple[Any, ...]:
        row = self._rows.of(point, self._context.loops.lengths[0], self._context.longest[0])
        return *row, *(point.values[x] for x in labels)
