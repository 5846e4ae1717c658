"""Structures whose trees are dependency trees."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import Problem
from semiparse.deduction.reading import rules_of
from semiparse.entries import Entries, flatten
from semiparse.structures import inputs
from semiparse.structures.base import Structure
from semiparse.structures.core import GivenTrees
from semiparse.structures.lazy import lazy
from semiparse.trees import UNKNOWN, Array, analyse, heads_from_arcs, heads_from_spans


class DependencyStructure(Structure):
    """A `Structure` over projective dependency trees.

    A tree is `heads`, int64 (B, N), where `heads[b, d]` is the head of word d. It holds -1 at the
    root and in padding, and all -1 means "no tree".

    A subclass declared with `exhaustive=True` promises that its rules derive every projective
    tree, which spares parsing each tree that it is given.
    """

    _with_arcs: ClassVar[type | None] = None  # For rules without arcs: a class that derives the same trees.
    _tree_hint = ": is it projective, free of cycles, and right in its number of roots?"

    @property
    @lazy
    def arc_marginals(self) -> Tensor:
        """(B, N, N) the probability that h is the head of d."""
        return self._engine.marginals(self._arc_level()._problem())[1]["arc"]

    @property
    @lazy
    def mbr(self) -> Tensor:
        """(B, N) the allowed tree with the most expected correct heads."""
        with torch.no_grad():
            problem = self._arc_level()._problem()
            gains = {
                name: torch.zeros_like(part).masked_fill(part == -math.inf, -math.inf)
                for name, part in problem.scores.items()
            }
            gains["arc"] += self.arc_marginals
            entries = self._engine.best_trees(problem.with_scores(gains), 1).entries
        return self._write_trees(entries, (self._batch_size,))

    def condition(self, heads: Tensor) -> Self:
        """The structure restricted to the trees with these heads. `UNKNOWN` leaves a word's head open."""
        array, shape = self._read_heads(heads)
        if len(shape) > 1:
            raise ValueError(
                f"heads must have shape {array.shape[1:]} for each sentence, with no sample axes"
            )
        stray = self._is_word() & (array != UNKNOWN) & ((array < 0) | (array > self._lengths[:, None]))
        self._refuse(
            stray.any(axis=1) & (array != -1).any(axis=1),
            "has a head out of range: use UNKNOWN for an open one",
        )
        return self._restricted(array)

    def log_prob(self, heads: Tensor) -> Tensor:
        """(..., B) the log-probability of each tree, summed over the heads that are `UNKNOWN`.

        It is -inf for anything that is no tree of the structure.
        """
        array, shape = self._read_heads(heads)
        if not (array == UNKNOWN).any():
            return super().log_prob(heads)
        batches = array.reshape(-1, self._batch_size, self._size)
        return self._normalised(
            torch.stack([self._restricted(batch).log_partition for batch in batches]).view(shape)
        )

    def _restricted(self, heads: Array) -> Self:
        structure = self._arc_level()
        return structure._changed(_edits=(*structure._edits, partial(_keep_heads, heads)))

    def _arc_level(self) -> Self:
        """This distribution, by rules that read arcs. If need be they are hidden, and score 0."""
        if "arc" in self._given:
            return self
        declared = next(base for base in type(self).__mro__ if "_with_arcs" in vars(base))
        own, inherited = (repr(rules_of(each, self.multiroot)) for each in (type(self), declared))
        if self._with_arcs is None or own != inherited:
            raise ValueError(
                f"this query needs arcs, but the rules of {type(self).__name__} read none, and no rules "
                "with arcs are known to match them: subclass EisnerSatta instead"
            )
        arcs = torch.zeros((), dtype=torch.float32, device=self._device).expand(
            self._batch_size, self._size, self._size
        )
        return self._changed(_rule_owner=self._with_arcs, _given=self._given | {"arc": arcs})

    def _aligned_problems(self, q: Self) -> tuple[Problem, Problem]:
        problems = super()._aligned_problems(q)
        if self._rule_owner is q._rule_owner:
            return problems
        return self._arc_level()._problem(), q._arc_level()._problem()

    def _write_trees(self, entries: Entries, shape: tuple[int, ...]) -> Tensor:
        if "arc" in entries:
            heads = heads_from_arcs(entries["arc"], self._size)
        elif "span" in entries:
            heads = heads_from_spans(entries["span"], self._size)
        else:
            raise ValueError(
                f"{type(self).__name__} must read the part 'arc' or 'span' for its trees to have heads"
            )
        return self._tensor(heads.reshape(*shape, self._size))

    def _read_trees(self, trees: Any) -> GivenTrees:
        heads, shape = self._read_heads(trees)
        view, valid = analyse(heads, self._lengths, self.multiroot)
        blank = ~valid
        if blank.any():
            self._refuse(
                (heads == UNKNOWN).any(axis=1), "has UNKNOWN heads, which only log_prob and condition accept"
            )
            blank = (heads == -1).all(axis=1)
        entries = {
            name: flatten(part.entries_in(view), self._size) for name, part in self._program.parts.items()
        }
        return self._checked(GivenTrees(shape, entries, valid, blank))

    def _read_heads(self, given: Any) -> tuple[Array, tuple[int, ...]]:
        """(trees, N) with -1 at the root and in padding, and the leading axes that it had."""
        heads, wanted = inputs.integers(given, "heads"), (self._batch_size, self._size)
        if heads.shape[-2:] != wanted:
            raise ValueError(
                f"heads has shape {heads.shape}, but must end in (B, N) = {wanted}; position 0 is the root"
            )
        return np.where(self._is_word(), heads, -1).reshape(-1, self._size), heads.shape[:-1]

    def _is_word(self) -> Any:
        positions = np.arange(self._size)
        return (positions > 0) & (positions <= self._lengths[:, None])


def _keep_heads(heads: Array, scores: dict[str, Tensor]) -> dict[str, Tensor]:
    known = torch.from_numpy(heads).to(scores["arc"].device)[:, None, :]
    allowed = (known == UNKNOWN) | (known == torch.arange(heads.shape[1], device=known.device)[:, None])
    return scores | {"arc": scores["arc"].where(allowed, -math.inf)}
