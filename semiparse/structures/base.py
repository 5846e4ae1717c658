"""The queries that every structure answers."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from semiparse.backends import compiled, pytorch
from semiparse.backends.problem import Hamming, Problem
from semiparse.entries import same_trees, total_score
from semiparse.scores import Scores
from semiparse.semirings import Semiring
from semiparse.semirings.adapter import as_semiring
from semiparse.semirings.max_plus import Cost, cost_by_part
from semiparse.structures import information, inputs
from semiparse.structures.core import GivenTrees, StructureCore
from semiparse.structures.lazy import lazy


class Structure(StructureCore):
    """A distribution over the trees that some rules derive, with p(y) ∝ exp(the sum of y's part scores).

    Subclass it and add rules. A tree is `Scores` of 0/1 indicators, all 0 for "no tree".

    Args:
        scores: A tensor (B, N, ...) for each part. A structure with one part also takes a bare tensor.
        lengths: The number of words in each sentence; by default N - 1.
        multiroot: Whether the root may have several dependents.
        backend: "auto" takes the compiled kernels where they apply and PyTorch elsewhere.
            "compiled" refuses what the kernels cannot do, and "torch" never uses them.
        max_bytes: A query whose charts would be larger raises `MemoryError`.
    """

    # The best trees

    @property
    @lazy
    def max(self) -> Tensor:
        """(B) the best score. Its gradient is `parts(argmax)`."""
        return self._engine.best_scores(self._problem(), 1)[0]

    @property
    @lazy
    def argmax(self) -> Any:
        """The best tree of each sentence."""
        return self._write_trees(self._engine.best_trees(self._problem(), 1).entries, (self._batch_size,))

    def kmax(self, k: int) -> Tensor:
        """(k, B) the k best scores in descending order, -inf past the last tree."""
        return self._engine.best_scores(self._problem(), _positive(k))

    def topk(self, k: int) -> Any:
        """The k best trees on a leading axis, distinct and best first, then "no tree"."""
        entries = self._engine.best_trees(self._problem(), _positive(k)).entries
        return self._write_trees(entries, (k, self._batch_size))

    # The distribution

    @property
    @lazy
    def log_partition(self) -> Tensor:
        """(B) log Z. Its gradient is `marginals`."""
        return self._engine.log_partition(self._problem())

    @property
    def partition(self) -> Tensor:
        """`log_partition`, by torch-struct's name."""
        return self.log_partition

    @property
    @lazy
    def marginals(self) -> Scores:
        """The probability that a tree contains each entry of each part."""
        return self._public(self._engine.marginals(self._problem())[1])

    @property
    @lazy
    def count(self) -> Tensor:
        """(B) float64, the number of trees with a finite score. It is exact up to 2⁵³."""
        count = self._engine.count(self._problem())
        return count if count.isfinite().all() else count.where(count.isfinite(), self.log_count.exp())

    @property
    @lazy
    def log_count(self) -> Tensor:
        """(B) float64, the logarithm of `count`, which does not overflow."""
        problem = self._problem()
        uniform = {name: part.isfinite().double().log() for name, part in problem.scores.items()}
        return self._engine.log_partition(problem.with_scores(uniform))

    @property
    @lazy
    def entropy(self) -> Tensor:
        """(B) the entropy, in nats."""
        return information.entropy(self._engine, self._problem())

    def cross_entropy(self, q: Self) -> Tensor:
        """(B) the expectation of -log q(y). It is inf if `q` forbids a tree that this allows."""
        return information.cross_entropy(self._engine, *self._aligned_problems(q))

    def kl(self, q: Self) -> Tensor:
        """(B) the Kullback-Leibler divergence KL(self ‖ q)."""
        return information.cross_entropy(self._engine, *self._aligned_problems(q), relative=True)

    def sample(self, shape: Sequence[int] | int = (), generator: torch.Generator | None = None) -> Any:
        """Exact, independent samples, with `shape` as leading axes."""
        axes = tuple(inputs.integers(shape, "the shape of a sample").ravel().tolist())
        if any(size < 0 for size in axes):
            raise ValueError(f"the shape of a sample cannot be negative: {axes}")
        count = math.prod(axes)
        entries = self._engine.sample(self._problem(), count or 1, generator).entries
        wanted = {name: flat[: count * self._batch_size] for name, flat in entries.items()}
        return self._write_trees(wanted, (*axes, self._batch_size))

    # Given trees

    def score(self, heads: Any) -> Tensor:
        """(..., B) the score of each tree, and -inf for anything that is no tree of the structure."""
        return self._score(self._read_trees(heads), self._problem(parsing=False))

    def log_prob(self, heads: Any) -> Tensor:
        """(..., B) the log-probability of each tree, and -inf for what is no tree of the structure."""
        return self._normalised(self.score(heads))

    def parts(self, heads: Any) -> Scores:
        """0/1 indicators of the entries that each tree contains."""
        given = self._read_valid_trees(heads, samples=True, blanks=True)
        return self._indicators(given.entries, given.shape)

    def entries(self, heads: Any) -> dict[str, Tensor]:
        """The rows of each `parts(heads)[name].nonzero()`, in any order, without the dense tensors."""
        given, rows = self._read_valid_trees(heads, samples=True, blanks=True), {}
        for name in self.part_names:
            tree, slot = np.nonzero(given.entries[name] >= 0)
            within = np.unravel_index(given.entries[name][tree, slot], self._given[name].shape[1:])
            rows[name] = self._tensor(np.stack([*np.unravel_index(tree, given.shape), *within], axis=1))
        return rows

    # Costs

    def loss_augmented(self, gold: Any, cost: Cost = 1.0) -> Self:
        """The structure with scores s(y) + Δ(y, gold).

        Δ counts the parts of y, of every kind, that gold lacks. `cost` weighs them: a number, or
        a mapping from part name to weight, in which the default is 1.
        """
        return self._augmented(self._read_valid_trees(gold, samples=False, blanks=True), cost)

    def margin_loss(self, gold: Any, cost: Cost = 1.0) -> Tensor:
        """(B) the max-margin loss: max(0, max over y of s(y) + Δ(y, gold) - s(gold))."""
        given, problem = self._read_valid_trees(gold, samples=False, blanks=False), self._problem()
        gold_score = self._score(given, problem)
        self._refuse(gold_score.numpy(force=True) == -math.inf, "is gold, but scores -inf")
        rival = self._engine.best_trees(self._augmented(given, cost)._problem(), 1)
        loss = rival.values_with_gradient(problem)[0] - gold_score
        # Two ways of adding up the gold score round differently, and must not leave a loss.
        return loss.masked_fill(self._tensor(same_trees(rival.entries, given.entries)), 0).relu()

    def expected_cost(self, gold: Any, cost: Cost = 1.0) -> Tensor:
        """(B) the expectation of Δ(y, gold)."""
        given = self._read_valid_trees(gold, samples=False, blanks=True)
        in_gold, marginals = (
            self._indicators(given.entries, given.shape),
            self._engine.marginals(self._problem())[1],
        )
        costs = [
            weight * marginals[name].masked_fill(in_gold[name] != 0, 0).flatten(1).sum(dim=1)
            for name, weight in cost_by_part(cost, self.part_names).items()
        ]
        return torch.stack(costs).sum(dim=0)

    # Any semiring

    def evaluate(self, semiring: Semiring | type) -> Tensor:
        """(B, ...) the value of the goal. A semiring's class will do, and so will one of torch-struct's."""
        return self._evaluate(self._problem(), as_semiring(semiring))

    def gradient(self, semiring: Semiring | type) -> Scores:
        """The gradient of `evaluate(semiring).sum()` with respect to the scores."""
        instance = as_semiring(semiring)
        return self._public(
            pytorch.gradient(self._problem(), lambda problem: self._evaluate(problem, instance))[1]
        )

    def chart(self, semiring: Semiring | type) -> dict[str, Tensor]:
        """Each item by name, (B, N, ...), indexed as in the rules, and the semiring's zero if unused."""
        self._require_pytorch("chart")
        return pytorch.chart(self._problem(), as_semiring(semiring))

    def _evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        if self._engine is compiled and compiled.supports(semiring):
            return compiled.evaluate(problem, semiring)
        self._require_pytorch(type(semiring).__name__)
        return pytorch.evaluate(problem, semiring)

    def _require_pytorch(self, what: str) -> None:
        if self.backend == "compiled":
            raise ValueError(f"there is no compiled kernel for {what}: use backend='auto' or 'torch'")

    def _score(self, trees: GivenTrees, problem: Problem) -> Tensor:
        scores = total_score(problem.with_cost_added().scores, trees.entries)
        return (scores if trees.valid.all() else scores.where(self._tensor(trees.valid), -math.inf)).view(
            trees.shape
        )

    def _normalised(self, log_weight: Tensor) -> Tensor:
        # Not the cached log Z, whose graph an earlier backward pass may have freed.
        problem = self._problem()
        log_partition = self._engine.log_partition(problem) if problem.needs_gradient else self.log_partition
        return (log_weight - log_partition).masked_fill(log_weight == -math.inf, -math.inf)

    def _augmented(self, gold: GivenTrees, cost: Cost) -> Self:
        hamming = Hamming(
            {name: gold.entries[name] for name in self.part_names}, cost_by_part(cost, self.part_names)
        )
        earlier = () if self._hamming is None else (self._hamming.add_to,)
        return self._changed(_hamming=hamming, _edits=self._edits + earlier)

    def _aligned_problems(self, q: Self) -> tuple[Problem, Problem]:
        if type(q) is not type(self):
            raise ValueError(f"q must be of the same class, {type(self).__name__}, not {type(q).__name__}")
        for what, own, other in [
            ("root mode", self.multiroot, q.multiroot),
            ("lengths", self._lengths.tolist(), q._lengths.tolist()),
            ("padded size N", self._size, q._size),
        ]:
            if own != other:
                raise ValueError(f"q must have the same {what}, {own}, not {other}")
        return self._problem(), q._problem()


def _positive(k: int) -> int:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return operator.index(k)
