"""A `Problem` is what a solver is given: a batch of scores, and a budget of memory.

Callers state their needs as multiples of `nbytes` or `dense_bytes`: the number of tensors of that size that
are alive at their peak. The tests of memory compare those with measured peaks.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import einops
import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries, to_indicators, total_score
from semiparse.backends.sequences import Sequences
from semiparse.deduction.language import PerWordPart
from semiparse.semirings import Semiring
from semiparse.semirings.base import has_plain_lift
from semiparse.semirings.costs import ChargeRates, Weight, add_cost, weight_like
from semiparse.utils.arrays import IntArray
from semiparse.utils.tensors import expand_batch, float64_device, needs_gradient

ByPart = dict[str, Tensor]
Inputs = Sequence[ByPart]  # For each input of an algebra, a tensor (B, ...) or (1, ...) for each part.


class HammingCost(NamedTuple):
    """Δ(y, gold): a cost on each entry that y uses, plus a constant, which solvers leave out."""

    gold: TreeEntries
    cost: dict[str, Weight]  # A tensor has as many axes as the scores, and is broadcast to them.
    rates: ChargeRates

    @property
    def is_uniform(self) -> bool:
        """Whether all the entries of each part have the same weight."""
        return not any(isinstance(weight, Tensor) for weight in self.cost.values())

    def add_to(self, scores: ByPart) -> ByPart:
        return scores | {
            name: add_cost(scores[name], gold != 0, *self.rates.times(weight_like(gold, self.cost[name])))
            for name, gold in to_indicators(self.gold, scores).items()
        }

    def with_constant(self, totals: Tensor, scores: ByPart) -> Tensor:
        """Add to (..., B) totals the constant that makes Δ(gold, gold) = 0."""
        if not self.rates.in_gold:
            return totals
        weights = {}
        for name, weight in self.cost.items():
            own = weight.to(totals) if isinstance(weight, Tensor) else totals.new_full((), weight)
            weights[name] = own.expand(len(self.gold[name]), *scores[name].shape[1:])
        return totals - self.rates.in_gold * total_score(weights, self.gold, totals.dtype)


class Retries(NamedTuple):
    """The precision policy's later attempts, for a solver that must make them without the host."""

    shifted_parts: tuple[PerWordPart | None, ...] = ()  # For each attempt in float64.
    shifts: Tensor | None = None  # (B, words) zeros, for it to write the shifts to.


