"""Trees as lists of the part entries that they use: the sparse form of their indicators.

For each part there is an array (trees, E) of flat indices into one sentence's scores, padded with -1.
The batch axis varies fastest, so tree t belongs to sentence t % B. In a query that may not wait for a GPU,
the arrays are tensors there.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.utils.arrays import IntArray, arange, minus_ones
from semiparse.utils.tensors import flatten_rows, large_zeros

TreeEntries = dict[str, IntArray]


def total_score(
    scores: Mapping[str, Tensor], entries: TreeEntries, dtype: torch.dtype | None = None
) -> Tensor:
    """(trees) the sum of the scores of each tree's entries."""
    picked, device = [], next(iter(scores.values())).device
    flats = [torch.as_tensor(flat, device=device) for flat in entries.values()]
    trees = torch.arange(len(flats[0]), device=device)[:, None]
    for name, flat in zip(entries, flats, strict=True):
        rows, *shape = scores[name].shape
        picked.append(_take(scores[name], flat.clamp(min=0) + trees % (rows or 1) * math.prod(shape)))
    return torch.cat(picked, dim=1).masked_fill_(torch.cat(flats, dim=1) < 0, 0).sum(dim=1, dtype=dtype)


def _take(part: Tensor, flat: Tensor) -> Tensor:
    """`take` does not copy a strided part, but on CUDA only indexing has a deterministic gradient."""
    if not part.numel():  # The second sequence may be empty. Every index is then padding.
        return part.sum().expand(flat.shape)
    return part.take(flat) if part.is_cpu else part.flatten()[flat]


def to_indicators(entries: TreeEntries, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(trees, ...) for each part: how often each tree uses each entry."""
    indicators = {}
    for name, array in entries.items():
        part, flat = like[name], torch.as_tensor(array, device=like[name].device)
        counts = large_zeros(part, len(flat), part.shape[1:].numel())
        if counts.numel():
            counts.scatter_add_(1, flat.clamp(min=0), (flat >= 0).to(part))
        indicators[name] = counts.view(len(flat), *part.shape[1:])
    return indicators


def from_indicators(indicators: Tensor) -> IntArray:
    """The entries of one part, from its indicators (trees, ...)."""
    dense = flatten_rows(indicators.detach())
    found = dense.nonzero() if dense.is_contiguous() else dense.T.nonzero().flip(1)  # Scan in memory order.
    rows = found.repeat_interleave(dense[found[:, 0], found[:, 1]].long(), dim=0).cpu().numpy()
    tree, flat = rows[np.argsort(rows[:, 0], kind="stable")].T
    slot = arange(len(tree)) - np.searchsorted(tree, tree)
    entries = minus_ones(len(dense), slot.max(initial=0) + 1)
    entries[tree, slot] = flat
    return entries


def rows_of(counts: Tensor) -> Tensor:
    """Like `nonzero`, but with each row repeated as often as its count."""
    found = counts.nonzero()
    return found.repeat_interleave(counts[found.unbind(1)].long(), dim=0)


def stack(arrays: Sequence[Any]) -> Any:
    """Concatenate arrays (trees, E) whose E may differ."""
    shape, row = (sum(map(len, arrays)), max(array.shape[1] for array in arrays)), 0
    entries = arrays[0].new_full(shape, -1) if isinstance(arrays[0], Tensor) else minus_ones(*shape)
    for array in arrays:
        entries[row : row + len(array), : array.shape[1]] = array
        row += len(array)
    return entries


def concatenate(first: TreeEntries, second: TreeEntries) -> TreeEntries:
    """The trees of `first`, and then those of `second`."""
    return {name: stack([flat, second[name]]) for name, flat in first.items()}


def same_trees(pairs: TreeEntries) -> Any:
    """(trees / 2) whether each tree of the first half has the same entries as its match in the second."""
    same: Any = True
    for flat in pairs.values():
        ordered: Any = flat.sort().values if isinstance(flat, Tensor) else np.sort(flat)
        same = (ordered[: len(flat) // 2] == ordered[len(flat) // 2 :]).all(1) & same
        if isinstance(same, np.ndarray) and not same.any():
            break
    return same
