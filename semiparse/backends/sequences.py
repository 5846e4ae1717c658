"""All that a solver knows of a batch, apart from its scores."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from semiparse.deduction.derivations import Sentence
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.tensors import integers


class Sequences(NamedTuple):
    """Each tuple has an element for each of the structure's one or two sequences.

    For a query that may not wait for a GPU, the arrays may be tensors there. `longest` is then a bound, and a
    length that is out of range marks a sentence with any bad input.
    """

    lengths: tuple[IntArray, ...]  # (B)
    longest: tuple[int, ...]
    padded: tuple[int, ...]  # The number of positions in the scores: N, and M.
    inputs: dict[str, IntArray]  # (B, ...), contiguous, and with 0 in padding.

    @staticmethod
    def of(sentence: Sentence) -> Sequences:
        """A batch of one, without padding."""
        lengths = tuple(np.array([n], np.int64) for n in sentence.lengths)
        inputs = {name: values[None] for name, values in sentence.inputs.items()}
        return Sequences(lengths, sentence.lengths, tuple(n + 1 for n in sentence.lengths), inputs)

    def sentence(self, number: int) -> Sentence:
        lengths = tuple(int(each[number]) for each in self.lengths)
        return Sentence(lengths, {name: values[number, ...] for name, values in self.inputs.items()})

    def take(self, rows: IntArray | slice) -> Sequences:
        lengths = tuple(each[rows] for each in self.lengths)
        are_known = len(lengths[0]) and all(isinstance(each, np.ndarray) for each in lengths)
        longest = tuple(int(each.max()) for each in lengths) if are_known else self.longest
        return Sequences(lengths, longest, self.padded, {name: x[rows] for name, x in self.inputs.items()})

    def read_back(self) -> Sequences:
        """With arrays in place of any tensors."""
        lengths = tuple(integers(each, "lengths") for each in self.lengths)
        for sequence, (own, most) in enumerate(zip(lengths, self.longest, strict=True)):
            if (is_bad := (own < (sequence == 0)) | (own > most)).any():
                raise ValueError(f"sentence {is_bad.argmax()} has a length or an input that is out of range")
        inputs = {name: integers(each, name) for name, each in self.inputs.items()}
        return self._replace(lengths=lengths, inputs=inputs).take(slice(None))

    def repeat(self, count: int) -> Sequences:
        """`count` copies of the batch, one after another."""
        return self if count == 1 else self.take(np.tile(arange(len(self.lengths[0])), count))

    def as_lists(self) -> list[int] | tuple[list[int], ...]:
        """The lengths as a constructor takes them."""
        return tuple(each.tolist() for each in self.lengths) if self.lengths[1:] else self.lengths[0].tolist()
