"""Trees as lists of the part entries that they contain: the sparse form of 0/1 indicators.

For each part there is an array (trees, E) of positions in one sentence's flattened scores, padded
with -1. Trees run over sample axes first, so tree t belongs to sentence t % B.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from semiparse.trees import Array

Entries = dict[str, Array]


def flatten(indices: Sequence[Array], size: int) -> Array:
    """One array for each axis to flat positions. A -1 on any axis marks an absent entry."""
    flat = least = indices[0]
    for index in indices[1:]:
        flat, least = flat * size + index, np.minimum(least, index)
    return np.where(least < 0, -1, flat)


def total_score(scores: Mapping[str, Tensor], entries: Entries) -> Tensor:
    """(trees,) the sum of the scores of each tree's entries."""
    picked = []
    for name, flat in entries.items():
        part = scores[name]
        starts = np.arange(len(flat)) % max(len(part), 1) * part.shape[1:].numel()
        positions = torch.from_numpy(np.maximum(flat, 0) + starts[:, None]).to(part.device)
        picked.append(part.take(positions))
    absent = np.concatenate(list(entries.values()), axis=1) < 0
    return torch.cat(picked, dim=1).masked_fill(torch.from_numpy(absent).to(part.device), 0).sum(dim=1)


def to_indicators(entries: Entries, like: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """(trees, N, ...) for each part: how often each tree contains each entry."""
    indicators = {}
    for name, flat in entries.items():
        shape = like[name].shape[1:]
        positions = torch.from_numpy(flat).to(like[name].device)
        counts = like[name].new_zeros(len(flat), shape.numel())
        counts.scatter_add_(1, positions.clamp(min=0), (positions >= 0).to(counts))
        indicators[name] = counts.unflatten(1, shape)
    return indicators


def from_indicators(indicators: Tensor) -> Array:
    """The entries of one part, from its (trees, N, ...) indicators."""
    dense = indicators.detach().flatten(1)
    found = dense.nonzero()
    tree, flat = found.repeat_interleave(dense[found[:, 0], found[:, 1]].long(), dim=0).cpu().numpy().T
    slot = np.arange(len(tree)) - np.searchsorted(tree, tree)
    entries = np.full((len(dense), slot.max(initial=0) + 1), -1)
    entries[tree, slot] = flat
    return entries


def stack(arrays: Sequence[Array]) -> Array:
    """Arrays (trees, E) whose E may differ, one after another."""
    entries = np.full((sum(map(len, arrays)), max(array.shape[1] for array in arrays)), -1)
    row = 0
    for array in arrays:
        entries[row : row + len(array), : array.shape[1]] = array
        row += len(array)
    return entries


def same_trees(first: Entries, second: Entries) -> NDArray[np.bool_]:
    """(trees,) whether both hold the same entries, in whatever order."""
    agreements = []
    for name, flat in first.items():
        one, other = np.split(np.sort(stack([flat, second[name]]), axis=1), 2)
        agreements.append((one == other).all(axis=1))
    return np.all(agreements, axis=0)
