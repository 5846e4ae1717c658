"""Max-plus semirings, which find the best tree."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from semiparse.ir import DType, maximum
from semiparse.semirings.algebra import Algebra, Element, max_accurate_score
from semiparse.semirings.base import Semiring
from semiparse.semirings.costs import Cost, charged, cost_by_part, like


class MaxSemiring(Semiring):
    """(max, +, -inf, 0). The value is the best score, and its gradient marks the parts of one best tree."""

    zero = -math.inf
    one = 0.0

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        # `amax` is the faster, but its gradient would share a tie among trees.
        return values.max(dim=0).values if values.requires_grad else values.amax(dim=0)


@dataclass(frozen=True)
class MaxPlus(Algebra):
    """`MaxSemiring` for the named queries, which then need no tracing."""

    dtype: DType

    zero = (MaxSemiring.zero,)
    one = (MaxSemiring.one,)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,)

    def lift(self, inputs: Element) -> Element:
        # A maximum of one instruction would lose NaN, so it travels as +inf. So does a score
        # high enough to cancel a mask, which would hide the rounding that both have caused.
        return (inputs[0].where(inputs[0] < max_accurate_score(self.dtype), math.inf),)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] + b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (maximum(term[0], total[0]),)

    def reduce_lanes(self, a: Element) -> Element:
        return (a[0].reduce_max(),)

    def lower(self, a: Element) -> Element:
        return (a[0].where(a[0] < math.inf, math.nan),)


class LossAugmentedMaxSemiring(MaxSemiring):
    """(max, +, -inf, 0), with a cost added to each part that the gold tree lacks.

    The value is the maximum over trees y of s(y) + Δ(y, gold).

    Args:
        gold: Indicators of the gold parts, as from `Structure.parts`.
        cost: What each such part costs, as in `Structure.loss_augmented`.
    """

    def __init__(self, gold: Mapping[str, Tensor], cost: Cost = 1.0) -> None:
        self.gold = gold
        self.cost = cost_by_part(cost, {name: part.shape for name, part in gold.items()})

    def lift(self, scores: Tensor, part: str) -> Tensor:
        if part not in self.gold:
            return scores
        gold = self.gold[part]
        if gold.shape != scores.shape:
            raise ValueError(f"gold's {part!r} has shape {tuple(gold.shape)}, not {tuple(scores.shape)}")
        return charged(scores, (gold != 0).to(scores.device), 0, like(scores, self.cost[part]))
