"""Headed spans alone (Yang and Tu, 2021). An item [i,j] lies between boundaries: it covers words i+1..j."""

from semiparse.deduction import GOAL, Index, Item, Rule, rule
from semiparse.distribution.dependency import DependencyStructure
from semiparse.parts import span
from semiparse.structures.eisner_satta import EisnerSatta

tree = Item("tree", "i j")  # One whole subtree.
forest = Item("forest", "i j")  # Whole subtrees side by side.


class HeadedSpan(DependencyStructure, exhaustive=True):
    """A tree as its headed spans, in O(n³). Scores `span`.

    Its rules never mention an arc, so queries about arcs run `EisnerSatta`'s, in O(n⁴).
    """

    _with_arcs = EisnerSatta

    @rule
    def axiom(self, i: Index) -> Rule:
        return Rule(forest[i, i])

    @rule
    def tree(self, i: Index, h: Index, j: Index) -> Rule:
        return Rule(tree[i, j], forest[i, h - 1] * forest[h, j] * span[i + 1, j, h], i < h <= j)

    @rule
    def forest(self, i: Index, k: Index, j: Index) -> Rule:
        # A forest grows at one end only, so that it has one derivation.
        return Rule(forest[i, j], forest[i, k] * tree[k, j], i <= k < j)

    @rule(multiroot=False)
    def goal(self, n: Index) -> Rule:
        return Rule(GOAL, tree[0, n])

    @rule(multiroot=True)
    def multiroot_goal(self, n: Index) -> Rule:
        return Rule(GOAL, forest[0, n])
