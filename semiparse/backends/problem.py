"""What a solver is asked, and what it answers."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from semiparse.backends.entries import Entries, to_indicators, total_score
from semiparse.semirings import Semiring
from semiparse.semirings.base import has_plain_lift
from semiparse.semirings.costs import Rates, Weight, charged, like
from semiparse.utils.arrays import IntArray
from semiparse.utils.tensors import expand_batch, float64_device, needs_gradient

ByPart = dict[str, Tensor]
Inputs = Sequence[ByPart]  # For each of an algebra's inputs, a tensor for each part, with B rows or one.


class HammingCost(NamedTuple):
    """Δ(y, gold): what `add_to` puts on the entries of y, and a constant, which solvers leave out."""

    gold: Entries
    cost: dict[str, Weight]  # A tensor has as many axes as the scores, and is broadcast to them.
    rates: Rates

    @property
    def is_uniform(self) -> bool:
        """Whether all the entries of a part weigh the same."""
        return not any(isinstance(weight, Tensor) for weight in self.cost.values())

    def add_to(self, scores: ByPart) -> ByPart:
        return scores | {
            name: charged(scores[name], gold != 0, *self.rates.times(like(gold, self.cost[name])))
            for name, gold in to_indicators(self.gold, scores).items()
        }

    def with_constant(self, totals: Tensor, scores: ByPart) -> Tensor:
        """(..., B) totals of trees, and the constant that makes gold's own Δ 0."""
        if not self.rates.in_gold:
            return totals
        weights = {}
        for name, weight in self.cost.items():
            own = torch.as_tensor(weight, dtype=totals.dtype, device=totals.device)
            weights[name] = own.expand(len(self.gold[name]), *scores[name].shape[1:])
        return totals - self.rates.in_gold * total_score(weights, self.gold, totals.dtype)


