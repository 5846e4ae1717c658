"""Structures whose trees are dependency trees."""

from __future__ import annotations

import math
from typing import ClassVar, Self

import torch
from torch import Tensor

from semiparse.arrays import Array
from semiparse.deduction.reading import parts_of, rules_of
from semiparse.structures.attributes import lazy
from semiparse.structures.base import Structure
from semiparse.structures.heads import Heads
from semiparse.structures.state import KnownHeads, State
from semiparse.trees import UNKNOWN


class DependencyStructure(Structure):
    """A `Structure` over projective dependency trees.

    A tree is `heads`, int64 (B, N), where `heads[b, d]` is the head of word d. It holds -1 at the
    root and in padding, and all -1 means "no tree".

    A subclass declared with `exhaustive=True` promises that its rules derive every projective
    tree, which spares parsing each tree that it is given.
    """

    _with_arcs: ClassVar[type | None] = None  # For rules without arcs: a class that derives the same trees.

    @property
    @lazy
    def arc_marginals(self) -> Tensor:
        """(B, N, N) the probability that h is the head of d."""
        state = self._arc_level()._state
        return state.solver.marginals(state.problem())[1]["arc"]

    @property
    @lazy
    def mbr(self) -> Tensor:
        """(B, N) the allowed tree with the most expected correct heads."""
        state = self._arc_level()._state
        with torch.no_grad():
            problem = state.problem()
            gains = {
                name: torch.zeros_like(part).masked_fill(part == -math.inf, -math.inf)
                for name, part in problem.scores.items()
            }
            gains["arc"] += self.arc_marginals
            entries = state.solver.best_trees(problem.with_scores(gains), 1).entries
        return self._codec.write(entries, (state.batch_size,))

    def condition(self, heads: Tensor) -> Self:
        """The structure restricted to the trees with these heads. `UNKNOWN` leaves a word's head open."""
        return self._restricted(self._codec.read_partial(heads))

    def log_prob(self, heads: Tensor) -> Tensor:
        """(..., B) the log-probability of each tree, summed over the heads that are `UNKNOWN`.

        It is -inf for anything that is no tree of the structure.
        """
        array, shape = self._codec.as_array(heads)
        if not (array == UNKNOWN).any():
            return super().log_prob(heads)
        batches = array.reshape(-1, self._state.batch_size, self._state.batch.size)
        log_weights = torch.stack([self._restricted(batch)._normaliser() for batch in batches])
        return self._normalised(log_weights.view(shape), self._normaliser())

    @property
    def _codec(self) -> Heads:
        return Heads(self._state, type(self), self._exhaustive)

    def _restricted(self, heads: Array) -> Self:
        return self._arc_level()._changed(masks=(*self._state.masks, KnownHeads(heads)))

    def _arc_level(self) -> Self:
        """This distribution, by rules that read arcs. If need be they are hidden, and score 0."""
        state = self._state
        if "arc" in state.scores:
            return self
        declared = next(base for base in type(self).__mro__ if "_with_arcs" in vars(base))
        own, inherited = (repr(rules_of(each, self.multiroot)) for each in (type(self), declared))
        if self._with_arcs is None or own != inherited:
            raise ValueError(
                f"this query needs arcs, but the rules of {type(self).__name__} read none, and no rules "
                "with arcs are known to match them: subclass EisnerSatta instead"
            )
        arcs = torch.zeros((), dtype=torch.float32, device=state.batch.device).expand(
            state.batch_size, state.batch.size, state.batch.size
        )
        scores = {name: state.scores.get(name, arcs) for name in parts_of(self._with_arcs)}
        return self._changed(owner=self._with_arcs, scores=scores)

    def _aligned(self, q: Self) -> tuple[State, State]:
        own, other = super()._aligned(q)
        return (own, other) if own.owner is other.owner else (self._arc_level()._state, q._arc_level()._state)
