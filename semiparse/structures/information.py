"""Entropy and its relatives, from marginals: E[-log q(y)] = log Z(q) - Σ p(part) × q's score of it."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.problem import Problem
from semiparse.structures.state import State


def entropy(state: State) -> Tensor:
    p = state.problem().in_float64()  # The result is a small difference of two large sums.
    log_partition, marginals = state.solver.marginals(p)
    return at_least_zero(_surprise(log_partition, marginals, log_partition, p)).to(state.batch.dtype)


def cross_entropy(own: State, other: State, relative: bool = False) -> Tensor:
    """H(p, q) or, if `relative`, H(p, q) - H(p). Both states have the same rules."""
    dtype = torch.promote_types(own.batch.dtype, other.batch.dtype)
    p, q = own.problem().in_float64(), other.problem().in_float64()
    log_partition, marginals = own.solver.marginals(p)
    value = _surprise(log_partition, marginals, own.solver.log_partition(q), q)
    if relative:
        value = (value - _surprise(log_partition, marginals, log_partition, p)).where(
            value != math.inf, math.inf
        )
    return at_least_zero(value).to(dtype)


def at_least_zero(value: Tensor) -> Tensor:
    """For what only rounding can make negative. So the gradient stays."""
    return value.where(~(value < 0), value - value.detach())


def _surprise(
    log_partition_p: Tensor, marginals: dict[str, Tensor], log_partition_q: Tensor, q: Problem
) -> Tensor:
    value, impossible = log_partition_q, log_partition_q == -math.inf
    for name, scores in q.scores.items():
        used, forbidden = marginals[name] != 0, scores == -math.inf
        value = value - (marginals[name] * scores.where(used & ~forbidden, 0)).flatten(1).sum(dim=1)
        impossible = impossible | (used & forbidden).flatten(1).any(dim=1)
    impossible = impossible & ~log_partition_p.isnan()
    return value.masked_fill(impossible, math.inf).masked_fill(log_partition_p == -math.inf, 0)