class Problem(NamedTuple):
    # In the order of the parts, with one dtype, float32 or float64. One row serves every sentence.
    scores: ByPart
    lengths: IntArray
    longest: int
    size: int  # N
    max_bytes: int
    costs: tuple[HammingCost, ...] = ()  # Not yet added to `scores`, so that a kernel need not copy them.
    reserved: int = 0  # The bytes that the query has taken, or will take for its results.
    is_retry: bool = False  # Faster arithmetic has failed.

    @property
    def like(self) -> Tensor:
        """A tensor with the dtype and device of them all."""
        return next(iter(self.scores.values()))

    @property
    def needs_gradient(self) -> bool:
        return needs_gradient(self.scores.values())

    @property
    def nbytes(self) -> int:
        """Of a copy of the scores."""
        return sum([part.nbytes for part in self.scores.values()])

    @property
    def dense_bytes(self) -> int:
        """Of a copy with a row for each sentence, even of what is shared."""
        return len(self.lengths) * sum([part.nbytes // (part.shape[0] or 1) for part in self.scores.values()])

    @property
    def free_bytes(self) -> int:
        return self.max_bytes - self.reserved

    def require(self, nbytes: int, trees: int = 1) -> None:
        """Call it before taking so much memory for a while."""
        require_bytes(self.reserved + nbytes, self.max_bytes, self.longest, trees)

    def reserve(self, nbytes: int, trees: int = 1) -> Problem:
        """Call it before taking so much memory, or promising it, until the query ends."""
        scores, lengths, longest, size, max_bytes, costs, reserved, is_retry = self  # `_replace` is slow.
        require_bytes(reserved + nbytes, max_bytes, longest, trees)
        return Problem(scores, lengths, longest, size, max_bytes, costs, reserved + nbytes, is_retry)

    def named(self, tensors: Iterable[Tensor]) -> ByPart:
        """From one tensor for each part, in the order of `scores`."""
        return dict(zip(self.scores, tensors, strict=True))

    def with_scores(self, scores: ByPart) -> Problem:
        """And no costs."""
        return Problem(
            scores, self.lengths, self.longest, self.size, self.max_bytes, (), self.reserved, self.is_retry
        )

    def batched_scores(self) -> ByPart:
        """The scores with their costs, and a row for each sentence. What is shared is not copied."""
        return {
            name: expand_batch(len(self.lengths), part)
            for name, part in self.with_costs_added().scores.items()
        }

    def with_costs_added(self) -> Problem:
        if not self.costs:
            return self
        self.require(5 * self.dense_bytes)
        scores = self.scores
        for cost in self.costs:
            scores = cost.add_to(scores)
        return self.reserve(2 * self.dense_bytes).with_scores(scores)

    def lifted(self, semiring: Semiring) -> Problem:
        """For a semiring whose values are scores again."""
        if has_plain_lift(semiring):
            return self
        problem = self.with_costs_added()
        problem.require(4 * problem.dense_bytes)
        values = {name: semiring.lift(part, name) for name, part in problem.batched_scores().items()}
        return problem.reserve(problem.dense_bytes).with_scores(values)

    def split(self, sentences: int) -> Iterator[Problem]:
        """With so many sentences in each. There must be no costs."""
        pieces = {name: part.split(sentences) for name, part in self.scores.items() if len(part) > 1}
        for number, first in enumerate(range(0, len(self.lengths), sentences)):
            scores = self.scores | {name: split[number] for name, split in pieces.items()}
            lengths = self.lengths[first : first + sentences]
            yield self._replace(scores=scores, lengths=lengths, longest=int(lengths.max()))

    def to(self, device: torch.device) -> Problem:
        if self.like.device == device:
            return self
        return self.reserve(self.nbytes)._replace(
            scores={name: part.to(device) for name, part in self.scores.items()}
        )

    def on_float64_device(self) -> Problem:
        """As it is, or on the host if its device has no float64."""
        return self.to(float64_device(self.like.device))

    def in_float64(self) -> Problem:
        if self.like.dtype == torch.float64:
            return self
        problem = self.on_float64_device().reserve((2 + self.needs_gradient) * self.nbytes)
        return problem._replace(scores={name: part.double() for name, part in problem.scores.items()})


def require_bytes(needed: int, max_bytes: int, longest: int, trees: int = 1) -> None:
    if needed > max_bytes:
        what, fewer = ("this query on", "") if trees == 1 else (f"{trees:,} trees of", "fewer trees, ")
        raise MemoryError(
            f"{what} {longest} words would need at least {needed:,} bytes "
            f"({needed / 2**30:.1f} GiB), over the limit of {max_bytes:,}: raise max_bytes, "
            f"or use {fewer}shorter sentences or a smaller batch"
        )


class Parses(NamedTuple):
    """Some trees for each sentence. Where a score is not finite there is no tree, and no entries."""

    scores: Tensor  # (trees of a sentence, B), without a gradient, and perhaps wider than the problem's
    entries: Entries

    def scores_with_gradient(self, problem: Problem) -> Tensor:
        """With each tree's indicators as the gradient of its score."""
        if not problem.needs_gradient:
            return self.scores
        linear = total_score(problem.scores, self.entries).view_as(self.scores)  # It lacks any cost.
        return self.scores + (linear - linear.detach()).nan_to_num(0)


class Solver(Protocol):
    """The queries from which all others follow. Results that are tensors are differentiable.

    log Z may come in a wider dtype than the scores, so that it can be subtracted from without loss.
    A total for which the arithmetic cannot vouch is not finite: see `precision.py`.
    """

    @property
    def keeps_small_marginals(self) -> bool:
        """Otherwise rounding may turn a tiny one into 0, and 0 into a tiny one."""

    def chart_entries(self, longest: int, batch_size: int) -> int: ...

    def usable(self, problem: Problem) -> ByPart:
        """Which entries some tree can use, by their positions. Each broadcasts to (B, ...)."""

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """log Z, and the entropy."""

    def best_scores(self, problem: Problem, k: int) -> Tensor: ...
    def best_trees(self, problem: Problem, k: int) -> Parses: ...
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses: ...
    def count(self, problem: Problem) -> Tensor: ...
    def log_partition(self, problem: Problem) -> Tensor: ...
    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]: ...
    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor: ...
    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]: ...
