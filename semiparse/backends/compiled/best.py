"""The best tree of each sentence."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.place import MANY_LABELS, LoopPoint
from semiparse.backends.compiled.walk import Walk
from semiparse.deduction.program import Program, Step
from semiparse.ir import BOOL, I64, Builder, DType, Kernel, Value, maximum, where
from semiparse.semirings.algebra import Element
from semiparse.semirings.max_plus import MaxPlus


def best_kernel(program: Program, algebra: MaxPlus, charged: bool, lanes: int | None = None) -> Kernel:
    """It writes the score to `scores`, (1, B), and the tree's entries if that is finite."""
    inside = Inside("best", program, algebra, lanes, charged)
    b, walk = inside.b, _SiftingWalk(inside)
    (best,) = algebra.lower(inside.chart.goal)
    b.array("scores", algebra.dtype, rank=2)[0, b.task] = best
    with b.if_(abs(best) < math.inf):
        walk.follow(_Best(b, algebra.dtype), tree=0)
    return b.finish()


class _SiftingWalk(Walk):
    """Of many labels it offers one: the first that scores as much as the entry, which the lanes find."""

    def _ways(self, step: Step, cell: LoopPoint, outer: Element, total: Element) -> Iterator[LoopPoint]:
        x = next(reversed(step.summed_labels), None)
        if x is None or step.labels[x].size < MANY_LABELS:
            yield from super()._ways(step, cell, outer, total)
            return
        inside, dtype, last = self._inside, total[0].dtype, step.labels[x].size - 1
        for place in inside.loops.terms(step, cell, but=x):
            lead = self._b.variable("lead", 0.0, dtype, vector=True)  # Of that label over the last.
            for term in inside.loops.over_labels(step, [x], replace(place, along=x)):
                (score,), (lanes,) = (
                    inside.algebra.times(inside.product(step.inner, term), outer),
                    term.vectors,
                )
                own = (inside.b.constant(last) - term.values[x]).to(dtype) - lanes.numbers().to(dtype)
                lead.value = maximum(term.masked(where(score >= total[0], own, 0.0), 0.0), lead.value)
            yield place.binding(x, last - lead.value.reduce_max().to(I64))


class _Best:
    """It takes the first way that scores as much as the entry. Max-plus adds them up alike, so one does."""

    def __init__(self, b: Builder, dtype: DType) -> None:
        self._total, self._settled = b.variable("total", 0.0, dtype), b.variable("settled", False, BOOL)

    def arrive(self, total: Element) -> None:
        self._total.value, self._settled.value = total[0], False

    def takes(self, term: Element) -> Value:
        taken = (term[0] >= self._total.value) & ~self._settled.value
        self._settled.value |= taken
        return taken
