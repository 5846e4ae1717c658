"""Third-order parsing (Koo and Collins, 2010): Eisner's items, each with the head g of its own head.

In `_r` items the head is i, and in `_l` items it is j. The root has no head, so it has an item of its own.
"""

from semiparse.deduction import GOAL, Index, Item, Rule, rule
from semiparse.distribution.dependency import DependencyStructure
from semiparse.parts import arc, grand, grand_sib, sib

half_r, half_l = Item("half_r", "i j g"), Item("half_l", "i j g")  # Half a subtree.
link_r, link_l = Item("link_r", "i j g"), Item("link_l", "i j g")  # An arc, and all that lies under it.
pair = Item("pair", "i j h")  # The facing halves of two adjacent dependents of h.
root_link = Item("root_link", "d")  # An arc from the root, and all that lies before d.


class Grandparent(DependencyStructure, exhaustive=True):
    """Arcs with the arc above them, in O(n⁴) (Model 0). Scores `arc` and `grand`."""

    @rule
    def r_axiom(self, i: Index, g: Index) -> Rule:
        return Rule(half_r[i, i, g])

    @rule
    def l_axiom(self, i: Index, g: Index) -> Rule:
        return Rule(half_l[i, i, g])

    @rule
    def r_link(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_r[i, j, g], half_r[i, k, g] * half_l[k + 1, j, i] * arc[i, j] * grand[g, i, j])

    @rule
    def l_link(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        return Rule(link_l[i, j, g], half_r[i, k, j] * half_l[k + 1, j, g] * arc[j, i] * grand[g, j, i])

    @rule
    def r_comb(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        return Rule(half_r[i, j, g], link_r[i, k, g] * half_r[k, j, i])

    @rule
    def l_comb(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        return Rule(half_l[i, j, g], half_l[i, k, j] * link_l[k, j, g])

    @rule
    def root_first(self, d: Index) -> Rule:
        return Rule(root_link[d], half_l[1, d, 0] * arc[0, d])

    @rule(multiroot=True)
    def root_next(self, s: Index, k: Index, d: Index) -> Rule:
        return Rule(root_link[d], root_link[s] * half_r[s, k, 0] * half_l[k + 1, d, 0] * arc[0, d])

    @rule
    def goal(self, d: Index, n: Index) -> Rule:
        return Rule(GOAL, root_link[d] * half_r[d, n, 0])


class GrandSibling(Grandparent, exhaustive=True):
    """Siblings with the arc above them, in O(n⁴) (Model 1). Scores `arc`, `grand`, `sib` and `grand_sib`."""

    @rule
    def r_link(self, g: Index, i: Index, j: Index) -> Rule:
        return Rule(link_r[i, j, g], half_r[i, i, g] * half_l[i + 1, j, i] * arc[i, j] * grand[g, i, j])

    @rule
    def l_link(self, g: Index, i: Index, j: Index) -> Rule:
        return Rule(link_l[i, j, g], half_r[i, j - 1, j] * half_l[j, j, g] * arc[j, i] * grand[g, j, i])

    @rule
    def r_sib(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        scores = sib[i, k, j] * grand_sib[g, i, k, j] * arc[i, j] * grand[g, i, j]
        return Rule(link_r[i, j, g], link_r[i, k, g] * pair[k, j, i] * scores)

    @rule
    def l_sib(self, g: Index, i: Index, k: Index, j: Index) -> Rule:
        scores = sib[j, k, i] * grand_sib[g, j, k, i] * arc[j, i] * grand[g, j, i]
        return Rule(link_l[i, j, g], pair[i, k, j] * link_l[k, j, g] * scores)

    @rule
    def pair(self, h: Index, i: Index, k: Index, j: Index) -> Rule:
        return Rule(pair[i, j, h], half_r[i, k, h] * half_l[k + 1, j, h])

    @rule(multiroot=True)
    def root_next(self, s: Index, d: Index) -> Rule:
        return Rule(root_link[d], root_link[s] * pair[s, d, 0] * sib[0, s, d] * arc[0, d])
