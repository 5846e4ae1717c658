"""Dependency trees as arrays of heads: their siblings, their spans, and whether they are projective."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from semiparse.native import over_arrays

UNKNOWN = -2
"""In `heads`, leaves the head of a word open."""

Array = NDArray[np.int64]
Flags = NDArray[np.bool_]


class Trees(NamedTuple):
    """What a `Part` may ask of a batch of projective trees.

    Each field is an int64 array (trees, N) with one value for each word. It holds -1 at the root,
    in padding, and where the word has no such thing.

    Attributes:
        word: The word's own position.
        head: Its head.
        sibling: The dependent of its head that comes just before it, counting outward from the head.
        left: The first word of its subtree.
        right: The last word of its subtree.
    """

    word: Array
    head: Array
    sibling: Array
    left: Array
    right: Array


def analyse(heads: Array, lengths: Array, multiroot: bool) -> tuple[Trees, Flags]:
    """Describe (trees, N) heads, and say which are projective trees. The others have only -1."""
    fields, valid = np.full((5, *heads.shape), -1), np.empty(len(heads), dtype=bool)
    _analyse(
        np.ascontiguousarray(heads), lengths, multiroot, np.empty(heads.shape[1], np.int64), fields, valid
    )
    return Trees(*fields), valid


@over_arrays
def _analyse(
    heads: Array, lengths: Array, multiroot: bool, inner: Array, fields: Array, valid: Flags
) -> None:
    for t in range(len(heads)):
        n, head = lengths[t % len(lengths)], heads[t]
        sibling, left, right = fields[2, t], fields[3, t], fields[4, t]
        ok, roots = True, 0
        for d in range(1, n + 1):
            ok &= 0 <= head[d] <= n and head[d] != d
            roots += head[d] == 0
            fields[0, t, d], fields[1, t, d], left[d], right[d] = d, head[d], d, d
        ok &= multiroot or roots == 1
        for d in range(1, n + 1 if ok else 0):  # An edge is final before it is passed up.
            if head[d] > d and left[d] < left[head[d]]:
                left[head[d]] = left[d]
            mirror = n + 1 - d
            if 0 < head[mirror] < mirror and right[mirror] > right[head[mirror]]:
                right[head[mirror]] = right[mirror]
        # If each subtree touches its inner neighbour's, it nests in its head's: no cycle, no crossing.
        for outward in (1, -1):
            for h in range(n + 1):
                inner[h] = -1
            near, far = (left, right) if outward == 1 else (right, left)
            for position in range(n if ok else 0):
                d = 1 + position if outward == 1 else n - position
                h = head[d]
                if (d - h) * outward > 0:
                    ok &= near[d] == (h if inner[h] < 0 else far[inner[h]]) + outward
                    sibling[d], inner[h] = inner[h], d
        valid[t] = ok
        for d in range(0 if ok else n + 1):
            for field in range(len(fields)):
                fields[field, t, d] = -1


def heads_from_arcs(arcs: Array, size: int) -> Array:
    """(trees, E) flat entries of `arc`, padded with -1, to (trees, N) heads."""
    heads = np.full((len(arcs), size), -1)
    head = arcs // size  # Padding writes -1 to the root.
    heads[np.arange(len(arcs))[:, None], np.where(arcs < 0, 0, arcs - head * size)] = head
    return heads


def heads_from_spans(spans: Array, size: int) -> Array:
    """(trees, E) flat entries of `span`, padded with -1, to (trees, N) heads."""
    heads = np.full((len(spans), size), -1)
    _smallest_enclosing(np.ascontiguousarray(spans), np.full_like(heads, size), heads)
    return heads


@over_arrays
def _smallest_enclosing(spans: Array, widths: Array, heads: Array) -> None:
    """A word's head is the other word whose span is the narrowest around it."""
    size = heads.shape[1]
    for t in range(len(spans)):
        for slot in range(spans.shape[1]):
            flat = spans[t, slot]
            if flat >= 0:
                l, r, h = flat // size // size, flat // size % size, flat % size
                if heads[t, h] < 0:
                    heads[t, h] = 0
                for d in range(l, r + 1):
                    if d != h and r - l < widths[t, d]:
                        heads[t, d], widths[t, d] = h, r - l
