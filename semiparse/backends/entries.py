"""Trees as lists of the part entries that they contain: the sparse form of 0/1 indicators.

For each part there is an array (trees, E) of positions in one sentence's flattened scores, padded
with -1. Trees run over sample axes first, so tree t belongs to sentence t % B. The trees that
Triton's kernels find are tensors, and stay on their device.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from semiparse.backends.targets import HOST, target_of
from semiparse.ir import F32, F64, I32, I64, Builder, DType, Kernel, maximum, where
from semiparse.runtime.cpu import jit_is_allowed
from semiparse.utils.arrays import IntArray, arange, minus_ones

Entries = dict[str, IntArray]


def ravel_index(indices: Sequence[Any], shape: Sequence[Any]) -> Any:
    """For numbers, arrays and a kernel's values alike."""
    flat = indices[0]
    for index, extent in zip(indices[1:], shape[1:], strict=True):
        flat = flat * extent + index
    return flat


def unravel_index(flat: Any, shape: Sequence[Any]) -> list[Any]:
    """The inverse of `ravel_index`. NumPy 2.4's `unravel_index` is wrong for a long array (N, 1)."""
    indices = [flat]
    for extent in shape[:0:-1]:
        indices[:1] = indices[0] // extent, indices[0] % extent
    return indices


def flatten(indices: Sequence[IntArray], shape: Sequence[int]) -> IntArray:
    """One array for each axis to flat positions. A -1 on any axis marks an absent entry."""
    flat = ravel_index([np.asarray(indices[0], np.int64), *indices[1:]], shape)
    return np.where(reduce(np.minimum, indices) < 0, -1, flat)


def total_score(scores: Mapping[str, Tensor], entries: Entries, dtype: torch.dtype | None = None) -> Tensor:
    """(trees,) the sum of the scores of each tree's entries."""
    picked, device, first = [], next(iter(scores.values())).device, next(iter(entries.values()))
    is_array = isinstance(first, np.ndarray)
    trees = (arange(len(first)) if is_array else torch.arange(len(first), device=device))[:, None]
    for name, flat in entries.items():
        rows, *shape = scores[name].shape
        in_batch = flat * (flat > 0) + trees % (rows or 1) * math.prod(shape)
        picked.append(_taken(scores[name], torch.as_tensor(in_batch, device=device)))
    joined = (
        np.concatenate(list(entries.values()), axis=1)
        if is_array
        else torch.cat(list(entries.values()), dim=1)
    )
    padding = torch.as_tensor(joined < 0, device=device)
    return torch.cat(picked, dim=1).masked_fill_(padding, 0).sum(dim=1, dtype=dtype)


def _taken(part: Tensor, flat: Tensor) -> Tensor:
    """`take` copies no strided part, but on CUDA only the gradient of indexing is added in a fixed order."""
    return part.take(flat) if part.is_cpu else part.flatten()[flat]


