"""The parts of a dependency tree."""

import numpy as np

from semiparse.deduction import Part
from semiparse.trees import Trees
from semiparse.utils.arrays import IntArray

__all__ = ["arc", "go", "grand", "grand_sib", "labelled_arc", "left", "right", "sib", "span", "stop"]

arc = Part("arc", "h d", lambda tree: (tree.head, tree.word))
"""h is the head of d."""

labelled_arc = Part("arc", "h d l:label", lambda tree: (tree.head, tree.word, tree.label))
"""h is the head of d, by the label l. A `labelled` class reads it in place of `arc`."""

sib = Part("sib", "h s d", lambda tree: (tree.head, tree.sibling, tree.word))
"""s and d are adjacent dependents on one side of h, s the nearer."""

span = Part("span", "l r h", lambda tree: (tree.left, tree.right, tree.word))
"""The subtree of word h covers exactly the words l..r."""

left = Part("left", "h l", lambda tree: (tree.word, tree.left))
"""The subtree of word h starts at word l."""

right = Part("right", "h r", lambda tree: (tree.word, tree.right))
"""The subtree of word h ends at word r."""

grand = Part("grand", "g h d", lambda tree: (tree.grandparent, tree.head, tree.word))
"""g, which may be the root, is the head of h, and h is the head of d."""

grand_sib = Part("grand_sib", "g h s d", lambda tree: (tree.grandparent, tree.head, tree.sibling, tree.word))
"""g is the head of h, and s and d are adjacent dependents on one side of h, s the nearer."""


def _go_entries(tree: Trees) -> tuple[IntArray, IntArray, IntArray]:
    return np.where(tree.head > 0, tree.head, -1), (tree.word > tree.head) * 1, (tree.sibling >= 0) * 1


def _stop_entries(tree: Trees) -> tuple[IntArray, IntArray, IntArray]:
    words, edges = np.hstack([tree.word, tree.word]), np.hstack([tree.left, tree.right])
    return words, np.hstack([0 * tree.word, 0 * tree.word + 1]), (edges != words) * 1


go = Part("go", "h side:2 valence:2", _go_entries)
"""Word h takes a dependent on its left (side 0) or right (1), having none there (valence 0) or some (1)."""

stop = Part("stop", "h side:2 valence:2", _stop_entries)
"""Word h takes no more dependents on that side, having none there (valence 0) or some (1)."""
