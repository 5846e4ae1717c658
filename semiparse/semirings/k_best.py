"""The k-best semiring."""

from __future__ import annotations

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from semiparse.semirings.base import Semiring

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
        # The pair of ranks (a, b) is no better than (a + 1)(b + 1) - 1 others, so few of the k² matter.
        partners = k // np.arange(1, k + 1, dtype=np.int64)
        self._pairs = np.stack(
            [
                np.repeat(np.arange(k, dtype=np.int64), partners),
                np.arange(partners.sum(), dtype=np.int64) - np.repeat(partners.cumsum() - partners, partners),
            ]
        )

    def lift(self, scores: Tensor, part: str) -> Tensor:
        return torch.nn.functional.pad(scores[..., None], (0, self.k - 1), value=-math.inf)

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        of_a, of_b = torch.as_tensor(self._pairs, device=a.device)
        return (a[..., of_a] + b[..., of_b]).topk(self.k).values

    def sum(self, values: Tensor) -> Tensor:
        return rearrange(values, "term ... rank -> ... (term rank)").topk(self.k).values
