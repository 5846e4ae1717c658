"""The built-in semirings, over tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from semiparse.semirings.base import Semiring
from semiparse.semirings.costs import Cost, add_cost, cost_by_part, weight_like
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.torch_private import in_dispatch_mode, is_traced

_MANY_VALUES = 2**15  # Enough to repay an autograd function written in Python.
LARGEST_K = 2**20  # One product of two such lists takes about 15 million sums.


class MaxSemiring(Semiring):
    """(max, +, -inf, 0). The value is the best score, and its gradient marks the parts of one best tree."""

    zero = -math.inf
    one = 0.0

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        # `amax` is the faster, but its gradient would share a tie among trees.
        return values.max(dim=0).values if values.requires_grad else values.amax(dim=0)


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
        return add_cost(scores, (gold != 0).to(scores.device), 0, weight_like(scores, self.cost[part]))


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
    is_unreadable = isinstance(temperature, Tensor) and (is_traced() or in_dispatch_mode())
    if not is_unreadable and not 0 < temperature < math.inf:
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
    exp_ = _FastExp.apply if values.is_cpu and values.numel() > _MANY_VALUES else torch.exp_
    total = exp_(values - peak.masked_fill(empty, 0)).sum(dim=0)
    return torch.log(total + empty) + peak


class _FastExp(torch.autograd.Function):
    """exp in place, by way of exp2. Torch's exp on the CPU is ten times slower where it underflows."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        ctx.mark_dirty(values.mul_(1 / math.log(2)).exp2_())
        ctx.save_for_backward(values)
        return values

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Tensor:
        return gradients[0] * ctx.saved_tensors[0]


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


class KBestSemiring(Semiring):
    """Lists of the k best scores, in descending order on the last axis (Huang and Chiang, 2005).

    ⊕ keeps the best k of both lists, and ⊗ the best k of all sums of pairs. Zero is k times -inf,
    and one is 0 followed by -inf.
    """

    def __init__(self, k: int) -> None:
        if k < 1:
            raise ValueError(f"k must be at least 1, not {k}")
        if k > LARGEST_K:
            raise ValueError(f"k must be at most {LARGEST_K:,}, not {k:,}")
        self.k = k
        self.zero = [-math.inf] * k
        self.one = [0.0, *self.zero[1:]]

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return torch.nn.functional.pad(scores[..., None], (0, self.k - 1), value=-math.inf)

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        of_a, of_b = torch.as_tensor(_pairs(self.k), device=a.device)
        return (a[..., of_a] + b[..., of_b]).topk(self.k).values

    def sum(self, values: Tensor) -> Tensor:
        return rearrange(values, "term ... rank -> ... (term rank)").topk(self.k).values


@lru_cache(maxsize=8)
def _pairs(k: int) -> IntArray:
    """(2, pairs) ranks. The pair (a, b) can be among the k best only if (a + 1)(b + 1) ≤ k."""
    partners = k // (arange(k) + 1)
    starts = np.repeat(partners.cumsum() - partners, partners)
    return np.stack([np.repeat(arange(k), partners), arange(len(starts)) - starts])


class ExpectationSemiring(Semiring):
    """Pairs (log weight, mean value). The result is the expected sum of `values` over a tree's parts.

    This is the semiring of Eisner (2002) and Li and Eisner (2009), normalised so that it cannot overflow.

    ⊗ adds both components. ⊕ takes the logsumexp of the weights and the weighted mean of the
    values. Zero is (-inf, 0), whatever its second component, and one is (0, 0).

    Args:
        values: For each part that has a value, a tensor that broadcasts to its scores (B, ...). With one
            more axis than those, (B, ..., D), each value is a vector, and the result is (B, D).
    """

    zero: Sequence[float] = (-math.inf, 0.0)
    one: Sequence[float] = (0.0, 0.0)
    is_vector = False

    def __init__(self, values: Mapping[str, Tensor]) -> None:
        self.values = values

    def for_ranks(self, ranks: Mapping[str, int]) -> Semiring:
        shapes = {name: value.shape for name, value in self.values.items() if name in ranks}
        sizes = {shape[-1] if len(shape) > ranks[name] else None for name, shape in shapes.items()}
        if len(sizes) > 1:
            raise ValueError(f"the values must all be numbers, or all be vectors of one size, not {shapes}")
        if (size := next(iter(sizes), None)) is None:
            return self
        sized = copy(self)
        sized.zero, sized.one, sized.is_vector = (-math.inf, *[0.0] * size), (0.0,) * (size + 1), True
        return sized

    def lift(self, scores: Tensor, part: str) -> Tensor:
        scores = scores[..., None]
        value = (
            self.as_vectors(part).to(scores) if part in self.values else scores.new_zeros(len(self.one) - 1)
        )
        return torch.cat([scores, value.where(scores > -math.inf, 0)], dim=-1)

    def as_vectors(self, part: str) -> Tensor:
        return self.values[part] if self.is_vector else self.values[part][..., None]

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def sum(self, values: Tensor) -> Tensor:
        weight, value = values[..., :1], values[..., 1:]
        # Normalise relative to the maximum. Relative to the rounded total, the shares would not sum to 1.
        peak = weight.detach().amax(dim=0)
        relative = weight - peak.nan_to_num(neginf=0)
        log_sum = logsumexp(relative)
        log_share = relative - log_sum.nan_to_num(neginf=0)
        mean = (log_share.exp() * self._term_value(value, log_share)).sum(dim=0)
        return torch.cat([log_sum + peak, mean], dim=-1)

    def lower(self, values: Tensor) -> Tensor:
        mean = values[..., 1:].masked_fill(values[..., :1] == -math.inf, 0)
        return mean if self.is_vector else mean[..., 0]

    def _term_value(self, value: Tensor, log_share: Tensor) -> Tensor:
        return value


class EntropySemiring(ExpectationSemiring):
    """Pairs (log weight, entropy). The result is the entropy of the distribution over trees.

    ⊗ adds both components. ⊕ takes the logsumexp of the weights and, by the chain rule, adds the
    entropy of the choice to the weighted mean entropy. Zero is (-inf, 0) and one is (0, 0).
    """

    def __init__(self) -> None:
        super().__init__({})

    def _term_value(self, value: Tensor, log_share: Tensor) -> Tensor:
        return value - log_share.nan_to_num(neginf=0)
