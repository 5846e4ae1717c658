"""The parts of a dependency tree that the paper scores."""

from semiparse.deduction import Part

__all__ = ["arc", "left", "right", "sib", "span"]

arc = Part("arc", "h d", lambda tree: (tree.head, tree.word))
"""h is the head of d."""

sib = Part("sib", "h s d", lambda tree: (tree.head, tree.sibling, tree.word))
"""s and d are adjacent dependents on one side of h, s the nearer."""

span = Part("span", "l r h", lambda tree: (tree.left, tree.right, tree.word))
"""The subtree of word h covers exactly the words l..r."""

left = Part("left", "h l", lambda tree: (tree.word, tree.left))
"""The subtree of word h starts at word l."""

right = Part("right", "h r", lambda tree: (tree.word, tree.right))
"""The subtree of word h ends at word r."""
