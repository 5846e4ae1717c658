"""Tag sequences as the tag of each word."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries, to_indicators
from semiparse.backends.sequences import Sequences
from semiparse.deduction.kinds import WORD
from semiparse.deduction.reading import built_in_base, parts_of, per_class, rules_of
from semiparse.distribution.codecs.base import GivenTrees
from semiparse.distribution.codecs.columns import Column, ColumnCodec
from semiparse.distribution.state import State
from semiparse.utils.arrays import IntArray, arange, ravel_padded_index

_TAG = Column("tag", "emission", axis=1, word_axis=0)


class TagsCodec(ColumnCodec):
    error_hint = ": do the rules allow each word's tag there?"
    columns = (_TAG,)
    first_word = 0

    def __init__(self, state: State, structure: type, exhaustive: bool) -> None:
        emission = parts_of(structure).get("emission")
        if emission is None or emission.kinds[0] != WORD or emission.label_axes != (1,):
            raise ValueError(
                f"{structure.__name__} must read the part emission[i:word, y:tag] for its trees to be tags: "
                "import it from semiparse.structures.chains, or subclass Structure"
            )
        super().__init__(state, structure, exhaustive)

    def write(self, entries: TreeEntries, shape: tuple[int, ...]) -> Tensor:
        return self.write_column(_TAG, entries, shape)

    def _decode(self, trees: Any) -> GivenTrees:
        given = self.read_columns(trees)
        valid = ~self.is_incomplete(given.arrays[0])
        tags = given.arrays[0] if valid.all() else np.where(valid[:, None], given.arrays[0], -1)
        sequences = self.state.batch.sequences.repeat(math.prod(given.shape[:-1]))
        entries = self._first_order(tags, sequences.lengths[0])
        if not (self.exhaustive and _has_built_in_rules(self.structure, self.state.multiroot)):
            entries = self._parsed(entries["emission"], sequences)
            valid &= (entries["emission"] >= 0).any(axis=1)
        return GivenTrees(given.shape, entries, valid, self.is_blank(given, valid))

    def _derivable(self, trees: GivenTrees) -> Any:
        return trees.valid  # They have been parsed already.

    def _first_order(self, tags: IntArray, lengths: IntArray) -> TreeEntries:
        words, count = self.state.shape("emission")
        return {
            "emission": ravel_padded_index((arange(words), tags), (words, count)),
            "end": tags[arange(len(tags)), lengths - 1, None],
            "start": tags[:, :1],
            "transition": ravel_padded_index((tags[:, :-1], tags[:, 1:]), (count, count)),
        }

    def _parsed(self, emissions: IntArray, sequences: Sequences) -> TreeEntries:
        """Find a subclass's other parts by a parse in which only the given tags are allowed."""
        problem = self.state.problem()._replace(sequences=sequences)
        problem = problem.reserve(2 * problem.dense_bytes)
        scores = {name: part.new_zeros(1, *part.shape[1:]) for name, part in problem.scores.items()}
        scores["emission"] = torch.log(to_indicators({"emission": emissions}, scores)["emission"])
        parses = self.state.solver.best_trees(problem.with_scores(scores), 1)
        return parses.entries


@per_class
def _has_built_in_rules(cls: type, multiroot: bool) -> bool:
    """Only then are a tree's entries known to be those of `_first_order`."""
    return repr(rules_of(cls, multiroot)) == repr(rules_of(built_in_base(cls), multiroot))
