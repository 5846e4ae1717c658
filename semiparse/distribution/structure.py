"""The queries that every structure answers."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from semiparse.backends.autograd import gradient
from semiparse.backends.entries import Entries, rows_of, unravel_index
from semiparse.backends.precision import Solution, WordPart
from semiparse.deduction import Rule
from semiparse.deduction.reading import Rules, parts_of, require_rules, require_same_rules, rules_of
from semiparse.distribution import information, inputs, losses, relaxation
from semiparse.distribution.alignment import aligned
from semiparse.distribution.attributes import PartNames, lazy, must_defer, query
from semiparse.distribution.codecs.codec import Codec
from semiparse.distribution.codecs.indicators import Indicators
from semiparse.distribution.holder import Holder
from semiparse.distribution.state import State
from semiparse.distribution.torch_distribution import TreeDistribution
from semiparse.scores import Scores
from semiparse.semirings import Semiring
from semiparse.semirings.adapter import as_semiring
from semiparse.semirings.costs import Charge, Cost
from semiparse.utils.arrays import minus_ones
from semiparse.utils.random import draw_seeds
from semiparse.utils.tensors import expand_batch, widest_float


class Structure(Holder):
    """A distribution over the trees that some rules derive, with p(y) ∝ exp(the sum of y's part scores).

    Subclass it and add rules. A tree is `Scores` that count the uses of each entry, all 0 for "no tree".

    Args:
        scores: A tensor (B, ...) for each part. One with no position may leave out B, and is then shared.
            A structure that needs only one part also takes a bare tensor.
        lengths: The number of words in each sentence; by default all that the scores have.
        multiroot: Whether the root may have several dependents.
        backend: "auto" takes the compiled kernels where they apply and PyTorch elsewhere.
            "compiled" refuses what the CPU's kernels cannot do, and "torch" never uses them.
        max_bytes: A query that would take more memory, its results included, raises `MemoryError`.
    """

    part_names = PartNames()
    """The names of the parts that the class scores."""

    _codec_type: ClassVar[Any] = Indicators
    _state_type: ClassVar[type[State]] = State
    _exhaustive: ClassVar[bool] = False
    _word_parts: ClassVar[tuple[WordPart, ...]] = ()  # The first that the rules read tells a tree's words.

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
        self._hold(scores, lengths, bool(multiroot), inputs.checked_backend(backend), max_bytes)

    @classmethod
    def rules(cls, multiroot: bool = False) -> dict[str, Rule]:
        """The rules in force, by name."""
        require_rules(cls)
        require_same_rules(cls)
        return Rules(rules_of(cls, multiroot))

    @property
    @query("lengths")
    def lengths(self) -> Tensor:
        """(B) the number of words in each sentence."""
        return self._codec.tensor(self._state.batch.lengths.copy())

    @property
    @query("scores")
    def scores(self) -> Scores:
        """The scores in force, after any `condition` or `loss_augmented`."""
        return self._public(
            self._state.as_given(self._state.problem(parsing=False).with_costs_added().scores)
        )

    def _repr_svg_(self) -> str:
        from semiparse.drawing.overview import draw_overview  # The one import that points up the layers.

        return draw_overview(self).svg

    # The best trees

    @property
    @query("number")
    @lazy
    def max(self) -> Tensor:
        """(B) the best score. Its gradient is `parts(argmax)`."""
        return self._best_scores(1)[0]

    @property
    @query("trees")
    def argmax(self) -> Any:
        """The best tree of each sentence."""
        return self._codec.write(self._argmax_entries(), (self._state.batch_size,))

    @query("number")
    def kmax(self, k: int) -> Tensor:
        """(k, B) the k best scores in descending order, -inf past the last tree."""
        return self._best_scores(inputs.checked_k(k))

    @query("trees")
    def topk(self, k: int) -> Any:
        """The k best trees on a leading axis, distinct and best first, then "no tree"."""
        return self._codec.write(self._best_entries(inputs.checked_k(k)), (k, self._state.batch_size))

    # The distribution

    @property
    @query("number")
    @lazy
    def log_partition(self) -> Tensor:
        """(B) log Z. Its gradient is `marginals`."""
        return self._state.with_constant(self._summed().unshifted(self._state.batch.dtype))

    @property
    def partition(self) -> Tensor:
        """`log_partition`, by torch-struct's name."""
        return self.log_partition

    @property
    @query("marginals")
    @lazy
    def marginals(self) -> Scores:
        """How often a tree contains each entry of each part, on average, with a row for each sentence."""
        state = self._state
        marginals = state.policy().marginals(state.problem()).results
        return Scores({name: state.result(marginals[name]) for name in self.part_names})

    @property
    @query("count")
    @lazy
    def count(self) -> Tensor:
        """(B) float64, the number of trees with a finite score. It is exact up to 2⁵³.

        If the scores' device has no float64, it is on the CPU.
        """
        count = self._state.policy().solver.count(self._state.problem().on_float64_device())
        return count if count.isfinite().all() else count.where(count.isfinite(), self.log_count.exp())

    @property
    @query("count")
    @lazy
    def log_count(self) -> Tensor:
        """(B) float64, the logarithm of `count`, which does not overflow."""
        problem = self._state.problem().on_float64_device()
        problem = problem.reserve(3 * problem.nbytes)
        uniform = {name: part.isfinite().double().log_() for name, part in problem.scores.items()}
        return self._state.policy().log_partition(problem.with_scores(uniform)).unshifted(torch.float64)

    @property
    @query("number")
    @lazy
    def entropy(self) -> Tensor:
        """(B) the entropy, in nats."""
        return information.entropy(self._state)

    @query("number")
    def cross_entropy(self, q: Structure) -> Tensor:
        """(B) the expectation of -log q(y). It is inf if `q` forbids a tree that this allows.

        `q` may be of another class over the same trees, if one's parts are among the other's.
        """
        return information.cross_entropy(*self._aligned(q))

    @query("number")
    def kl(self, q: Structure) -> Tensor:
        """(B) the Kullback-Leibler divergence KL(self ‖ q), for any `q` that `cross_entropy` takes."""
        return information.cross_entropy(*self._aligned(q), relative=True)

    @property
    @query("trees")
    def mbr(self) -> Any:
        """The allowed tree with the most expected correct entries, in the parts that have a position."""
        return self._codec.write(self._mbr_entries(), (self._state.batch_size,))

    def sample(self, shape: Sequence[int] | int = (), generator: torch.Generator | None = None) -> Any:
        """Exact, independent samples, with `shape` as leading axes."""
        return self._drawn(inputs.sample_axes(shape), draw_seeds(self.lengths.shape[0], generator))

    def rsample(
        self,
        shape: Sequence[int] | int = (),
        method: relaxation.Method = "straight-through",
        temperature: float | Tensor = 1.0,
        generator: torch.Generator | None = None,
    ) -> Scores:
        """Samples with a gradient, as indicators of their parts, with `shape` as leading axes.

        Args:
            shape: Of the samples.
            method: "straight-through" is an exact sample, with the gradient of the marginals.
                "perturb-and-map" is the best tree under Gumbel noise on every entry, with the gradient
                of the noisy marginals. "relaxed" is those noisy marginals themselves.
            temperature: It divides the scores, with any noise, for those marginals. It changes no tree.
            generator: The source of randomness.
        """
        seeds = draw_seeds(self.lengths.shape[0], generator)
        return self._relaxed(inputs.sample_axes(shape), method, temperature, seeds)

    def as_distribution(self) -> Distribution:
        """The same trees as a `torch.distributions.Distribution`, for which `kl_divergence` is registered.

        Once Pyro has been imported, it is one of Pyro's distributions too.
        """
        if "pyro" not in sys.modules:
            return TreeDistribution(self)
        from semiparse.distribution.for_pyro import PyroTreeDistribution

        return PyroTreeDistribution(self)

    # Given trees

    @query("number")
    def score(self, heads: Any) -> Tensor:
        """(..., B) the score of each tree, and -inf for anything that is no tree of the structure."""
        state, codec = self._state, self._codec
        given, problem = codec.read(heads), state.problem(parsing=False)
        return state.with_constant(losses.score(codec, given, problem, widest_float(state.batch.device)))

    @query("number")
    def log_prob(self, heads: Any) -> Tensor:
        """(..., B) the log-probability of each tree, and -inf for what is no tree of the structure."""
        codec = self._codec
        given, (problem, log_partition, *_) = codec.read(heads), self._summed(gradients=1)
        score = losses.score(codec, given, problem, widest_float(problem.like.device))
        return self._at_most_zero(score - log_partition, score)

    @query("indicators")
    def parts(self, heads: Any) -> Scores:
        """How often each tree contains each entry: 0 or 1, unless the rules can read an entry twice."""
        given = self._codec.read_valid(heads, samples=True, blanks=True)
        return Indicators(self._state, type(self), self._exhaustive).write(given.entries, given.shape)

    def entries(self, heads: Any) -> dict[str, Tensor]:
        """The rows of each `parts(heads)[name].nonzero()`, in any order, without the dense tensors.

        An entry that a tree contains several times has as many rows.
        """
        if must_defer(self):
            return {name: rows_of(counts) for name, counts in self.parts(heads).items()}
        given, rows = self._codec.read_valid(heads, samples=True, blanks=True), {}
        for name in self.part_names:
            tree, slot = np.nonzero(given.entries[name] >= 0)
            within = unravel_index(given.entries[name][tree, slot], self._state.shape(name))
            rows[name] = self._codec.tensor(np.stack([*unravel_index(tree, given.shape), *within], axis=1))
        return rows

    # Costs

    @query("structure")
    def loss_augmented(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Self:
        """The structure with scores s(y) + Δ(y, gold), where Δ counts mismatched parts of every kind.

        Args:
            gold: One tree for each sentence.
            cost: What a mismatch weighs: a number, a tensor shaped like the part, or a mapping from
                part name to either, in which the default is 1.
            charge: Which mismatches count. "spurious" are the parts of y that gold lacks, "missed"
                those of gold that y lacks, and "both" is their sum.
        """
        codec = self._codec
        hamming = losses.hamming(codec, codec.read_valid(gold, samples=False, blanks=True), cost, charge)
        return self._changed(costs=(*self._state.costs, hamming))

    @query("number")
    def margin_loss(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the max-margin loss: max(0, max over y of s(y) + Δ(y, gold) - s(gold))."""
        codec = self._codec
        return losses.margin_loss(codec, codec.read_valid(gold, samples=False, blanks=False), cost, charge)

    @query("number")
    def expected_cost(self, gold: Any, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the expectation of Δ(y, gold)."""
        codec = self._codec
        return losses.expected_cost(codec, codec.read_valid(gold, samples=False, blanks=True), cost, charge)

    # Any semiring

    @query("value")
    def evaluate(self, semiring: Semiring | type) -> Tensor:
        """(B, ...) the value of the goal. A semiring's class will do, and so will one of torch-struct's."""
        state, instance = self._state, as_semiring(semiring)
        return state.policy_in(instance).evaluate(state.problem_in(instance), instance)

    @query("gradient")
    def gradient(self, semiring: Semiring | type) -> Scores:
        """The gradient of `evaluate(semiring).sum()` with respect to the scores."""
        instance, parts = as_semiring(semiring), self._state.program.parts
        value_of = partial(self._state.policy_in(instance).evaluate, semiring=instance)
        problem = self._state.problem_in(instance)
        rows = {
            name: expand_batch(len(problem.lengths), part) if parts[name].position_axes else part
            for name, part in problem.scores.items()
        }
        return self._public(self._state.as_given(gradient(problem._replace(scores=rows), value_of)[1]))

    @query("chart")
    def chart(self, semiring: Semiring | type) -> dict[str, Tensor]:
        """Each item by name, (B, ...), indexed as in the rules, and the semiring's zero if unused."""
        state, instance = self._state, as_semiring(semiring)
        return state.policy_in(instance).chart(state.problem_in(instance), instance)

    @property
    def _codec(self) -> Codec:
        state = self._state  # First: a rule that asks a query fails here, before the rules are read again.
        return self._codec_type(state, type(self), self._exhaustive)

    @query("trees")
    def _no_trees(self) -> Any:
        batch_size = self._state.batch_size
        return self._codec.write(dict.fromkeys(self.part_names, minus_ones(batch_size, 1)), (batch_size,))

    @query("trees")
    def _drawn(self, axes: tuple[int, ...], seeds: Tensor) -> Any:
        state, count = self._state, math.prod(axes)
        entries = state.policy().sample(self._codec.problem_for(count or 1), count or 1, seeds).results
        wanted = {name: flat[: count * state.batch_size] for name, flat in entries.items()}
        return self._codec.write(wanted, (*axes, state.batch_size))

    @query("marginals")
    def _relaxed(
        self, axes: tuple[int, ...], method: relaxation.Method, temperature: float | Tensor, seeds: Tensor
    ) -> Scores:
        count = math.prod(axes)
        drawn = relaxation.samples(self._state, self.part_names, count or 1, method, temperature, seeds)
        return Scores({name: part[:count].reshape(*axes, *part.shape[1:]) for name, part in drawn.items()})

    def _public(self, by_part: Mapping[str, Tensor]) -> Scores:
        """Without the parts that a query added for its own use."""
        return Scores({name: by_part[name] for name in self.part_names})

    def _best_scores(self, k: int) -> Tensor:
        state, problem = self._state, self._state.problem()
        if problem.needs_gradient:
            problem = problem.reserve(problem.nbytes)
        return state.with_constant(
            state.policy(sums=k > 1).best_scores(problem, k).unshifted(state.batch.dtype)
        )

    def _best_entries(self, k: int) -> Entries:
        return self._state.policy(sums=k > 1).best_trees(self._codec.problem_for(k), k).results

    # Trees are kept as entries, and written anew for each caller, who may then edit them.

    @lazy
    def _argmax_entries(self) -> Entries:
        return self._best_entries(1)

    @lazy
    def _mbr_entries(self) -> Entries:
        return self._with_most_expected(
            [name for name, part in parts_of(type(self)).items() if part.position_axes]
        )

    @torch.no_grad()
    def _with_most_expected(self, parts: Sequence[str]) -> Entries:
        policy, problem = self._state.policy(), self._codec.problem_for(1)
        problem, _, marginals, _ = policy.marginals(problem.reserve(3 * problem.dense_bytes))
        gains = {
            name: (marginals[name] if name in parts else torch.zeros_like(part)).where(
                part != -math.inf, -math.inf
            )
            for name, part in problem.scores.items()
        }
        return policy.best_trees(problem.with_scores(gains), 1).results

    def _summed(self, gradients: int = 0) -> Solution:
        """log Z, with room for so many other gradients. It is never kept, as the scores may change."""
        problem = self._state.problem()
        if gradients and problem.needs_gradient:
            problem = problem.reserve(gradients * problem.nbytes)
        return self._state.policy().log_partition(problem)

    def _at_most_zero(self, log_prob: Tensor, log_weight: Tensor) -> Tensor:
        is_impossible = (log_weight == -math.inf).to(log_prob.device)
        return self._state.result(
            (0 - information.at_least_zero(-log_prob)).masked_fill(is_impossible, -math.inf)
        )

    def _aligned(self, q: Structure) -> tuple[State, State]:
        if not isinstance(q, Structure):
            raise ValueError(
                f"q must be a structure, such as one of the same class, not a {type(q).__name__}"
            )
        return aligned(self._state, q._state, type(self), type(q)), q._state
