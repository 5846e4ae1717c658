"""Eisner's algorithm, its second-order form, and both with split headed spans (Figure 3 of the paper).

An item is half a subtree. In `_r` items the head is i, and in `_l` items it is j.
"""

from semiparse.deduction import GOAL, Index, Item, Rule, rule
from semiparse.distribution.dependency import DependencyStructure
from semiparse.parts import arc, left, right, sib

open_r, open_l = Item("open_r", "i j"), Item("open_l", "i j")  # The head may take more dependents.
done_r, done_l = Item("done_r", "i j"), Item("done_l", "i j")  # It takes no more on this side.
link_r, link_l = Item("link_r", "i j"), Item("link_l", "i j")  # An arc, and all that lies under it.
pair = Item("pair", "i j")  # The facing halves of two adjacent siblings.


class Eisner(DependencyStructure, exhaustive=True):
    """Arc-factored parsing in O(n³) (Eisner, 1997). Scores `arc`."""

    @rule
    def r_axiom(self, i: Index) -> Rule:
        return Rule(open_r[i, i])

    @rule
    def l_axiom(self, i: Index) -> Rule:
        return Rule(open_l[i, i])

    @rule
    def r_link(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_r[i, j], open_r[i, k] * done_l[k + 1, j] * arc[i, j], i <= k < j)

    @rule
    def l_link(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_l[i, j], done_r[i, k] * open_l[k + 1, j] * arc[j, i], i <= k < j)

    @rule
    def r_comb(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(open_r[i, j], link_r[i, k] * done_r[k, j], i < k <= j)

    @rule
    def l_comb(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(open_l[i, j], done_l[i, k] * link_l[k, j], i <= k < j)

    @rule
    def r_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_r[i, j], open_r[i, j])

    @rule
    def l_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_l[i, j], open_l[i, j])

    @rule(multiroot=False)
    def goal(self, h: Index, n: Index) -> Rule:
        return Rule(GOAL, done_l[1, h] * done_r[h, n] * arc[0, h])

    @rule(multiroot=True)
    def multiroot_goal(self, n: Index) -> Rule:
        return Rule(GOAL, open_r[0, n])


class Eisner2O(Eisner, exhaustive=True):
    """Adjacent siblings in O(n³) (McDonald and Pereira, 2006). Scores `arc` and `sib`."""

    @rule
    def r_link(self, i: Index, j: Index) -> Rule:
        return Rule(link_r[i, j], open_r[i, i] * done_l[i + 1, j] * arc[i, j])

    @rule
    def l_link(self, i: Index, j: Index) -> Rule:
        return Rule(link_l[i, j], done_r[i, j - 1] * open_l[j, j] * arc[j, i])

    @rule
    def r_sib(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_r[i, j], link_r[i, k] * pair[k, j] * sib[i, k, j] * arc[i, j], i < k < j)

    @rule
    def l_sib(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_l[i, j], pair[i, k] * link_l[k, j] * sib[j, k, i] * arc[j, i], i < k < j)

    @rule
    def pair(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(pair[i, j], done_r[i, k] * done_l[k + 1, j], i <= k < j)


class HeadSplitEisner(Eisner, exhaustive=True):
    """A score for where each subtree starts and ends (section 3.2). Scores `arc`, `left` and `right`."""

    @rule
    def r_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_r[i, j], open_r[i, j] * right[i, j])

    @rule
    def l_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_l[i, j], open_l[i, j] * left[j, i])


class HeadSplitEisner2O(HeadSplitEisner, Eisner2O, exhaustive=True):
    """Siblings and split headed spans together (section 3.3). Scores `arc`, `sib`, `left` and `right`."""
