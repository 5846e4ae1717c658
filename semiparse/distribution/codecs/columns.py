"""Trees as columns with a number for each word, such as its head or its tag. Some may be `UNKNOWN`."""

from __future__ import annotations

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from semiparse.backends.entries import Entries, to_column
from semiparse.distribution import inputs
from semiparse.distribution.codecs.codec import Codec
from semiparse.distribution.state import Known
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import BoolArray, IntArray


class Column(NamedTuple):
    """A tree has one entry of the part for each word. The column holds that entry's index on some axis."""

    name: str  # Of one number, such as "head".
    part: str
    axis: int
    word_axis: int
    is_label: bool = True  # Otherwise it is a position.


class GivenColumns(NamedTuple):
    shape: tuple[int, ...]  # (*samples, B)
    arrays: list[IntArray]  # For each column (trees, words), with -1 where there is no word.


class ColumnCodec(Codec):
    columns: tuple[Column, ...]  # With the word's, they are all the axes of one part.
    first_word: int

    def split(self, trees: Any) -> tuple[Any, ...]:
        """What the user gave for each column."""
        return (trees,)

    def read_columns(self, trees: Any) -> GivenColumns:
        given = self._read_unchecked(trees)
        for column, array, stray in zip(self.columns, given.arrays, self._strays(given), strict=True):
            if stray.any():
                tree, word = np.argwhere(stray)[0]
                raise ValueError(
                    f"the tree of sentence {tree % self.state.batch_size} has a {column.name} out of range, "
                    f"{array[tree, word]} at position {word}: use UNKNOWN for an open one, and `lengths` to "
                    "leave out padding"
                )
        return given

    def in_range(self, trees: Any) -> Any:
        given = self._read_unchecked(trees)
        is_stray = np.any(self._strays(given), axis=(0, 2))[:, None]
        columns = [
            np.where(is_stray, -1, array).reshape(*given.shape, array.shape[1]) for array in given.arrays
        ]
        return columns if len(columns) > 1 else columns[0]

    def _read_unchecked(self, trees: Any) -> GivenColumns:
        is_word, arrays, shapes = self._is_word, [], set()
        for column, given in zip(self.columns, self.split(trees), strict=True):
            array = inputs.integers(given, f"{column.name}s")
            if array.shape[-2:] != is_word.shape:
                letters, note = ("(B, N)", "; position 0 is the root") if self.first_word else ("(B, n)", "")
                raise ValueError(
                    f"{column.name}s has shape {array.shape}, "
                    f"but must end in {letters} = {is_word.shape}{note}"
                )
            arrays.append(np.where(is_word, array, -1).reshape(-1, is_word.shape[1]))
            shapes.add(array.shape[:-1])
        if len(shapes) > 1:
            raise ValueError(f"the tree's columns differ in their leading axes: {sorted(shapes)}")
        return GivenColumns(shapes.pop(), arrays)

    def read_partial(self, trees: Any) -> tuple[Known, ...]:
        """What one tree for each sentence rules out."""
        given = self.read_columns(trees)
        if len(given.shape) > 1:
            raise ValueError(
                f"{self.columns[0].name}s must have shape {given.arrays[0].shape[1:]} for each sentence, "
                "with no sample axes"
            )
        return self.masks(given)[0]

    def masks(self, given: GivenColumns) -> list[tuple[Known, ...]]:
        """For each batch of trees."""

        def known(column: Column, batch: IntArray) -> Known:
            others = set(range(len(self.columns) + 1)) - {column.word_axis}
            return Known(column.part, column.axis + 1, np.expand_dims(batch, [axis + 1 for axis in others]))

        batches = (array.reshape(math.prod(given.shape[:-1]), *self._is_word.shape) for array in given.arrays)
        return [tuple(map(known, self.columns, batch)) for batch in zip(*batches, strict=True)]

    def lacks_a_value(self, array: IntArray) -> BoolArray:
        """(trees,) whether a column is open at some word, or belongs to "no tree"."""
        return (self._by_batch(array < 0) & self._is_word).any(axis=2).ravel()

    def blank(self, given: GivenColumns, valid: BoolArray) -> BoolArray:
        """Which trees are the marker for "no tree". Any that is not valid for being partial is refused."""
        if valid.all():
            return ~valid
        for column, array in zip(self.columns, given.arrays, strict=True):
            fault = f"has UNKNOWN {column.name}s, which only log_prob and condition accept"
            self.refuse((array == UNKNOWN).any(axis=1), fault)
        return (given.arrays[0] == -1).all(axis=1)

    def write_column(self, column: Column, entries: Entries, shape: tuple[int, ...]) -> Tensor:
        array = to_column(entries[column.part], self.state.shape(column.part), column.axis, column.word_axis)
        return self.tensor(array.reshape(*shape, array.shape[1]))

    def _strays(self, given: GivenColumns) -> list[BoolArray]:
        """For each column (trees, words), what is neither in range, nor open, nor the -1 of "no tree"."""
        strays, lengths = [], self.state.batch.lengths
        for column, array in zip(self.columns, given.arrays, strict=True):
            highest = self.state.shape(column.part)[column.axis] - 1 if column.is_label else lengths[:, None]
            values = self._by_batch(array)
            stray = ((values < 0) | (values > highest)) & self._is_word
            if stray.any():
                is_a_tree = self._by_batch(given.arrays[0] != -1).any(axis=2, keepdims=True)
                stray &= (values != UNKNOWN) & ((values != -1) | is_a_tree)
            strays.append(stray.reshape(array.shape))
        return strays

    def _by_batch(self, array: np.ndarray) -> np.ndarray:
        """(trees, words) to (samples, B, words)."""
        return array.reshape(len(array) // (self.state.batch_size or 1), *self._is_word.shape)

    @cached_property
    def _is_word(self) -> BoolArray:
        batch, first = self.state.batch, self.first_word
        is_word = np.arange(-first, batch.size - 1) < batch.lengths[:, None]
        is_word[:, :first] = False
        return is_word
