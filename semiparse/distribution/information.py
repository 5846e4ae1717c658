"""Entropy and its relatives."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem, Solver
from semiparse.backends.surprise import expected_nll
from semiparse.distribution.state import State


def entropy(state: State) -> Tensor:
    return state.result(at_least_zero(state.policy().entropy(state.problem())))


def cross_entropy(own: State, other: State, relative: bool = False) -> Tensor:
    """H(p, q) or, if `relative`, H(p, q) - H(p). The rules of p read all the parts of q."""
    dtype = torch.promote_types(own.batch.dtype, other.batch.dtype)
    p, q = own.problem().in_float64(), other.problem().in_float64()
    p = p.reserve((5 + 3 * relative) * p.dense_bytes + q.reserved + q.needs_gradient * q.dense_bytes)
    p, log_partition, marginals, _ = own.policy().marginals(p)
    q, log_partition_q, *_ = other.policy().log_partition(q)
    p, q = p.with_costs_added(), q.with_costs_added()
    value = expected_nll(log_partition, marginals, log_partition_q, q)
    if relative:
        value = value - expected_nll(log_partition, marginals, log_partition, p)
    impossible = (log_partition_q == -math.inf) | _forbids_a_tree(own.solver, q, p, marginals)
    value = value.masked_fill(impossible & (log_partition > -math.inf), math.inf)
    return at_least_zero(value).to(dtype).to(own.batch.device)


def _forbids_a_tree(solver: Solver, q: Problem, p: Problem, marginals: ByPart) -> Tensor:
    """(B) whether q forbids an entry of some tree of p's."""
    forbidden = {name: part == -math.inf for name, part in q.scores.items()}
    if solver.keeps_small_marginals:
        used = [((marginals[name] != 0) & each).flatten(1).any(dim=1) for name, each in forbidden.items()]
        return torch.stack(used).any(dim=0)
    hits = {
        name: (torch.zeros_like(part) + forbidden.get(name, 0)).where(part != -math.inf, -math.inf)
        for name, part in p.scores.items()
    }
    return solver.best_scores(p.with_scores(hits), 1)[0] > 0


def at_least_zero(value: Tensor) -> Tensor:
    """For what only rounding can make negative. So the gradient stays."""
    return value.where(~(value < 0), value - value.detach())
