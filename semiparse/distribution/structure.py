"""`Structure`: the base class that gives every set of rules its queries."""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution

from semiparse.backends.autograd import gradient
from semiparse.backends.compiled import CompiledSolver
from semiparse.backends.entries import TreeEntries, rows_of
from semiparse.backends.gpu.solver import GpuSolver
from semiparse.backends.precision import Solution
from semiparse.codegen.pipeline import Compilation
from semiparse.deduction import Rule
from semiparse.deduction.language import PerWordPart
from semiparse.deduction.reading import Rules, parts_of, require_rules, require_same_rules, rules_of
from semiparse.distribution import device_trees, information, inputs, losses, relaxation
from semiparse.distribution.base import PartNames, StructureBase, cached, must_defer, never_waits, query
from semiparse.distribution.codecs.base import Codec, GivenTrees
from semiparse.distribution.codecs.indicators import IndicatorsCodec
from semiparse.distribution.sequences import Lengths
from semiparse.distribution.state import State
from semiparse.distribution.torch_distribution import TreeDistribution
from semiparse.distribution.transforms.deferred import has_two_sequences
from semiparse.drawing.overview import draw_overview
from semiparse.scores import Scores
from semiparse.semirings import Semiring
from semiparse.semirings.costs import Charge, Cost
from semiparse.trees import LabelledTrees
from semiparse.utils.arrays import minus_ones, unravel_index
from semiparse.utils.tensors import draw_seeds, expand_batch

MAX_BYTES = 8 * 2**30

Tree = TypeVar("Tree", bound=Tensor | LabelledTrees | Scores)
"""The type of a structure's trees: heads or tags, `LabelledTrees`, or indicators."""

TreeLike = Tensor | np.ndarray | Sequence[Any] | Mapping[str, Tensor]
"""What a query accepts as trees: the same, with arrays or nested lists in place of integer tensors.

Segments and brackets may also be lists of spans.
"""