class Problem(NamedTuple):
    # (B, ...) for each part, or (1, ...) if it is shared. All are float32, or all are float64.
    scores: ByPart
    sequences: Sequences
    max_bytes: int
    costs: tuple[HammingCost, ...] = ()  # Not yet added to `scores`, so that a kernel need not copy them.
    reserved: int = 0  # The bytes that the query has allocated, or will for its results.
    is_retry: bool = False  # The precision policy has rejected a first attempt.
    retries: Retries | None = None  # With them, lengths, inputs and trees' entries may be tensors.

    @property
    def lengths(self) -> IntArray:
        """(B) of the first sequence, as are `longest` and `size`."""
        return self.sequences.lengths[0]

    @property
    def longest(self) -> int:
        return self.sequences.longest[0]

    @property
    def size(self) -> int:
        """N, the padded number of positions."""
        return self.sequences.padded[0]

    @property
    def like(self) -> Tensor:
        """One of the scores. They all have its dtype and device."""
        return next(iter(self.scores.values()))

    @property
    def needs_gradient(self) -> bool:
        return needs_gradient(self.scores.values())

    @property
    def nbytes(self) -> int:
        """The size of a copy of the scores."""
        return sum([part.nbytes for part in self.scores.values()])

    @property
    def dense_bytes(self) -> int:
        """The size of a copy in which shared parts, too, have a row for each sentence."""
        return len(self.lengths) * sum([part.nbytes // (part.shape[0] or 1) for part in self.scores.values()])

    @property
    def free_bytes(self) -> int:
        return self.max_bytes - self.reserved

    def check_memory(self, nbytes: int, trees: int = 1) -> None:
        """Call it before a temporary allocation."""
        check_memory(self.reserved + nbytes, self.max_bytes, self.sequences.longest, trees)

    def reserve(self, nbytes: int, trees: int = 1) -> Problem:
        """Call it before an allocation that lasts until the query ends, and use its result from then on."""
        scores, sequences, max_bytes, costs, reserved, is_retry, retries = self  # `_replace` is slow.
        check_memory(reserved + nbytes, max_bytes, sequences.longest, trees)
        return Problem(scores, sequences, max_bytes, costs, reserved + nbytes, is_retry, retries)

    def by_part(self, tensors: Iterable[Tensor]) -> ByPart:
        """Name some tensors, given in the order of `scores`."""
        return dict(zip(self.scores, tensors, strict=True))

    def with_scores(self, scores: ByPart) -> Problem:
        """The same sentences with other scores, and no costs."""
        return Problem(scores, self.sequences, self.max_bytes, (), self.reserved, self.is_retry, self.retries)

    def batched_scores(self) -> ByPart:
        """The scores with their costs, expanded to a row for each sentence."""
        return {
            name: expand_batch(len(self.lengths), part)
            for name, part in self.with_costs_added().scores.items()
        }

    def with_costs_added(self) -> Problem:
        if not self.costs:
            return self
        self.check_memory(5 * self.dense_bytes)
        scores = self.scores
        for cost in self.costs:
            scores = cost.add_to(scores)
        return self.reserve(2 * self.dense_bytes).with_scores(scores)

    def dense_costs(self) -> ByPart:
        """(B, ...) for each part: what the costs add to each entry."""
        batch_size = len(self.lengths)
        costs = {x: part.new_zeros(()).expand(batch_size, *part.shape[1:]) for x, part in self.scores.items()}
        for cost in self.costs:
            costs = cost.add_to(costs)
        return costs

    def lifted(self, semiring: Semiring) -> Problem:
        """The problem with `semiring.lift` applied, for a semiring whose values are scores again."""
        if has_plain_lift(semiring):
            return self
        problem = self.with_costs_added()
        problem.check_memory(4 * problem.dense_bytes)
        values = {name: semiring.lift(part, name) for name, part in problem.batched_scores().items()}
        return problem.reserve(problem.dense_bytes).with_scores(values)

    def split(self, sentences: int) -> Iterator[Problem]:
        """Smaller batches of this many sentences. There must be no costs."""
        pieces = {name: part.split(sentences) for name, part in self.scores.items() if len(part) > 1}
        for number, first in enumerate(range(0, len(self.lengths), sentences)):
            scores = self.scores | {name: split[number] for name, split in pieces.items()}
            rows, retries = slice(first, first + sentences), self.retries
            if retries and retries.shifts is not None:
                retries = retries._replace(shifts=retries.shifts[rows])
            yield self._replace(scores=scores, sequences=self.sequences.take(rows), retries=retries)

    def repeat(self, count: int) -> Problem:
        """`count` copies of the batch, one after another."""

        def copies(rows: Tensor) -> Tensor:
            return einops.repeat(expand_batch(len(self.lengths), rows), "b ... -> (s b) ...", s=count)

        costs = tuple(
            HammingCost(
                {name: np.tile(entries, (count, 1)) for name, entries in gold.items()},
                {name: copies(each) if isinstance(each, Tensor) else each for name, each in cost.items()},
                rates,
            )
            for gold, cost, rates in self.costs
        )
        scores = {name: copies(part) for name, part in self.scores.items()}
        return self._replace(scores=scores, sequences=self.sequences.repeat(count), costs=costs)

    def to(self, device: torch.device) -> Problem:
        if self.like.device == device:
            return self
        return self.reserve(self.nbytes)._replace(
            scores={name: part.to(device) for name, part in self.scores.items()}
        )

    def on_float64_device(self) -> Problem:
        """The problem itself, or a copy on the CPU if its device has no float64."""
        return self.to(float64_device(self.like.device))

    def in_float64(self) -> Problem:
        if self.like.dtype == torch.float64:
            return self
        problem = self.on_float64_device().reserve((2 + self.needs_gradient) * self.nbytes)
        return problem._replace(scores={name: part.double() for name, part in problem.scores.items()})


def check_memory(needed: int, max_bytes: int, longest: Sequence[int], trees: int = 1) -> None:
    if needed > max_bytes:
        what, fewer = ("this query on", "") if trees == 1 else (f"{trees:,} trees of", "fewer trees, ")
        raise MemoryError(
            f"{what} {' × '.join(map(str, longest))} words would need at least {needed:,} bytes "
            f"({needed / 2**30:.1f} GiB), over the limit of {max_bytes:,}: raise max_bytes, "
            f"or use {fewer}shorter sentences or a smaller batch"
        )
