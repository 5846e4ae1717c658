"""The log semiring, which sums over trees."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch import Tensor

from semiparse.semirings.base import Semiring
from semiparse.utils.torch_private import is_traced, is_watched

_MANY_VALUES = 2**15  # Enough to repay an autograd function written in Python.


class LogSemiring(Semiring):
    """(logsumexp, +, -inf, 0) over scores divided by a temperature T.

    The value is T log Σ exp(s(y) / T): log Z at T = 1, and the best score as T nears 0.
    Its gradient is the marginals of the tempered distribution.
    """

    zero = -math.inf
    one = 0.0

    def __init__(self, temperature: float | Tensor = 1.0) -> None:
        self.temperature = _checked(temperature)

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return _scaled(scores, 1 / _checked(self.temperature))

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        return logsumexp(values)

    def lower(self, values: Tensor) -> Tensor:
        return _scaled(values, self.temperature)


def _checked(temperature: float | Tensor) -> float | Tensor:
    """A tensor that cannot be read yet is checked when scores are lifted."""
    is_hidden = isinstance(temperature, Tensor) and (is_traced() or is_watched())
    if not is_hidden and not 0 < temperature < math.inf:
        raise ValueError(f"the temperature must be positive and finite, not {temperature}")
    return temperature


def _scaled(values: Tensor, factor: float | Tensor) -> Tensor:
    if isinstance(factor, Tensor):  # Its gradient must not meet -inf.
        return (values.nan_to_num(0, 0, 0) * factor).where(values.isfinite(), values)
    return values if factor == 1 else values * factor


def logsumexp(values: Tensor) -> Tensor:
    """Over the first axis. Unlike torch's, its derivatives are 0 and not NaN where every value is -inf."""
    peak = values.detach().amax(dim=0)
    empty = peak == -math.inf
    exp_ = _SteadyExp.apply if values.is_cpu and values.numel() > _MANY_VALUES else torch.exp_
    total = exp_(values - peak.masked_fill(empty, 0)).sum(dim=0)
    return torch.log(total + empty) + peak


class _SteadyExp(torch.autograd.Function):
    """exp in place, by way of exp2. Torch's exp on the CPU is ten times slower where it underflows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.mark_dirty(values.mul_(1 / math.log(2)).exp2_())
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0] * ctx.saved_tensors[0]
