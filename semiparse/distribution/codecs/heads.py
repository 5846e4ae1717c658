"""Trees as the head of each word, and perhaps the label of its arc."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
from torch import Tensor

from semiparse import parts
from semiparse.backends.entries import Entries, flatten, heads_from_spans
from semiparse.deduction import Part
from semiparse.distribution.codecs.codec import GivenTrees
from semiparse.distribution.codecs.columns import Column, ColumnCodec
from semiparse.distribution.codecs.projective import analyse
from semiparse.trees import LabelledTrees, Trees, with_label
from semiparse.utils.arrays import IntArray, arange

_HEAD = Column("head", "arc", axis=0, word_axis=1, is_label=False)
_LABEL = Column("label", "arc", axis=2, word_axis=1)


def _entries_in(trees: Trees, part: Part, shape: tuple[int, ...]) -> Sequence[IntArray]:
    """A user's function may give any indices, and kernels check no bounds."""
    indices = part.entries_in(trees)
    if vars(parts).get(part.name) is not part:
        is_present = reduce(np.minimum, indices) >= 0
        for axis, index, size in zip(part.axes, indices, shape, strict=True):
            if (is_present & (index >= size)).any():
                raise ValueError(f"`entries` of {part!r} gives an index {axis} past the last, {size - 1}")
    return indices


class Heads(ColumnCodec):
    hint = ": is it projective, free of cycles, and right in its number of roots?"
    columns: tuple[Column, ...] = (_HEAD,)
    first_word = 1

    def write(self, entries: Entries, shape: tuple[int, ...]) -> Any:
        if "arc" in entries:
            return self.write_column(_HEAD, entries, shape)
        if "span" not in entries:
            raise ValueError(
                f"{self.structure.__name__} must read the part 'arc' or 'span' for its trees to have heads"
            )
        size = self.state.batch.size
        return self.tensor(heads_from_spans(entries["span"], size).reshape(*shape, size))

    def _decode(self, trees: Any) -> GivenTrees:
        state, given = self.state, self.read_columns(trees)
        heads, *labels = given.arrays
        view, valid = analyse(heads, state.batch.lengths, state.multiroot)
        for array in labels:
            valid &= ~self.lacks_a_value(array)
            view = with_label(view, array)
        entries = {
            name: flatten(_entries_in(view, part, state.shape(name)), state.shape(name))
            for name, part in state.program.parts.items()
        }
        return GivenTrees(given.shape, entries, valid, self.blank(given, valid))


class CrossingHeads(Heads):
    hint = ": is it free of cycles, and right in its number of roots?"

    def _decode(self, trees: Any) -> GivenTrees:
        state, given = self.state, self.read_columns(trees)
        (heads,), size = given.arrays, state.batch.size
        above = heads.clip(0, size - 1)
        for _ in range(size.bit_length()):  # Each turn looks twice as far up.
            above = np.take_along_axis(above, above, axis=1)
        valid = ~(self.lacks_a_value(heads) | (above > 0).any(axis=1))
        if not state.multiroot:
            valid &= (heads == 0).sum(axis=1) == 1
        entries = {"arc": flatten([heads, arange(size)], state.shape("arc"))}
        return GivenTrees(given.shape, entries, valid, self.blank(given, valid))


class HeadsAndLabels(Heads):
    columns = (_HEAD, _LABEL)

    def write(self, entries: Entries, shape: tuple[int, ...]) -> LabelledTrees:
        return LabelledTrees(*(self.write_column(column, entries, shape) for column in self.columns))

    def split(self, trees: Any) -> tuple[Any, ...]:
        if isinstance(trees, Tensor | np.ndarray) or len(trees) != 2:
            raise ValueError(
                f"a tree of {self.structure.__name__} is a pair (heads, labels), each (B, N): "
                "fill the labels with UNKNOWN to leave them open"
            )
        return tuple(trees)
