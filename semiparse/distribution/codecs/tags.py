"""Trees as the tag of each word."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import Entries, flatten, on_host, to_indicators
from semiparse.deduction.kinds import WORD
from semiparse.deduction.reading import parts_of
from semiparse.distribution.codecs.codec import GivenTrees
from semiparse.distribution.codecs.columns import Column, ColumnCodec
from semiparse.distribution.state import State
from semiparse.utils.arrays import IntArray, arange

_TAG = Column("tag", "emission", axis=1, word_axis=0)


class Tags(ColumnCodec):
    hint = ": do the rules allow each word's tag there?"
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

    def write(self, entries: Entries, shape: tuple[int, ...]) -> Tensor:
        return self.write_column(_TAG, entries, shape)

    def _decode(self, trees: Any) -> GivenTrees:
        given = self.read_columns(trees)
        valid = ~self.lacks_a_value(given.arrays[0])
        tags = np.where(valid[:, None], given.arrays[0], -1)
        lengths = np.tile(self.state.batch.lengths, math.prod(given.shape[:-1]))
        entries = self._first_order(tags, lengths)
        if not (self.exhaustive and entries.keys() == self.state.program.parts.keys()):
            entries = self._parsed(entries["emission"], lengths)
            valid &= (entries["emission"] >= 0).any(axis=1)
        return GivenTrees(given.shape, entries, valid, self.blank(given, valid))

    def _derived(self, trees: GivenTrees) -> Any:
        return trees.valid  # They have been parsed already.

    def _first_order(self, tags: IntArray, lengths: IntArray) -> Entries:
        words, count = self.state.shape("emission")
        return {
            "emission": flatten((arange(words), tags), (words, count)),
            "end": np.take_along_axis(tags, lengths[:, None] - 1, axis=1),
            "start": tags[:, :1],
            "transition": flatten((tags[:, :-1], tags[:, 1:]), (count, count)),
        }

    def _parsed(self, emissions: IntArray, lengths: IntArray) -> Entries:
        """A subclass's rules tell what else a tree contains, once they may use only its tags."""
        problem = self.state.problem()._replace(lengths=lengths)
        problem = problem.reserve(2 * problem.dense_bytes)
        scores = {name: part.new_zeros(1, *part.shape[1:]) for name, part in problem.scores.items()}
        scores["emission"] = torch.log(to_indicators({"emission": emissions}, scores)["emission"])
        parses = self.state.solver.best_trees(problem.with_scores(scores), 1)
        return on_host(parses.entries)
