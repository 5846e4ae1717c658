"""The Eisner-Satta algorithm with headed spans (Figure 2 of the paper)."""

from semiparse.deduction import GOAL, Index, Item, Rule, rule
from semiparse.distribution.dependency import DependencyStructure
from semiparse.parts import arc, span

open_ = Item("open", "l r h")  # A subtree of h over l..r that may still grow.
done = Item("done", "l r h")  # The whole subtree of h.
hook = Item("hook", "l r h")  # A whole subtree over l..r, attached to a head h outside it.


class EisnerSatta(DependencyStructure, exhaustive=True):
    """Arcs and whole headed spans in O(n⁴), by the hook trick (section 3.1). Scores `arc` and `span`."""

    @rule
    def axiom(self, h: Index) -> Rule:
        return Rule(open_[h, h, h])

    @rule
    def finish(self, l: Index, r: Index, h: Index) -> Rule:
        return Rule(done[l, r, h], open_[l, r, h] * span[l, r, h])

    @rule
    def r_link(self, h: Index, l: Index, d: Index, r: Index) -> Rule:
        return Rule(hook[l, r, h], done[l, r, d] * arc[h, d], h < l <= d <= r)

    @rule
    def l_link(self, l: Index, d: Index, r: Index, h: Index) -> Rule:
        return Rule(hook[l, r, h], done[l, r, d] * arc[h, d], l <= d <= r < h)

    @rule
    def r_comb(self, h: Index, k: Index, r: Index) -> Rule:
        # Only while h is the first word: right dependents attach before left ones, or a tree
        # would have a derivation for each interleaving.
        return Rule(open_[h, r, h], open_[h, k, h] * hook[k + 1, r, h], h <= k < r)

    @rule
    def l_comb(self, l: Index, k: Index, h: Index, r: Index) -> Rule:
        return Rule(open_[l, r, h], hook[l, k, h] * open_[k + 1, r, h], l <= k < h <= r)

    @rule(multiroot=False)
    def goal(self, n: Index) -> Rule:
        return Rule(GOAL, hook[1, n, 0])

    @rule(multiroot=True)
    def multiroot_goal(self, n: Index) -> Rule:
        return Rule(GOAL, open_[0, n, 0])
