"""The log semiring, which sums over trees."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.semirings.base import Semiring


class LogSemiring(Semiring):
    """(logsumexp, +, -inf, 0) over scores divided by a temperature T.

    The value is T log Σ exp(s(y) / T): log Z at T = 1, and the best score as T nears 0.
    Its gradient is the marginals of the tempered distribution.
    """

    zero = -math.inf
    one = 0.0

    def __init__(self, temperature: float | Tensor = 1.0) -> None:
        if not 0 < temperature < math.inf:
            raise ValueError(f"the temperature must be positive and finite, not {temperature}")
        self.temperature = temperature

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return _scaled(scores, 1 / self.temperature)

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        return logsumexp(values)

    def lower(self, values: Tensor) -> Tensor:
        return _scaled(values, self.temperature)


def _scaled(values: Tensor, factor: float | Tensor) -> Tensor:
    if isinstance(factor, Tensor):  # Its gradient must not meet -inf.
        return (values.nan_to_num(0, 0, 0) * factor).where(values.isfinite(), values)
    return values if factor == 1 else values * factor


def logsumexp(values: Tensor) -> Tensor:
    """Over the first axis. Unlike torch's, its derivatives are 0 and not NaN where every value is -inf."""
    peak = values.detach().amax(dim=0)
    empty = peak == -math.inf
    total = (values - peak.masked_fill(empty, 0)).exp_().sum(dim=0)
    return torch.log(total + empty) + peak
