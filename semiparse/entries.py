"""Trees as lists of the part entries that they contain: the sparse form of 0/1 indicators.

For each part there is an array (trees, E) of positions in one sentence's flattened scores, padded
with -1. Trees run over sample axes first, so tree t belongs to sentence t % B.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.arrays import Array, Flags, absent, positions
from semiparse.kernels import I64, Builder
from semiparse.kernels.native import Function

Entries = dict[str, Array]


def flat_index(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    """For numbers, arrays and a kernel's values alike."""
    flat = indices[0]
    for index, extent in zip(indices[1:], shape[1:], strict=True):
        flat = flat * extent + index
    return flat


def indices_of(flat: Any, shape: Sequence[Any]) -> list[Any]:
    """The inverse of `flat_index`. NumPy 2.4's `unravel_index` is wrong for a long array (N, 1)."""
    indices = [flat]
    for extent in shape[:0:-1]:
        indices[:1] = indices[0] // extent, indices[0] % extent
    return indices


def flatten(indices: Sequence[Array], shape: Sequence[int]) -> Array:
    """One array for each axis to flat positions. A -1 on any axis marks an absent entry."""
    flat = flat_index([np.asarray(indices[0], np.int64), *indices[1:]], shape)
    return np.where(reduce(np.minimum, indices) < 0, -1, flat)


def total_score(scores: Mapping[str, Tensor], entries: Entries, dtype: torch.dtype | None = None) -> Tensor:
    """(trees,) the sum of the scores of each tree's entries."""
    picked, like = [], next(iter(scores.values()))
    trees = positions(len(next(iter(entries.values()))))[:, None]
    for name, flat in entries.items():
        rows, *shape = scores[name].shape
        in_batch = np.maximum(flat, 0) + trees % (rows or 1) * math.prod(shape)
        picked.append(scores[name].take(torch.as_tensor(in_batch, device=like.device)))
    padding = torch.as_tensor(np.concatenate(list(entries.values()), axis=1) < 0, device=like.device)
    return torch.cat(picked, dim=1).masked_fill_(padding, 0).sum(dim=1, dtype=dtype)


def to_indicators(entries: Entries, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(trees, N, ...) for each part: how often each tree contains each entry."""
    indicators = {}
    for name, flat in entries.items():
        shape = like[name].shape[1:]
        on_device = torch.from_numpy(flat).to(like[name].device)
        counts = like[name].new_zeros(len(flat), shape.numel())
        counts.scatter_add_(1, on_device.clamp(min=0), (on_device >= 0).to(counts))
        indicators[name] = counts.unflatten(1, shape)
    return indicators


def to_column(flat: Array, shape: tuple[int, ...], axis: int, word_axis: int) -> Array:
    """(trees, words) the index on `axis` of each word's entry, and -1 for a word that has none."""
    column = absent(len(flat), shape[word_axis])
    extents = {f"extent{number}": extent for number, extent in enumerate(shape)}
    kernel = _column_kernel(len(shape), axis, word_axis)
    kernel(len(flat), entries=flat, slots=flat.shape[1], column=column, **extents)
    return column


@cache
def _column_kernel(rank: int, axis: int, word_axis: int) -> Function:
    b = Builder("to_column")
    entries, column = b.array("entries", I64, rank=2), b.array("column", I64, rank=2)
    with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.when(entries[b.task, slot] >= 0):
        indices = indices_of(entries[b.task, slot], [b.integer(f"extent{number}") for number in range(rank)])
        column[b.task, indices[word_axis]] = indices[axis]
    return Function(b.finish())


def from_indicators(indicators: Tensor) -> Array:
    """The entries of one part, from its (trees, N, ...) indicators."""
    dense = indicators.detach().flatten(1)
    found = dense.nonzero() if dense.is_contiguous() else dense.T.nonzero().flip(1)  # Scan in memory order.
    rows = found.repeat_interleave(dense[found[:, 0], found[:, 1]].long(), dim=0).cpu().numpy()
    tree, flat = rows[np.argsort(rows[:, 0], kind="stable")].T
    slot = positions(len(tree)) - np.searchsorted(tree, tree)
    entries = absent(len(dense), slot.max(initial=0) + 1)
    entries[tree, slot] = flat
    return entries


def rows_of(counts: Tensor) -> Tensor:
    """The indices of each entry, once for each time that it is counted."""
    found = counts.nonzero()
    return found.repeat_interleave(counts[found.unbind(1)].long(), dim=0)


def stack(arrays: Sequence[Array]) -> Array:
    """Arrays (trees, E) whose E may differ, one after another."""
    entries = absent(sum(map(len, arrays)), max(array.shape[1] for array in arrays))
    row = 0
    for array in arrays:
        entries[row : row + len(array), : array.shape[1]] = array
        row += len(array)
    return entries


def same_trees(first: Entries, second: Entries) -> Flags:
    """(trees,) whether both hold the same entries, in whatever order."""
    same = np.ones(len(next(iter(first.values()))), dtype=bool)
    for name, flat in first.items():
        if same.any():
            both = np.sort(stack([flat, second[name]]), axis=1)
            same &= (both[: len(flat)] == both[len(flat) :]).all(axis=1)
    return same
