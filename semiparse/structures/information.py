"""Entropy and its relatives, from marginals: E[-log q(y)] = log Z(q) - Σ p(part) × q's score of it."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.problem import Backend, Problem


def entropy(backend: Backend, p: Problem) -> Tensor:
    precise = _in_float64(p)
    log_partition, marginals = backend.marginals(precise)
    return _surprise(log_partition, marginals, log_partition, precise).to(p.like.dtype)


def cross_entropy(backend: Backend, p: Problem, q: Problem, relative: bool = False) -> Tensor:
    """H(p, q) or, if `relative`, H(p, q) - H(p)."""
    dtype = torch.promote_types(p.like.dtype, q.like.dtype)
    p, q = _in_float64(p), _in_float64(q)
    log_partition, marginals = backend.marginals(p)
    value = _surprise(log_partition, marginals, backend.log_partition(q), q)
    if relative:
        value = (value - _surprise(log_partition, marginals, log_partition, p)).where(
            value != math.inf, math.inf
        )
    return value.to(dtype)


def _in_float64(problem: Problem) -> Problem:
    # The result is a small difference of two large sums.
    return problem.with_scores(
        {name: part.double() for name, part in problem.with_cost_added().scores.items()}
    )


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
