"""Dependency trees as arrays."""

from __future__ import annotations

from typing import NamedTuple

from semiparse.arrays import Array

UNKNOWN = -2
"""In `heads`, leaves the head of a word open."""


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
