"""The mean surprise, from marginals: E[-log q(y)] = log Z(q) - Σ p(part) × q's score of it.

It is a small difference of two large sums, so the problems should be in float64. It takes five
dense copies of the scores, which the caller must hold.
"""

from __future__ import annotations

import math

from torch import Tensor

from semiparse.backends.problem import ByPart, Problem, Solver


def expected_nll(log_partition_p: Tensor, marginals: ByPart, log_partition_q: Tensor, q: Problem) -> Tensor:
    """It leaves out the entries that q forbids. No NaN is multiplied, lest it reach another's gradient."""
    value = log_partition_q + log_partition_p.where(~(log_partition_p < math.inf), 0)
    for name, scores in q.scores.items():
        counted = (marginals[name] > 0) & scores.isfinite()
        value = value - (marginals[name].where(counted, 0) * scores.where(counted, 0)).flatten(1).sum(dim=1)
    return value.masked_fill(log_partition_p == -math.inf, 0)


def entropy_from_marginals(solver: Solver, problem: Problem) -> tuple[Tensor, Tensor]:
    """After log Z."""
    problem = problem.with_costs_added()
    log_partition, marginals = solver.marginals(problem.reserve(5 * problem.dense_bytes))
    return log_partition, expected_nll(log_partition, marginals, log_partition, problem)
