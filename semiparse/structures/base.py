"""The queries that every structure answers."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.gradients import gradient
from semiparse.backends.problem import Hamming, Problem
from semiparse.deduction import Rule
from semiparse.deduction.reading import Rules, parts_of, require_rules, rules_of
from semiparse.deduction.schedule import scheduled
from semiparse.entries import indices_of, same_trees, total_score
from semiparse.scores import Scores
from semiparse.semirings import Semiring
from semiparse.semirings.adapter import as_semiring
from semiparse.semirings.costs import Charge, Cost, cost_by_part, rates_of
from semiparse.structures import information, inputs
from semiparse.structures.attributes import OfTheClass, lazy
from semiparse.structures.codec import Codec, GivenTrees
from semiparse.structures.indicators import Indicators
from semiparse.structures.state import CPU, State
from semiparse.tensors import for_each

_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "multiroot": bool,
    "backend": inputs.checked_backend,
    "max_bytes": lambda limit: limit,
}


class Structure:
    """A distribution over the trees that some rules derive, with p(y) ∝ exp(the sum of y's part scores).

    Subclass it and add rules. A tree is `Scores` that count the uses of each entry, all 0 for "no tree".

    Args:
        scores: A tensor (B, ...) for each part. One with no position may leave out B, and is then shared.
            A structure that needs only one part also takes a bare tensor.
        lengths: The number of words in each sentence; by default all that the scores have.
        multiroot: Whether the root may have several dependents.
        backend: "auto" takes the compiled kernels where they apply and PyTorch elsewhere.
            "compiled" refuses what the kernels cannot do, and "torch" never uses them.
        max_bytes: A query whose charts would be larger raises `MemoryError`.
    """

    part_names = OfTheClass(lambda owner: tuple(parts_of(owner)))
    """The names of the parts that the class scores."""

    multiroot: bool
    backend: str
    max_bytes: int
    _state: State
    _state_type: ClassVar[type[State]] = State
    _exhaustive: ClassVar[bool] = False

    def __init_subclass__(cls, exhaustive: bool = False) -> None:
        super().__init_subclass__()
        cls._exhaustive = exhaustive  # Not inherited: a subclass may well rule trees out.

    def __init__(
        self,
        scores: Mapping[str, Tensor] | Tensor,
        lengths: Tensor | Sequence[int] | None = None,
        multiroot: bool = False,
        backend: Literal["auto", "compiled", "torch"] = "auto",
        *,
        max_bytes: int = 8 * 2**30,
    ) -> None:
        inputs.checked_backend(backend)
        owner, multiroot = type(self), bool(multiroot)
        scheduled(owner, multiroot)  # Faults in the rules come before those in the scores.
        given = inputs.checked_scores(owner, scores)
        batch = inputs.batch_of(owner, given, lengths)
        if backend == "compiled" and batch.device != CPU:
            raise ValueError(f"backend='compiled' runs on the CPU, but the scores are on {batch.device}")
        state = self._state_type(owner, given, batch, multiroot, backend, max_bytes, {})
        vars(self).update(_state=state, multiroot=multiroot, backend=backend, max_bytes=max_bytes)

    def __setattr__(self, name: str, value: Any) -> None:
        """A new setting makes a new state. A subclass may assign one before there is any."""
        if name in _SETTINGS and "_state" in vars(self):
            self._state = self._state.changed(**{name: _SETTINGS[name](value)})
        super().__setattr__(name, value)

    @classmethod
    def rules(cls, multiroot: bool = False) -> dict[str, Rule]:
        """The rules in force, by name."""
        require_rules(cls)
        return Rules(rules_of(cls, multiroot))

    @property
    def lengths(self) -> Tensor:
        """(B) the number of words in each sentence."""
        return self._codec.tensor(self._state.batch.lengths.copy())

    @property
    def scores(self) -> Scores:
        """The scores in force, after any `condition` or `loss_augmented`."""
        return self._public(
            self._state.as_given(self._state.problem(parsing=False).with_costs_added().scores)
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({Scores(self._state.scores)}, multiroot={self.multiroot})"

    # The best trees

    @property
    @lazy
    def max(self) -> Tensor:
        """(B) the best score. Its gradient is `parts(argmax)`."""
        return self._state.with_constant(self._state.solver.best_scores(self._state.problem(), 1)[0])

    @property
    @lazy
    def argmax(self) -> Any:
        """The best tree of each sentence."""
        state = self._state
        return self._codec.write(state.solver.best_trees(state.problem(), 1).entries, (state.batch_size,))

    def kmax(self, k: int) -> Tensor:
        """(k, B) the k best scores in descending order, -inf past the last tree."""
        return self._state.with_constant(self._state.solver.best_scores(self._state.problem(), _positive(k)))

    def topk(self, k: int) -> Any:
        """The k best trees on a leading axis, distinct and best first, then "no tree"."""
        entries = self._state.solver.best_trees(self._state.problem(), _positive(k)).entries
        return self._codec.write(entries, (k, self._state.batch_size))

    # The distribution

    @property
    @lazy
    def log_partition(self) -> Tensor:
        """(B) log Z. Its gradient is `marginals`."""
        return self._state.with_constant(self._precise_log_partition).to(self._state.batch.dtype)

    @property
    def partition(self) -> Tensor:
        """`log_partition`, by torch-struct's name."""
        return self.log_partition

    @property
    @lazy
    def marginals(self) -> Scores:
        """How often a tree contains each entry of each part, on average, with a row for each sentence."""
        return self._public(self._state.solver.marginals(self._state.problem())[1])

    @property
    @lazy
    def count(self) -> Tensor:
        """(B) float64, the number of trees with a finite score. It is exact up to 2⁵³."""
        count = self._state.solver.count(self._state.problem())
        return count if count.isfinite().all() else count.where(count.isfinite(), self.log_count.exp())

    @property
    @lazy
    def log_count(self) -> Tensor:
        """(B) float64, the logarithm of `count`, which does not overflow."""
        problem = self._state.problem()
        uniform = {name: part.isfinite().double().log() for name, part in problem.scores.items()}
        return self._state.solver.log_partition(problem.with_scores(uniform))

    @property
    @lazy
    def entropy(self) -> Tensor:
        """(B) the entropy, in nats."""
        return information.entropy(self._state)

    def cross_entropy(self, q: Self) -> Tensor:
        """(B) the expectation of -log q(y). It is inf if `q` forbids a tree that this allows."""
        return information.cross_entropy(*self._aligned(q))

    def kl(self, q: Self) -> Tensor:
        """(B) the Kullback-Leibler divergence KL(self ‖ q)."""
        return information.cross_entropy(*self._aligned(q), relative=True)

    @property
    @lazy
    def mbr(self) -> Any:
        """The allowed tree with the most expected correct entries, in the parts that have a position."""
        return self._with_most_expected(
            [name for name, part in parts_of(type(self)).items() if part.position_axes]
        )

    def sample(self, shape: Sequence[int] | int = (), generator: torch.Generator | None = None) -> Any:
        """Exact, independent samples, with `shape` as leading axes."""
        axes = tuple(inputs.integers(shape, "the shape of a sample").ravel().tolist())
        if any(size < 0 for size in axes):
            raise ValueError(f"the shape of a sample cannot be negative: {axes}")
        count = math.prod(axes)
        entries = self._state.solver.sample(self._state.problem(), count or 1, generator).entries
        wanted = {name: flat[: count * self._state.batch_size] for name, flat in entries.items()}
        return self._codec.write(wanted, (*axes, self._state.batch_size))

    # Given trees

    def score(self, heads: Any) -> Tensor:
        """(..., B) the score of each tree, and -inf for anything that is no tree of the structure."""
        state = self._state
        return state.with_constant(self._score(self._codec.read(heads), state.problem(parsing=False)))

    def log_prob(self, heads: Any) -> Tensor:
        """(..., B) the log-probability of each tree, and -inf for what is no tree of the structure."""
        given, log_partition = self._codec.read(heads), self._normaliser()
        return self._normalised(
            self._score(given, self._state.problem(parsing=False), log_partition.dtype), log_partition
        )

    def parts(self, heads: Any) -> Scores:
        """How often each tree contains each entry: 0 or 1, unless the rules can read an entry twice."""
        given = self._codec.read_valid(heads, samples=True, blanks=True)
        return Indicators(self._state, type(self), self._exhaustive).write(given.entries, given.shape)

    def entries(self, heads: Any) -> dict[str, Tensor]:
        """The rows of each `parts(heads)[name].nonzero()`, in any order, without the dense tensors.

        An entry that a tree contains several times has as many rows.
        """
        given, rows = self._codec.read_valid(heads, samples=True, blanks=True), {}
        for name in self.part_names:
            tree, slot = np.nonzero(given.entries[name] >= 0)
            within = indices_of(given.entries[name][tree, slot], self._state.shape(name))
            rows[name] = self._codec.tensor(np.stack([*indices_of(tree, given.shape), *within], axis=1))
        return rows

    # Costs

    def loss_augmented(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Self:
        """The structure with scores s(y) + Δ(y, gold), where Δ counts mismatched parts of every kind.

        Args:
            gold: One tree for each sentence.
            cost: What a mismatch weighs: a number, a tensor shaped like the part, or a mapping from
                part name to either, in which the default is 1.
            charge: Which mismatches count. "spurious" are the parts of y that gold lacks, "missed"
                those of gold that y lacks, and "both" is their sum.
        """
        hamming = self._hamming(self._codec.read_valid(gold, samples=False, blanks=True), cost, charge)
        return self._changed(costs=(*self._state.costs, hamming))

    def margin_loss(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the max-margin loss: max(0, max over y of s(y) + Δ(y, gold) - s(gold))."""
        given, problem = self._codec.read_valid(gold, samples=False, blanks=False), self._state.problem()
        hamming = self._hamming(given, cost, charge)
        rival = self._state.solver.best_trees(problem._replace(costs=(*problem.costs, hamming)), 1)
        gold_score = self._score(given, problem, rival.scores.dtype)
        self._codec.refuse(gold_score.numpy(force=True) == -math.inf, "is gold, but scores -inf")
        loss = hamming.with_constant(rival.scores_with_gradient(problem)[0] - gold_score, problem.scores)
        loss = loss if loss.dtype == self._state.batch.dtype else loss.float()
        # Two ways of adding up the gold score round differently, and must not leave a loss.
        return loss.masked_fill(self._codec.tensor(same_trees(rival.entries, given.entries)), 0).relu()

    def expected_cost(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the expectation of Δ(y, gold)."""
        hamming = self._hamming(self._codec.read_valid(gold, samples=False, blanks=True), cost, charge)
        log_partition, marginals = self._state.solver.marginals(self._state.problem())
        costs = hamming.add_to({name: torch.zeros_like(part) for name, part in marginals.items()})
        by_part = [(costs[name] * part).flatten(1).sum(dim=1) for name, part in marginals.items()]
        expected = hamming.with_constant(torch.stack(by_part).sum(dim=0), marginals)
        return expected.masked_fill(log_partition == -math.inf, 0)

    # Any semiring

    def evaluate(self, semiring: Semiring | type) -> Tensor:
        """(B, ...) the value of the goal. A semiring's class will do, and so will one of torch-struct's."""
        instance = as_semiring(semiring)
        return self._state.solver.evaluate(self._state.problem_in(instance), instance)

    def gradient(self, semiring: Semiring | type) -> Scores:
        """The gradient of `evaluate(semiring).sum()` with respect to the scores."""
        instance, parts = as_semiring(semiring), self._state.program.parts
        value_of = partial(self._state.solver.evaluate, semiring=instance)
        problem = self._state.problem_in(instance)
        rows = {
            name: for_each(len(problem.lengths), part) if parts[name].position_axes else part
            for name, part in problem.scores.items()
        }
        return self._public(self._state.as_given(gradient(problem._replace(scores=rows), value_of)[1]))

    def chart(self, semiring: Semiring | type) -> dict[str, Tensor]:
        """Each item by name, (B, ...), indexed as in the rules, and the semiring's zero if unused."""
        instance = as_semiring(semiring)
        return self._state.solver.chart(self._state.problem_in(instance), instance)

    @property
    def _codec(self) -> Codec:
        return Indicators(self._state, type(self), self._exhaustive)

    def _changed(self, **changes: Any) -> Self:
        twin = object.__new__(type(self))  # `copy` would run a subclass's `__new__` and `__getattr__`.
        vars(twin).update(vars(self), _state=self._state.changed(**changes))
        return twin

    def _public(self, by_part: Mapping[str, Tensor]) -> Scores:
        """Without the parts that a query added for its own use."""
        return Scores({name: by_part[name] for name in self.part_names})

    @torch.no_grad()
    def _with_most_expected(self, parts: Sequence[str]) -> Any:
        state, problem = self._state, self._state.problem()
        marginals = state.solver.marginals(problem)[1]
        gains = {
            name: (marginals[name] if name in parts else torch.zeros_like(part)).where(
                part != -math.inf, -math.inf
            )
            for name, part in problem.scores.items()
        }
        return self._codec.write(
            state.solver.best_trees(problem.with_scores(gains), 1).entries, (state.batch_size,)
        )

    def _hamming(self, gold: GivenTrees, cost: Cost, charge: Charge) -> Hamming:
        shapes = {name: (*gold.shape, *self._state.shape(name)) for name in self.part_names}
        entries = {name: gold.entries[name] for name in shapes}
        return Hamming(entries, cost_by_part(cost, shapes), rates_of(charge))

    def _score(self, trees: GivenTrees, problem: Problem, dtype: torch.dtype | None = None) -> Tensor:
        scores = total_score(problem.with_costs_added().scores, trees.entries, dtype)
        if not trees.valid.all():
            scores = scores.where(self._codec.tensor(trees.valid), -math.inf)
        return scores.view(trees.shape)

    @property
    @lazy
    def _precise_log_partition(self) -> Tensor:
        return self._state.solver.log_partition(self._state.problem())

    def _normaliser(self) -> Tensor:
        # Not the cached log Z, if an earlier backward pass may have freed its graph.
        problem = self._state.problem()
        return (
            self._state.solver.log_partition(problem)
            if problem.needs_gradient
            else self._precise_log_partition
        )

    def _normalised(self, log_weight: Tensor, log_partition: Tensor) -> Tensor:
        surprise = information.at_least_zero(log_partition - log_weight)
        return (0 - surprise).masked_fill(log_weight == -math.inf, -math.inf).to(self._state.batch.dtype)

    def _aligned(self, q: Self) -> tuple[State, State]:
        if type(q) is not type(self):
            raise ValueError(f"q must be of the same class, {type(self).__name__}, not {type(q).__name__}")
        for what, own, other in [
            ("root mode", self.multiroot, q.multiroot),
            ("lengths", self._state.batch.lengths.tolist(), q._state.batch.lengths.tolist()),
            ("padded size N", self._state.batch.size, q._state.batch.size),
            ("numbers of labels", dict(self._state.batch.sizes), dict(q._state.batch.sizes)),
        ]:
            if own != other:
                raise ValueError(f"q must have the same {what}, {own}, not {other}")
        return self._state, q._state


def _positive(k: int) -> int:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return operator.index(k)
