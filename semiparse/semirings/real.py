"""Semirings of ordinary sums and products, and of truth values."""

from __future__ import annotations

from torch import Tensor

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
