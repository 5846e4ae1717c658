"""The best tree of each sentence."""

from __future__ import annotations

import math

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.walk import Walk
from semiparse.deduction.program import Program
from semiparse.kernels import BOOL, Builder, DType, Kernel, Value
from semiparse.semirings.algebra import Element
from semiparse.semirings.max_plus import MaxPlus


def best_kernel(program: Program, algebra: MaxPlus, charged: bool) -> Kernel:
    """It writes the score to `scores`, (1, B), and the tree's entries if that is finite."""
    inside = Inside("best", program, algebra, charged)
    b, walk = inside.b, Walk(inside)
    (best,) = algebra.lower(inside.chart.goal)
    b.array("scores", algebra.dtype, rank=2)[0, b.task] = best
    with b.when(abs(best) < math.inf):
        walk.follow(_Best(b, algebra.dtype), tree=0)
    return b.finish()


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
