"""The mean surprise, from marginals: E[-log q(y)] = log Z(q) - Σ p(part) × q's score of it.

It is a small difference of two large sums, so the problems should be in float64.
"""

from __future__ import annotations

import math

from torch import Tensor

from semiparse.backends.problem import ByPart, Problem, Solver


def surprise(log_partition_p: Tensor, marginals: ByPart, log_partition_q: Tensor, q: Problem) -> Tensor:
    """It leaves out the entries that q forbids."""
    value = log_partition_q
    for name, scores in q.scores.items():
        counted = (marginals[name] != 0) & (scores != -math.inf)
        value = value - (marginals[name] * scores.where(counted, 0)).flatten(1).sum(dim=1)
    return value.masked_fill(log_partition_p == -math.inf, 0)


def entropy_from_marginals(solver: Solver, problem: Problem) -> Tensor:
    problem = problem.with_costs_added()
    log_partition, marginals = solver.marginals(problem)
    return surprise(log_partition, marginals, log_partition, problem)
