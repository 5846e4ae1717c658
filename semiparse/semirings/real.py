"""Semirings of ordinary sums and products, and of truth values."""

from __future__ import annotations

import math
from dataclasses import dataclass

from torch import Tensor

from semiparse.ir import F64, DType
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.base import Semiring


class RealSemiring(Semiring):
    """(+, ×, 0, 1) over exp(score). The value is Z itself, which overflows where log Z would not."""

    zero = 0.0
    one = 1.0

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return scores.exp()

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def sum(self, values: Tensor) -> Tensor:
        return values.sum(dim=0)


class CountingSemiring(RealSemiring):
    """(+, ×, 0, 1) in float64, with 1 for each finite score. The value counts trees, exactly up to 2⁵³."""

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return scores.isfinite().double()


@dataclass(frozen=True)
class Counting(Algebra):
    """`CountingSemiring` for the named queries, which then need no tracing."""

    scores: DType

    zero = (CountingSemiring.zero,)
    one = (CountingSemiring.one,)
    dtypes = (F64,)

    @property
    def inputs(self) -> tuple[DType, ...]:
        return (self.scores,)

    def lift(self, inputs: Element) -> Element:
        return ((abs(inputs[0]) < math.inf).to(F64),)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] * b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (total[0] + term[0],)

    def reduce_lanes(self, a: Element) -> Element:
        return (a[0].reduce_sum(),)


class BooleanSemiring(Semiring):
    """(or, and, False, True), with True for each finite score. The value says whether a tree is left."""

    zero = False
    one = True

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return scores.isfinite()

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a & b

    def sum(self, values: Tensor) -> Tensor:
        return values.any(dim=0)
