"""Dependency trees as arrays of heads: their siblings, their spans, and whether they are projective."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

UNKNOWN = -2
"""In `heads`, leaves the head of a word open."""

Array = NDArray[np.int64]


class Trees:
    """What a `Part` may ask of a batch of projective trees.

    Each attribute is an int64 array of shape (trees, N) with one value for each word. It holds -1
    at the root, in padding and where the word has no such thing.
    """

    def __init__(self, heads: Array) -> None:
        self.head = heads
        """The head of the word."""
        self.word = np.where(heads < 0, -1, np.arange(heads.shape[1]))
        """The position of the word."""
        # From here on a node is a position in the flattened batch.
        self._root = np.arange(0, heads.size, heads.shape[1])[:, None]
        self._dependents = np.flatnonzero(heads >= 0)
        self._governors = (heads + self._root).ravel()[self._dependents]

    @cached_property
    def sibling(self) -> Array:
        """The dependent of the same head that comes just before the word, counting outward from the head."""
        return self._positions(self._inner_neighbours, hide=self._inner_neighbours == self._parents)

    @cached_property
    def left(self) -> Array:
        """The first word of the word's subtree."""
        return self._positions(self._edges[0])

    @cached_property
    def right(self) -> Array:
        """The last word of the word's subtree."""
        return self._positions(self._edges[1])

    @cached_property
    def _parents(self) -> Array:
        return (self.head + self._root).ravel()

    @cached_property
    def _inner_neighbours(self) -> Array:
        """For each word its sibling or, failing that, its head."""
        # Sorted by head and position, a family stands in order, with the head's place in the middle.
        order = np.argsort(self._governors, kind="stable")
        words, heads = self._dependents[order], self._governors[order]
        related = heads[1:] == heads[:-1]
        neighbours = self._parents.copy()
        rightward, leftward = related & (words[:-1] > heads[1:]), related & (words[1:] < heads[1:])
        neighbours[words[1:][rightward]] = words[:-1][rightward]
        neighbours[words[:-1][leftward]] = words[1:][leftward]
        return neighbours

    @cached_property
    def _edges(self) -> tuple[Array, Array]:
        """The ends of each subtree, found by following outermost dependents in doubling hops."""
        first = np.arange(self.head.size)
        last = first.copy()
        np.minimum.at(first, self._governors, self._dependents)
        np.maximum.at(last, self._governors, self._dependents)
        for _ in range((self.head.shape[1] - 1).bit_length()):
            first, last = first[first], last[last]
        return first, last

    def _positions(self, nodes: Array, hide: NDArray[np.bool_] | bool = False) -> Array:
        absent = (self.head.ravel() < 0) | hide
        return np.where(absent.reshape(self.head.shape), -1, nodes.reshape(self.head.shape) - self._root)


def is_projective(trees: Trees) -> NDArray[np.bool_]:
    """Whether each tree has no cycle and no crossing arcs.

    That is so when each subtree touches its inner neighbour's, which nests it strictly in its head's.
    """
    words, heads = trees._dependents, trees._governors
    first, last = trees._edges
    inner = trees._inner_neighbours[words]
    after = np.where(inner == heads, heads, last[inner]) + 1
    before = np.where(inner == heads, heads, first[inner]) - 1
    touches = np.where(words > heads, first[words] == after, last[words] == before)
    projective = np.ones(len(trees.head), dtype=bool)
    projective[words[~touches] // trees.head.shape[1]] = False
    return projective


def heads_from_arcs(arcs: Array, size: int) -> Array:
    """(trees, E) flat entries of `arc`, padded with -1, to (trees, N) heads."""
    heads = np.full((len(arcs), size), -1)
    head = arcs // size  # Padding writes -1 to the root.
    heads[np.arange(len(arcs))[:, None], np.where(arcs < 0, 0, arcs - head * size)] = head
    return heads


def heads_from_spans(spans: Array, size: int) -> Array:
    """(trees, E) flat entries of `span`, padded with -1, to (trees, N) heads."""
    tree, slot = np.nonzero(spans >= 0)
    flat, root = spans[tree, slot], tree * size
    bounds = flat // size
    left = bounds // size
    right, word = bounds - left * size, flat - bounds * size
    nodes = len(spans) * size + 1
    covering = np.cumsum(
        np.bincount(root + left, minlength=nodes) - np.bincount(root + right + 1, minlength=nodes)
    )
    depth = covering[root + word]
    # Among the subtrees one level up, the head's is the last to start at or before the word.
    keys = depth * nodes + root + left
    order = np.argsort(keys)
    above = order[np.searchsorted(keys[order], keys - nodes, side="right") - 1]
    heads = np.full((len(spans), size), -1)
    heads[tree, word] = np.where(depth > 1, word[above], 0)
    return heads
