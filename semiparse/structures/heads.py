"""Trees as the head of each word."""

from __future__ import annotations

from typing import Any

import numpy as np
from torch import Tensor

from semiparse.arrays import Array, Flags, positions
from semiparse.entries import Entries, flatten
from semiparse.projective import analyse, heads_from_arcs, heads_from_spans
from semiparse.structures import inputs
from semiparse.structures.codec import Codec, GivenTrees
from semiparse.trees import UNKNOWN


class Heads(Codec):
    hint = ": is it projective, free of cycles, and right in its number of roots?"

    def write(self, entries: Entries, shape: tuple[int, ...]) -> Tensor:
        size = self.state.batch.size
        if "arc" in entries:
            heads = heads_from_arcs(entries["arc"], size)
        elif "span" in entries:
            heads = heads_from_spans(entries["span"], size)
        else:
            raise ValueError(
                f"{self.structure.__name__} must read the part 'arc' or 'span' for its trees to have heads"
            )
        return self.tensor(heads.reshape(*shape, size))

    def as_array(self, given: Any) -> tuple[Array, tuple[int, ...]]:
        """(trees, N) with -1 at the root and in padding, and the leading axes that it had."""
        heads, wanted = inputs.integers(given, "heads"), (self.state.batch_size, self.state.batch.size)
        if heads.shape[-2:] != wanted:
            raise ValueError(
                f"heads has shape {heads.shape}, but must end in (B, N) = {wanted}; position 0 is the root"
            )
        return np.where(self._is_word(), heads, -1).reshape(-1, self.state.batch.size), heads.shape[:-1]

    def read_partial(self, given: Any) -> Array:
        """(B, N) heads, of which some may be `UNKNOWN`."""
        heads, shape = self.as_array(given)
        if len(shape) > 1:
            raise ValueError(
                f"heads must have shape {heads.shape[1:]} for each sentence, with no sample axes"
            )
        stray = (
            self._is_word() & (heads != UNKNOWN) & ((heads < 0) | (heads > self.state.batch.lengths[:, None]))
        )
        faulty = stray.any(axis=1) & (heads != -1).any(axis=1)
        self.refuse(faulty, "has a head out of range: use UNKNOWN for an open one")
        return heads

    def _decode(self, trees: Any) -> GivenTrees:
        state, (heads, shape) = self.state, self.as_array(trees)
        view, valid = analyse(heads, state.batch.lengths, state.multiroot)
        blank = ~valid
        if blank.any():
            self.refuse(
                (heads == UNKNOWN).any(axis=1), "has UNKNOWN heads, which only log_prob and condition accept"
            )
            blank = (heads == -1).all(axis=1)
        entries = {
            name: flatten(part.entries_in(view), state.batch.size)
            for name, part in state.program.parts.items()
        }
        return GivenTrees(shape, entries, valid, blank)

    def _is_word(self) -> Flags:
        position = positions(self.state.batch.size)
        return (position > 0) & (position <= self.state.batch.lengths[:, None])
