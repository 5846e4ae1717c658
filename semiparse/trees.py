"""Dependency trees as arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from semiparse.utils.arrays import IntArray

if TYPE_CHECKING:
    from torch import Tensor

UNKNOWN = -2
"""In a tree, leaves a word's head, label or tag open."""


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
        grandparent: The head of its head.
        label: The label of the arc into it. Only a structure with labelled arcs has this.
    """

    word: IntArray
    head: IntArray
    sibling: IntArray
    left: IntArray
    right: IntArray

    @property
    def grandparent(self) -> IntArray:
        return np.take_along_axis(self.head, np.maximum(self.head, 0), axis=1)


class _TreesWithLabels(Trees):
    label: IntArray


def with_label(trees: Trees, label: IntArray) -> Trees:
    """It still unpacks as five fields."""
    view = _TreesWithLabels(*trees)
    view.label = np.where(trees.word < 0, -1, label)
    return view


class LabelledTrees(NamedTuple):
    """The trees of a `labelled` structure. Any pair will do where one is passed in.

    Attributes:
        heads: int64 (B, N), with -1 at the root and in padding.
        labels: The label of the arc into each word, likewise.
    """

    heads: Tensor
    labels: Tensor
