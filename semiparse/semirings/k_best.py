"""The k-best semiring."""

from __future__ import annotations

import math
from functools import lru_cache

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from semiparse.semirings.base import Semiring
from semiparse.utils.arrays import IntArray, arange

LARGEST_K = 2**20  # One product of two such lists takes about 15 million sums.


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
    """(2, pairs) ranks. The pair (a, b) is no better than (a + 1)(b + 1) - 1 others, so few of k² matter."""
    partners = k // (arange(k) + 1)
    starts = np.repeat(partners.cumsum() - partners, partners)
    return np.stack([np.repeat(arange(k), partners), arange(len(starts)) - starts])
