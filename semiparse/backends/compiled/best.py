"""The best tree of each sentence."""

from __future__ import annotations

import math

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.walk import Walk
from semiparse.deduction.schedule import Program
from semiparse.kernels import Builder, DType, Kernel, Value, larger
from semiparse.semirings.algebra import Element
from semiparse.semirings.max_plus import MaxPlus


def best_kernel(program: Program, algebra: MaxPlus, charged: bool) -> Kernel:
    """It writes the score to `scores`, (1, B), and the tree's entries if that is finite."""
    inside = Inside("best", program, algebra, charged)
    b, walk, (best,) = inside.b, Walk(inside), algebra.lower(inside.chart.goal)
    b.array("scores", algebra.dtype, rank=2)[0, b.task] = best
    with b.when(abs(best) < math.inf):
        walk.follow(_Best(b, algebra.dtype), tree=0)
    return b.finish()


class _Best:
    def __init__(self, b: Builder, dtype: DType) -> None:
        self._best = b.variable("best", -math.inf, dtype)

    def arrive(self, total: Element) -> None:
        self._best.value = -math.inf

    def takes(self, term: Element) -> Value:
        best = self._best.value
        self._best.value = larger(term[0], best)
        return term[0] > best