class Structure(StructureBase, Generic[Tree]):
    """A distribution p(y) = exp(s(y)) / Z over the trees that some rules derive.

    The score s(y) is the sum of the scores of the part entries that y uses. To define a structure, subclass
    this and add rules. Its trees are then indicators: `Scores` that count the uses of each entry, with all 0
    for "no tree". In shapes, B is the batch size, and N the padded length plus one for the root.

    Args:
        scores: A tensor (B, ...) for each part. A part with no position may omit B, and is then shared by
            the batch. A structure with only one required part also takes a bare tensor. If the rules read
            inputs, the mapping holds those too.
        lengths: (B) the number of words in each sentence. By default there is no padding. With two
            sequences, it is a pair: the lengths of the first, and those of the second.
        multiroot: Whether the root may have several dependents.
        backend: "auto" runs compiled kernels where they apply, and PyTorch otherwise. "compiled" raises
            instead of falling back, and "torch" always parses in PyTorch.
        max_bytes: A query that would need more memory, its results included, raises `MemoryError`.
    """

    part_names = PartNames()
    """The names of the parts that the class scores."""

    _codec_type: ClassVar[Any] = IndicatorsCodec
    _exhaustive: ClassVar[bool] = False
    _word_parts: ClassVar[tuple[PerWordPart, ...]] = ()  # The first that the rules read identifies a tree.

    def __init_subclass__(cls, exhaustive: bool = False) -> None:
        super().__init_subclass__()
        cls._exhaustive = exhaustive  # Not inherited: a subclass may well rule trees out.

    def __init__(
        self,
        scores: Mapping[str, Any] | Tensor,
        lengths: Lengths | tuple[Lengths, Lengths] = None,
        multiroot: bool = False,
        backend: inputs.Backend = "auto",
        *,
        max_bytes: int = MAX_BYTES,
    ) -> None:
        multiroot, max_bytes = inputs.checked_multiroot(multiroot), inputs.checked_max_bytes(max_bytes)
        self._set_arguments(scores, lengths, multiroot, inputs.checked_backend(backend), max_bytes)

    @classmethod
    def rules(cls, multiroot: bool = False) -> dict[str, Rule]:
        """The class's rules by name, after inheritance."""
        require_rules(cls)
        require_same_rules(cls)
        return Rules(rules_of(cls, multiroot))

    @property
    def lengths(self) -> Any:
        """(B) the number of words in each sentence. With two sequences, it is a pair of those."""
        first = self._lengths(0)
        return (first, self._lengths(1)) if has_two_sequences(type(self)) else first

    @property
    @query("scores")
    def scores(self) -> Scores:
        """The scores of each part, after any `condition` or `loss_augmented`."""
        return self._public(
            self._state.as_given(self._state.problem(needs_chart=False).with_costs_added().scores)
        )

    @torch.no_grad()
    def _repr_svg_(self) -> str:
        return draw_overview(self).svg

    # The best trees

    @property
    @query("number")
    @never_waits
    @cached
    def max(self) -> Tensor:
        """(B) the best score, max s(y). Its gradient is `parts(argmax)`."""
        return self._best_scores(1)[0]

    @property
    @query("trees")
    @never_waits
    def argmax(self) -> Tree:
        """(B, ...) the highest-scoring tree of each sentence."""
        return self._codec.write(self._argmax_entries(), (self._state.batch_size,))

    @query("number")
    def kmax(self, k: int) -> Tensor:
        """(k, B) the k best scores in descending order, padded with -inf if there are fewer trees."""
        return self._best_scores(inputs.checked_k(k))

    @query("trees")
    def topk(self, k: int) -> Tree:
        """(k, B, ...) the k best distinct trees, best first, padded with "no tree"."""
        return self._codec.write(self._best_entries(inputs.checked_k(k)), (k, self._state.batch_size))

    # The distribution

    @property
    @query("number")
    @never_waits
    @cached
    def log_partition(self) -> Tensor:
        """(B) log Z = log Σ exp(s(y)). Its gradient is `marginals`."""
        return self._state.with_constant(self._solve_log_partition().unshifted(self._state.batch.dtype))

    @property
    def partition(self) -> Tensor:
        """(B) `log_partition`, under torch-struct's name."""
        return self.log_partition

    @property
    @query("marginals")
    @never_waits
    @cached
    def marginals(self) -> Scores:
        """(B, ...) for each part: the expected number of uses of each entry.

        That is the entry's probability, unless a tree can use it more than once.
        """
        state = self._state
        marginals = state.policy().marginals(state.problem()).results
        return Scores({name: state.result(marginals[name]) for name in self.part_names})

    @property
    @query("count")
    @cached
    def count(self) -> Tensor:
        """(B) float64, the number of trees with a finite score. It is exact up to 2⁵³.

        If the scores' device has no float64, it is on the CPU.
        """
        return self._state.policy().count_trees(self._state.problem())

    @property
    @query("count")
    @cached
    def log_count(self) -> Tensor:
        """(B) float64, the logarithm of `count`, which does not overflow."""
        return self._state.policy().log_count(self._state.problem())

    @property
    @query("number")
    @cached
    def entropy(self) -> Tensor:
        """(B) the entropy -Σ p(y) log p(y), in nats."""
        return information.entropy(self._state)

    @query("number")
    def cross_entropy(self, q: Structure[Any]) -> Tensor:
        """(B) -Σ p(y) log q(y). It is inf if `q` forbids a tree that p allows.

        `q` may be of another class over the same trees, if the parts of one are a subset of the other's.
        """
        return information.cross_entropy(*self._aligned(q))

    @query("number")
    def kl(self, q: Structure[Any]) -> Tensor:
        """(B) the Kullback-Leibler divergence KL(self ‖ q), for any `q` that `cross_entropy` takes."""
        return information.cross_entropy(*self._aligned(q), relative=True)

    @property
    @query("trees")
    def mbr(self) -> Tree:
        """(B, ...) the minimum Bayes risk tree: the allowed one with the most expected correct entries.

        Only parts that have a position count.
        """
        return self._codec.write(self._mbr_entries(), (self._state.batch_size,))

    def sample(self, shape: Sequence[int] | int = (), generator: torch.Generator | None = None) -> Tree:
        """(*shape, B, ...) exact, independent samples."""
        return self._sample_with_seeds(
            inputs.sample_axes(shape), draw_seeds(self._lengths(0).shape[0], generator)
        )

    def rsample(
        self,
        shape: Sequence[int] | int = (),
        method: relaxation.Method = "straight-through",
        temperature: float | Tensor = 1.0,
        generator: torch.Generator | None = None,
    ) -> Scores:
        """(*shape, B, ...) for each part: the indicators of samples, with a gradient.

        Args:
            shape: The leading axes.
            method: "straight-through" is an exact sample, with the gradient of the marginals.
                "perturb-and-map" is the best tree under Gumbel noise on every entry, with the gradient
                of the noisy marginals. "relaxed" is those noisy marginals themselves.
            temperature: Those marginals are of (scores + noise) / temperature. It changes no hard sample.
            generator: The source of randomness.
        """
        seeds = draw_seeds(self._lengths(0).shape[0], generator)
        return self._rsample_with_seeds(inputs.sample_axes(shape), method, temperature, seeds)

    def as_distribution(self) -> Distribution:
        """A `torch.distributions.Distribution` over the same trees, which `kl_divergence` accepts.

        If Pyro has been imported, it is a Pyro distribution too.
        """
        if "pyro" not in sys.modules:
            return TreeDistribution(self)
        from semiparse.distribution.pyro_distribution import PyroTreeDistribution

        return PyroTreeDistribution(self)

    # Given trees

    @query("number")
    def score(self, heads: TreeLike) -> Tensor:
        """(..., B) the score s(y) of each tree, or -inf if the rules do not derive it."""
        return losses.score(self._state, self._codec.read(heads))

    @query("number")
    def log_prob(self, heads: TreeLike) -> Tensor:
        """(..., B) log p(y) = s(y) - log Z for each tree, or -inf if the rules do not derive it.

        For a partial tree, it is the log-probability of all the trees that agree with it.
        """
        own = self._without_waiting()
        if trees := own._read_on_device(heads):
            return device_trees.log_prob(own._state, trees)
        return self._log_prob_on_host(heads)

    @query("indicators")
    def parts(self, heads: TreeLike) -> Scores:
        """(..., B, ...) for each part: the indicators of each tree, that is, its uses of each entry."""
        given = self._codec.read_valid(heads, allow_samples=True, allow_blank=True)
        return IndicatorsCodec(self._state, type(self), self._exhaustive).write(given.entries, given.shape)

    def entries(self, heads: TreeLike) -> dict[str, Tensor]:
        """The sparse form of `parts`: the rows of each `parts(heads)[name].nonzero()`, in any order.

        An entry that a tree uses several times has as many rows.
        """
        if must_defer(self):
            return {name: rows_of(counts) for name, counts in self.parts(heads).items()}
        codec = self._codec
        given, rows = codec.read_valid(heads, allow_samples=True, allow_blank=True), {}
        for name in self.part_names:
            tree, within = codec.unravel(given, name)
            rows[name] = codec.tensor(np.stack([*unravel_index(tree, given.shape), *within], axis=1))
        return rows

    # Costs

    @query("structure")
    def loss_augmented(self, gold: TreeLike, cost: Cost = 1.0, charge: Charge = "spurious") -> Self:
        """The structure with the scores s(y) + Δ(y, gold), where Δ is the Hamming cost over all parts.

        Args:
            gold: (B, ...) one tree for each sentence.
            cost: The weight of a mismatch: a number, a tensor shaped like the part, or a mapping from
                part name to either, whose default is 1.
            charge: Which mismatches count: "spurious" is |y − gold|, "missed" is |gold − y|, and "both"
                is their sum.
        """
        codec = self._codec
        given = codec.read_valid(gold, allow_samples=False, allow_blank=True)
        hamming = losses.hamming(codec, given.entries, cost, charge)
        return self._replace_state(costs=(*self._state.costs, hamming))

    @query("number")
    def margin_loss(self, gold: TreeLike, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the max-margin loss: max(0, max over y of s(y) + Δ(y, gold) - s(gold))."""
        own = self._without_waiting()
        if trees := own._read_on_device(gold):
            return device_trees.margin_loss(own._codec, trees, cost, charge)
        codec = self._codec
        return losses.margin_loss(
            codec, codec.read_valid(gold, allow_samples=False, allow_blank=False), cost, charge
        )

    @query("number")
    def expected_cost(self, gold: TreeLike, cost: Cost = 1.0, charge: Charge = "spurious") -> Tensor:
        """(B) the risk Σ p(y) Δ(y, gold)."""
        codec = self._codec
        return losses.expected_cost(
            codec, codec.read_valid(gold, allow_samples=False, allow_blank=True), cost, charge
        )

    # Any semiring

    @query("value")
    def evaluate(self, semiring: Semiring | type) -> Tensor:
        """(B, ...) the goal's value in a semiring: an instance, a class, or one of torch-struct's."""
        state, instance = self._state, inputs.semiring_for(type(self), semiring)
        return state.policy_in(instance).evaluate(state.problem_in(instance), instance)

    @query("gradient")
    def gradient(self, semiring: Semiring | type) -> Scores:
        """The gradient of `evaluate(semiring).sum()` with respect to the scores."""
        instance, parts = inputs.semiring_for(type(self), semiring), self._state.program.parts
        value_of = partial(self._state.policy_in(instance).evaluate, semiring=instance)
        problem = self._state.problem_in(instance)
        rows = {
            name: expand_batch(len(problem.lengths), part) if parts[name].position_axes else part
            for name, part in problem.scores.items()
        }
        return self._public(self._state.as_given(gradient(problem._replace(scores=rows), value_of)[1]))

    @query("chart")
    def chart(self, semiring: Semiring | type) -> dict[str, Tensor]:
        """(B, ...) for each item: its values, indexed as in the rules. Unused ones hold the zero of ⊕."""
        state, instance = self._state, inputs.semiring_for(type(self), semiring)
        return state.policy_in(instance).chart(state.problem_in(instance), instance)

    # The compiler

    def compiled(self, query: str | Semiring | type, device: str | None = None) -> Compilation:
        """The kernel that the compiled backend runs for a query, at each stage of the compiler.

        Args:
            query: A name, such as "argmax", "marginals" or "margin_loss". Or a semiring, for the kernel
                that is traced from it.
            device: "cpu" or "cuda", which needs no GPU. By default it is where this structure's kernels run.
        """
        state = self._state
        require_rules(state.rule_class)
        if device not in (None, "cpu", "cuda"):
            raise ValueError(f"device must be 'cpu' or 'cuda', not {device!r}")
        rules = state.rule_class, state.multiroot, state.batch.sizes
        is_gpu = device == "cuda" if device else state.runs_on_gpu
        solver = (
            GpuSolver(*rules, state.batch.device) if is_gpu else CompiledSolver(*rules, always_compile=True)
        )
        with torch.no_grad():
            return solver.compile(
                state.problem(), query if isinstance(query, str) else inputs.semiring_for(type(self), query)
            )

    @property
    def _codec(self) -> Codec:
        state = self._state  # First, so that a rule that calls a query fails before the rules are reread.
        return self._codec_type(state, type(self), self._exhaustive)

    @query("lengths")
    def _lengths(self, sequence: int) -> Tensor:
        return self._codec.tensor(self._state.batch.sequences.lengths[sequence].copy())

    @query("trees")
    def _no_trees(self) -> Tree:
        batch_size = self._state.batch_size
        return self._codec.write(dict.fromkeys(self.part_names, minus_ones(batch_size, 1)), (batch_size,))

    @query("trees")
    def _sample_with_seeds(self, axes: tuple[int, ...], seeds: Tensor) -> Tree:
        state, count = self._state, math.prod(axes)
        entries = state.policy().sample(self._codec.problem_for(count or 1), count or 1, seeds).results
        wanted = {name: flat[: count * state.batch_size] for name, flat in entries.items()}
        return self._codec.write(wanted, (*axes, state.batch_size))

    @query("marginals")
    def _rsample_with_seeds(
        self, axes: tuple[int, ...], method: relaxation.Method, temperature: float | Tensor, seeds: Tensor
    ) -> Scores:
        count = math.prod(axes)
        samples = relaxation.samples(self._state, self.part_names, count or 1, method, temperature, seeds)
        return Scores({name: part[:count].reshape(*axes, *part.shape[1:]) for name, part in samples.items()})

    def _public(self, by_part: Mapping[str, Tensor]) -> Scores:
        """Without the parts that a query added for its own use."""
        return Scores({name: by_part[name] for name in self.part_names})

    def _best_scores(self, k: int) -> Tensor:
        state, problem = self._state, self._state.problem()
        if problem.needs_gradient:
            problem = problem.reserve(problem.nbytes)
        return state.with_constant(
            state.policy(needs_unambiguous=k > 1).best_scores(problem, k).unshifted(state.batch.dtype)
        )

    def _best_entries(self, k: int) -> TreeEntries:
        return self._state.policy(needs_unambiguous=k > 1).best_trees(self._codec.problem_for(k), k).results

    # Trees are cached as entries, and converted again for each caller, who may then edit them.

    @cached
    def _argmax_entries(self) -> TreeEntries:
        return self._best_entries(1)

    @cached
    def _mbr_entries(self) -> TreeEntries:
        return self._most_expected_entries(
            [name for name, part in parts_of(type(self)).items() if part.position_axes]
        )

    @torch.no_grad()
    def _most_expected_entries(self, parts: Sequence[str]) -> TreeEntries:
        policy, problem = self._state.policy(), self._codec.problem_for(1)
        problem, _, marginals, _ = policy.marginals(problem.reserve(3 * problem.dense_bytes))
        gains = {
            name: (marginals[name] if name in parts else torch.zeros_like(part)).where(
                part != -math.inf, -math.inf
            )
            for name, part in problem.scores.items()
        }
        return policy.best_trees(problem.with_scores(gains), 1).results

    def _solve_log_partition(self, gradients: int = 0) -> Solution:
        """log Z, with memory reserved for this many other gradients. It is not cached."""
        problem = self._state.problem()
        if gradients and problem.needs_gradient:
            problem = problem.reserve(gradients * problem.nbytes)
        return self._state.policy().log_partition(problem)

    def _read_on_device(self, trees: TreeLike) -> device_trees.DeviceTrees | None:
        return None if self._state.waits else device_trees.read_counts(self._codec, trees)

    def _log_prob_on_host(self, trees: TreeLike) -> Tensor:
        return self._log_prob(self._codec.read(trees))

    def _log_prob(self, given: GivenTrees) -> Tensor:
        state = self._state
        log_probs = state.policy().log_probs(state.problem(), given.entries, given.shape)
        return state.result(losses.where_valid(given, log_probs))

    def _aligned(self, q: Structure[Any]) -> tuple[State, State]:
        if not isinstance(q, Structure):
            raise ValueError(
                f"q must be a structure, such as one of the same class, not a {type(q).__name__}"
            )
        return information.with_parts_of(self._state, q._state, type(self), type(q)), q._state
