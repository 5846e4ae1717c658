"""Expectation semirings (Eisner, 2002; Li and Eisner, 2009), normalised so that they cannot overflow."""

from __future__ import annotations

import math
from collections.abc import Mapping

import torch
from torch import Tensor

from semiparse.semirings.base import Semiring
from semiparse.semirings.log import logsumexp


class ExpectationSemiring(Semiring):
    """Pairs (log weight, mean value). The result is the expected sum of `values` over a tree's parts.

    ⊗ adds both components. ⊕ takes the logsumexp of the weights and the weighted mean of the
    values. Zero is (-inf, 0), whatever its second component, and one is (0, 0).

    Args:
        values: A tensor shaped like the scores, for each part that has a value.
    """

    zero = (-math.inf, 0.0)
    one = (0.0, 0.0)

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        self.values = values

    def lift(self, scores: Tensor, part: str) -> Tensor:
        value = self.values[part].to(scores) if part in self.values else torch.zeros_like(scores)
        return torch.stack([scores, value.where(scores > -math.inf, 0)], dim=-1)

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        weight, value = values.unbind(-1)
        # Shares are taken from the peak. Taken from the rounded total, they would not sum to 1.
        peak = weight.detach().amax(dim=0)
        relative = weight - peak.nan_to_num(neginf=0)
        log_sum = logsumexp(relative)
        log_share = relative - log_sum.nan_to_num(neginf=0)
        mean = (log_share.exp() * self._credit(value, log_share)).sum(dim=0)
        return torch.stack([log_sum + peak, mean], dim=-1)

    def lower(self, values: Tensor) -> Tensor:
        weight, value = values.unbind(-1)
        return value.masked_fill(weight == -math.inf, 0)

    def _credit(self, value: Tensor, log_share: Tensor) -> Tensor:
        return value


class EntropySemiring(ExpectationSemiring):
    """Pairs (log weight, entropy). The result is the entropy of the distribution over trees.

    ⊗ adds both components. ⊕ takes the logsumexp of the weights and, by the chain rule, adds the
    entropy of the choice to the weighted mean entropy. Zero is (-inf, 0) and one is (0, 0).
    """

    def __init__(self) -> None:
        super().__init__({})

    def _credit(self, value: Tensor, log_share: Tensor) -> Tensor:
        return value - log_share.nan_to_num(neginf=0)
