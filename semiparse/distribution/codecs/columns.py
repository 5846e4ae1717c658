"""Trees as columns that hold one number for each word, such as its head or its tag, or `UNKNOWN`."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from semiparse.backends.entries import TreeEntries
from semiparse.distribution.codecs.base import GivenTrees, PartialCodec, PartialTrees
from semiparse.distribution.state import Constraint
from semiparse.ir import I64, Builder
from semiparse.runtime.cpu import Arguments, compile_or_interpret
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import BoolArray, IntArray, minus_ones, unravel_index
from semiparse.utils.tensors import integers

_EXTENTS = [f"extent{axis}" for axis in range(64)]  # A tensor has no more axes.


class Column(NamedTuple):
    """A tree has one entry of the part for each word. The column holds that entry's index on `axis`."""

    name: str  # Such as "head", for error messages.
    part: str
    axis: int
    word_axis: int
    is_label: bool = True  # Otherwise it is a position.


class GivenColumns(NamedTuple):
    shape: tuple[int, ...]  # (*samples, B)
    arrays: list[IntArray]  # For each column (trees, words), with -1 where there is no word.


class ColumnCodec(PartialCodec):
    columns: tuple[Column, ...]  # With the word's axis, they cover all the axes of one part.
    first_word: int

    def split(self, trees: Any) -> tuple[Any, ...]:
        """What the user gave for each column."""
        return (trees,)

    def read_columns(self, trees: Any) -> GivenColumns:
        given = self._read_unchecked(trees)
        for column, array, is_bad in zip(self.columns, given.arrays, self._out_of_range(given), strict=True):
            if is_bad.any():
                tree, word = np.argwhere(is_bad)[0]
                raise ValueError(
                    f"the tree of sentence {tree % self.state.batch_size} has a {column.name} out of range, "
                    f"{array[tree, word]} at position {word}: use UNKNOWN for an open one, and `lengths` to "
                    "leave out padding"
                )
        return given

    def in_range(self, trees: Any) -> Any:
        given = self._read_unchecked(trees)
        is_bad = np.any(self._out_of_range(given), axis=(0, 2))[:, None]
        columns = [
            np.where(is_bad, -1, array).reshape(*given.shape, array.shape[1]) for array in given.arrays
        ]
        return columns if len(columns) > 1 else columns[0]

    def _read_unchecked(self, trees: Any) -> GivenColumns:
        if isinstance(trees, GivenColumns):
            return trees
        is_word, arrays, shapes = self._is_word, [], set()
        for column, given in zip(self.columns, self.split(trees), strict=True):
            array = integers(given, f"{column.name}s")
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

    def read_either(self, trees: Any) -> GivenTrees | PartialTrees:
        given = self._read_unchecked(trees)
        is_partial = any((array == UNKNOWN).any() for array in given.arrays)
        return self.read_partial(given) if is_partial else self.read(given)

    def read_partial(self, trees: Any) -> PartialTrees:
        given = self.read_columns(trees)

        batches = (array.reshape(math.prod(given.shape[:-1]), *self._is_word.shape) for array in given.arrays)
        constraints = [
            tuple(map(self.constraint, self.columns, batch)) for batch in zip(*batches, strict=True)
        ]
        return PartialTrees(given.shape, constraints)

    def constraint(self, column: Column, known: Any) -> Constraint:
        """From the column of one tree for each sentence, (B, words)."""
        axes = (slice(None) if axis == column.word_axis else None for axis in range(len(self.columns) + 1))
        return Constraint(column.part, column.axis + 1, known[:, *axes])

    def is_incomplete(self, array: IntArray) -> BoolArray:
        """(trees) whether a column is negative at some word: `UNKNOWN`, or "no tree"."""
        return (self._by_batch(array < 0) & self._is_word).any(axis=2).ravel()

    def is_blank(self, given: GivenColumns, valid: BoolArray) -> BoolArray:
        """Which trees are the marker for "no tree". A partial tree is rejected."""
        if valid.all():
            return ~valid
        for column, array in zip(self.columns, given.arrays, strict=True):
            fault = f"has UNKNOWN {column.name}s, which only log_prob and condition accept"
            self.reject((array == UNKNOWN).any(axis=1), fault)
        return (given.arrays[0] == -1).all(axis=1)

    def write_column(self, column: Column, entries: TreeEntries, shape: tuple[int, ...]) -> Tensor:
        flat, part_shape = entries[column.part], self.state.shape(column.part)
        if isinstance(flat, Tensor):
            indices, words = unravel_index(flat, part_shape), part_shape[column.word_axis]
            padded = flat.new_full((len(flat), words + 1), -1)  # The last column takes the empty slots.
            padded.scatter_(1, indices[column.word_axis].where(flat >= 0, words), indices[column.axis])
            return padded[:, :words].contiguous().view(*shape, words)
        array = minus_ones(len(flat), part_shape[column.word_axis])
        arguments = {"entries": flat, "slots": flat.shape[1], "column": array}
        arguments.update(zip(_EXTENTS, part_shape, strict=False))
        _column_kernel(len(part_shape), column.axis, column.word_axis)(len(flat), arguments)
        return self.tensor(array.reshape(*shape, array.shape[1]) if shape[1:] else array)

    def _out_of_range(self, given: GivenColumns) -> list[BoolArray]:
        """For each column, (trees, words): what is neither in range, `UNKNOWN`, nor the -1 of "no tree"."""
        out_of_range, lengths = [], self.state.batch.lengths
        for column, array in zip(self.columns, given.arrays, strict=True):
            highest = self.state.shape(column.part)[column.axis] - 1 if column.is_label else lengths[:, None]
            values = self._by_batch(array)
            is_bad = ((values < 0) | (values > highest)) & self._is_word
            if is_bad.any():
                is_a_tree = self._by_batch(given.arrays[0] != -1).any(axis=2, keepdims=True)
                is_bad &= (values != UNKNOWN) & ((values != -1) | is_a_tree)
            out_of_range.append(is_bad.reshape(array.shape))
        return out_of_range

    def _by_batch(self, array: np.ndarray) -> np.ndarray:
        """(trees, words) to (samples, B, words)."""
        return array.reshape(len(array) // (self.state.batch_size or 1), *self._is_word.shape)

    @cached_property
    def _is_word(self) -> BoolArray:
        batch, first = self.state.batch, self.first_word
        is_word = np.arange(-first, batch.size - 1) < batch.lengths[:, None]
        is_word[:, :first] = False
        return is_word


@cache
def _column_kernel(rank: int, axis: int, word_axis: int) -> Callable[[int, Arguments], None]:
    """column[tree, word] = the index on `axis` of the word's entry. NumPy would take longer than a parse."""
    b = Builder("entries_to_column")
    entries, column = b.array("entries", I64, rank=2), b.array("column", I64, rank=2)
    with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.if_(entries[b.task, slot] >= 0):
        indices = unravel_index(entries[b.task, slot], list(map(b.integer, _EXTENTS[:rank])))
        column[b.task, indices[word_axis]] = indices[axis]
    return compile_or_interpret(b.kernel)