def to_indicators(entries: Entries, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(trees, N, ...) for each part: how often each tree contains each entry."""
    return {
        name: _counts(flat, like[name]).unflatten(1, like[name].shape[1:]) for name, flat in entries.items()
    }


def _counts(flat: IntArray, like: Tensor) -> Tensor:
    target, size = target_of(flat), like.shape[1:].numel()
    if target is HOST:
        on_device = torch.from_numpy(flat).to(like.device)
        return like.new_zeros(len(flat), size).scatter_add_(
            1, on_device.clamp(min=0), (on_device >= 0).to(like)
        )
    counts = like.new_empty(len(flat), size)
    # One launch, where PyTorch would take five.
    kernel = target.compiled(_counts_kernel, F64 if like.dtype == torch.float64 else F32)
    target.launch(
        kernel, len(flat), {"entries": flat, "slots": flat.shape[1], "counts": counts, "size": size}
    )
    return counts


def _counts_kernel(dtype: DType, lanes: int) -> Kernel:
    b = Builder("to_counts", lanes)
    entries, counts = b.array("entries", I64, rank=2), b.array("counts", dtype, rank=2)
    counts.clear((b.task, 0), b.integer("size"))
    with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.if_(entries[b.task, slot] >= 0):
        counts.accumulate((b.task, entries[b.task, slot]), 1.0)
    return b.finish()


def to_column(flat: IntArray, shape: tuple[int, ...], axis: int, word_axis: int) -> IntArray:
    """(trees, words) the index on `axis` of each word's entry, and -1 for a word that has none."""
    target = target_of(flat)
    column = target.minus_ones(len(flat), shape[word_axis])
    if target is HOST and not jit_is_allowed():
        indices = unravel_index(flat[flat >= 0], shape)
        column[(flat >= 0).nonzero()[0], indices[word_axis]] = indices[axis]
        return column
    arguments = {"entries": flat, "slots": flat.shape[1], "column": column}
    arguments.update(zip(_extents(len(shape)), shape, strict=True))
    target.launch(target.compiled(_column_kernel, len(shape), axis, word_axis), len(flat), arguments)
    return column


@cache
def _extents(rank: int) -> list[str]:
    return [f"extent{number}" for number in range(rank)]


def _column_kernel(rank: int, axis: int, word_axis: int, lanes: int = 8) -> Kernel:
    b = Builder("to_column", lanes)
    entries, column = b.array("entries", I64, rank=2), b.array("column", I64, rank=2)
    with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.if_(entries[b.task, slot] >= 0):
        indices = unravel_index(entries[b.task, slot], list(map(b.integer, _extents(rank))))
        column[b.task, indices[word_axis]] = indices[axis]
    return b.finish()


def heads_from_spans(spans: IntArray, size: int) -> IntArray:
    """(trees, E) flat entries of `span`, padded with -1, to (trees, N) heads."""
    target = target_of(spans)
    if target is HOST and not jit_is_allowed():
        return _from_spans_in_numpy(spans, size)
    heads = target.empty((len(spans), size), I64)
    arguments = {"spans": spans, "slots": spans.shape[1], "size": size, "heads": heads}
    target.launch(target.compiled(_from_spans), len(spans), arguments)
    return heads


def _from_spans(lanes: int = 8) -> Kernel:
    """A word's head is the other word whose span is the narrowest around it."""
    b = Builder("heads_from_spans", lanes)
    spans, heads = b.array("spans", I64, rank=2), b.array("heads", I64, rank=2, contiguous=True)
    size = b.integer("size")
    with b.lane_loop("d", 0, size - 1) as (first, lane):
        d, head = lane.numbers() + first.to(I32), b.variable("head", -1, I32, vector=True)
        narrowest = b.variable("narrowest", size.to(I32), vector=True)
        with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.if_(spans[b.task, slot] >= 0):
            l, r, h = (index.to(I32) for index in unravel_index(spans[b.task, slot], [size] * 3))
            is_nearer = (d >= l) & (d <= r) & (d != h) & (r - l < narrowest.value)
            head.value = where(is_nearer, h, where(d == h, maximum(head.value, 0), head.value))
            narrowest.value = where(is_nearer, r - l, narrowest.value)
        heads[b.task, first + lane] = head.value.to(I64)
    return b.finish()


def _from_spans_in_numpy(spans: IntArray, size: int) -> IntArray:
    heads, d = minus_ones(len(spans), size), arange(size)
    narrowest = np.full_like(heads, size)
    for span in spans.T[:, :, None]:
        l, r, h = unravel_index(span, [size] * 3)
        is_nearer = (span >= 0) & (d >= l) & (d <= r) & (d != h) & (r - l < narrowest)
        heads = np.where(is_nearer, h, np.where((span >= 0) & (d == h), heads.clip(min=0), heads))
        narrowest = np.where(is_nearer, r - l, narrowest)
    return heads


def from_indicators(indicators: Tensor) -> IntArray:
    """The entries of one part, from its (trees, N, ...) indicators."""
    dense = indicators.detach().flatten(1)
    found = dense.nonzero() if dense.is_contiguous() else dense.T.nonzero().flip(1)  # Scan in memory order.
    rows = found.repeat_interleave(dense[found[:, 0], found[:, 1]].long(), dim=0).cpu().numpy()
    tree, flat = rows[np.argsort(rows[:, 0], kind="stable")].T
    slot = arange(len(tree)) - np.searchsorted(tree, tree)
    entries = minus_ones(len(dense), slot.max(initial=0) + 1)
    entries[tree, slot] = flat
    return entries


def rows_of(counts: Tensor) -> Tensor:
    """The indices of each entry, once for each time that it is counted."""
    found = counts.nonzero()
    return found.repeat_interleave(counts[found.unbind(1)].long(), dim=0)


def stack(arrays: Sequence[IntArray]) -> IntArray:
    """Arrays (trees, E) whose E may differ, one after another."""
    entries = minus_ones(sum(map(len, arrays)), max(array.shape[1] for array in arrays))
    row = 0
    for array in arrays:
        entries[row : row + len(array), : array.shape[1]] = array
        row += len(array)
    return entries


def on_host(entries: Entries) -> Entries:
    return {
        name: flat if isinstance(flat, np.ndarray) else flat.numpy(force=True)
        for name, flat in entries.items()
    }


def paired(found: Entries, given: Entries) -> Entries:
    """The trees that were found, then as many given ones. They all lie where those `found` do."""
    return {name: _paired(flat, given[name]) for name, flat in found.items()}


def _paired(found: IntArray, given: IntArray) -> IntArray:
    if isinstance(found, np.ndarray):
        return stack([found, given])
    both = found, torch.as_tensor(given, device=found.device)
    slots = max(each.shape[1] for each in both)
    return torch.cat([pad(each, (0, slots - each.shape[1]), value=-1) for each in both])


def same_trees(pairs: Entries) -> IntArray:
    """(trees,) whether the two that were `paired` hold the same entries, in whatever order."""
    same: IntArray = True
    for flat in pairs.values():
        is_array, half = isinstance(flat, np.ndarray), len(flat) // 2
        ordered = np.sort(flat) if is_array else flat.sort().values
        same = same & (ordered[:half] == ordered[half:]).all(1)
        if is_array and not same.any():  # A device would have to be waited for.
            break
    return same
