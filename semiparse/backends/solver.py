"""The interface of a backend, and the logic that all backends share."""

from __future__ import annotations

import heapq
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from torch import Tensor

from semiparse.backends.entries import TreeEntries, total_score
from semiparse.backends.problem import ByPart, Problem
from semiparse.semirings import Semiring
from semiparse.utils.tensors import at_least_zero, flatten_rows, widest_float


class ScoredTrees(NamedTuple):
    """Some trees for each sentence. Where a score is not finite, there is no tree and no entry."""

    scores: Tensor  # (trees, B). It has no gradient, and may be wider than the problem's dtype.
    entries: TreeEntries


class Solver(ABC):
    """The basic queries, from which `Structure` derives all others. Tensor results are differentiable.

    A solver never retries. If it cannot compute a total accurately, it returns one that is not finite, and
    `precision.py` takes over. log Z may be wider than the scores, so that a score can be subtracted from it.
    """

    has_exact_zero_marginals = True  # Whether a marginal is 0 if and only if no tree has the entry.

    @abstractmethod
    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        """The least number of values that parsing holds at once, so that a vast input is refused early."""

    @abstractmethod
    def usable(self, problem: Problem) -> ByPart:
        """For each part, a mask that broadcasts to (B, ...): the positions that some tree can use."""

    @abstractmethod
    def best_trees(self, problem: Problem, k: int) -> ScoredTrees: ...

    @abstractmethod
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> ScoredTrees:
        """The score of every sample is log Z."""

    @abstractmethod
    def count(self, problem: Problem) -> Tensor: ...

    @abstractmethod
    def log_partition(self, problem: Problem) -> Tensor: ...

    @abstractmethod
    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        """log Z, and its gradient for each sentence."""

    def score_trees(self, scores: ByPart, trees: TreeEntries) -> Tensor:
        """(trees) in the widest dtype."""
        return total_score(scores, trees, widest_float(next(iter(scores.values())).device))

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        """(k, B), with each tree's indicators as its gradient."""
        best, trees = self.best_trees(problem, k)
        if problem.needs_gradient:
            linear = self.score_trees(problem.scores, trees).view_as(best)  # Without any Hamming cost.
            best = best + (linear - linear.detach()).nan_to_num(0)
        return best.to(problem.like.dtype)

    def log_probs(
        self, problem: Problem, trees: TreeEntries, shape: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        """log Z, which may have no gradient, and log p of some trees whose leading axes are `shape`."""
        problem = problem.with_costs_added()
        log_partition = self.log_partition(problem.reserve(problem.needs_gradient * problem.nbytes))
        scores = self.score_trees(problem.scores, trees).view(shape)
        return log_partition, as_log_prob(scores - log_partition, scores)

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """log Z, and the entropy."""
        problem = problem.with_costs_added()
        log_partition, marginals = self.marginals(problem.reserve(5 * problem.dense_bytes))
        return log_partition, expected_nll(log_partition, marginals, log_partition, problem)

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        raise NotImplementedError("only a solver of rules takes a semiring")

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        raise NotImplementedError("only a solver of rules takes a semiring")


def as_log_prob(difference: Tensor, log_weight: Tensor) -> Tensor:
    """From log_weight - log Z: at most 0, with its gradient kept, and -inf where the weight is zero."""
    is_impossible = (log_weight == -math.inf).to(difference.device)
    return (0 - at_least_zero(-difference)).masked_fill(is_impossible, -math.inf)


def expected_nll(log_partition_p: Tensor, marginals: ByPart, log_partition_q: Tensor, q: Problem) -> Tensor:
    """E_p[-log q(y)] = log Z_q - Σ marginals_p × scores_q, without the entries that q forbids.

    The two terms nearly cancel, so use float64. The caller must reserve five dense copies of the scores.
    """
    value = log_partition_q + log_partition_p.where(~(log_partition_p < math.inf), 0)
    for name, scores in q.scores.items():
        counted = (marginals[name] > 0) & scores.isfinite()  # A product with NaN would spoil the gradient.
        value = value - flatten_rows(marginals[name].where(counted, 0) * scores.where(counted, 0)).sum(dim=1)
    return value.masked_fill(log_partition_p == -math.inf, 0)


def best_first(roots: Iterable[Any], expand: Callable[[int, list[Any]], Iterable[Any]], k: int) -> None:
    """Lawler's (1972) k-best search in Python, for several sentences at once.

    A subset of trees is a tuple that has a `sentence`, and sorts by the cost of its best tree. For each rank,
    `expand(rank, subsets)` gets the cheapest subset of each sentence. It records their best trees, and
    returns subsets that partition their other trees.
    """
    queues = {root.sentence: [root] for root in roots}
    for rank in range(k):
        if not (cheapest := [heapq.heappop(queue) for queue in queues.values() if queue]):
            return
        for subset in expand(rank, cheapest):
            heapq.heappush(queues[subset.sentence], subset)
        for queue in queues.values():
            if len(queue) > 2 * (k - rank):
                queue[:] = heapq.nsmallest(k - rank, queue)  # A sorted list is a heap.
