"""The mean surprise, from marginals: E[-log q(y)] = log Z(q) - Σ p(part) × q's score of it.

It is a small difference of two large sums, so the problems should be in float64.
"""

from __future__ import annotations

import math

from torch import Tensor

from semiparse.backends.problem import ByPart, Problem


def surprise(log_partition_p: Tensor, marginals: ByPart, log_partition_q: Tensor, q: Problem) -> Tensor:
    value, impossible = log_partition_q, log_partition_q == -math.inf
    for name, scores in q.scores.items():
        used, forbidden = marginals[name] != 0, scores == -math.inf
        value = value - (marginals[name] * scores.where(used & ~forbidden, 0)).flatten(1).sum(dim=1)
        impossible = impossible | (used & forbidden).flatten(1).any(dim=1)
    impossible = impossible & ~log_partition_p.isnan()
    return value.masked_fill(impossible, math.inf).masked_fill(log_partition_p == -math.inf, 0)
