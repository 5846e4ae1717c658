"""Dependency structures in which each head reads its dependents with an automaton (Eisner, 2000).

`arc[h, d, s, t]` is the score of h taking d as it moves from state s to state t. A head starts in state 0,
and may stop in any state. The root's arc is `arc[0, d, 0, 0]`. These rules extend those of `semiparse`.
"""

from semiparse import DependencyStructure, LabelledTrees
from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.parts import span

arc = Part("arc", "h d s:state t:state")
sib, left, right = (
    Part(name, axes, optional=True) for name, axes in [("sib", "h s d"), ("left", "h l"), ("right", "h r")]
)

# A head reads its left dependents outwards, and then its right ones inwards. So the two halves of a subtree
# grow away from the automaton's two ends, and s is the state at which they will meet.
open_r, open_l, done_r, done_l = (
    Item(name, "i j s:state") for name in ("open_r", "open_l", "done_r", "done_l")
)
link_r, link_l = (
    Item("link_r", "i j s:state u:state"),
    Item("link_l", "i j s:state u:state"),
)  # u: the dependent's.
pair = Item("pair", "i j u:state v:state")


class AutomatonEisner(DependencyStructure[LabelledTrees]):
    """`HeadSplitEisner2O` with states. Without its optional parts, it stands for the simpler systems."""

    @rule
    def r_axiom(self, i: Index, s: Index) -> Rule:
        return Rule(open_r[i, i, s])

    @rule
    def l_axiom(self, i: Index) -> Rule:
        return Rule(open_l[i, i, 0])

    @rule
    def r_link(self, i: Index, j: Index, s: Index, t: Index, u: Index) -> Rule:
        return Rule(link_r[i, j, s, u], open_r[i, i, t] * done_l[i + 1, j, u] * arc[i, j, s, t])

    @rule
    def l_link(self, i: Index, j: Index, s: Index, t: Index, u: Index) -> Rule:
        return Rule(link_l[i, j, t, u], done_r[i, j - 1, u] * open_l[j, j, s] * arc[j, i, s, t])

    @rule
    def r_sib(self, i: Index, k: Index, j: Index, s: Index, t: Index, u: Index, v: Index) -> Rule:
        premises = link_r[i, k, t, u] * pair[k, j, u, v] * sib[i, k, j] * arc[i, j, s, t]
        return Rule(link_r[i, j, s, v], premises, i < k < j)

    @rule
    def l_sib(self, i: Index, k: Index, j: Index, s: Index, t: Index, u: Index, v: Index) -> Rule:
        premises = pair[i, k, u, v] * link_l[k, j, s, v] * sib[j, k, i] * arc[j, i, s, t]
        return Rule(link_l[i, j, t, u], premises, i < k < j)

    @rule
    def pair(self, i: Index, k: Index, j: Index, u: Index, v: Index) -> Rule:
        return Rule(pair[i, j, u, v], done_r[i, k, u] * done_l[k + 1, j, v], i <= k < j)

    @rule
    def r_comb(self, i: Index, k: Index, j: Index, s: Index, u: Index) -> Rule:
        return Rule(open_r[i, j, s], link_r[i, k, s, u] * done_r[k, j, u], i < k <= j)

    @rule
    def l_comb(self, i: Index, k: Index, j: Index, s: Index, u: Index) -> Rule:
        return Rule(open_l[i, j, s], done_l[i, k, u] * link_l[k, j, s, u], i <= k < j)

    @rule
    def r_finish(self, i: Index, j: Index, s: Index) -> Rule:
        return Rule(done_r[i, j, s], open_r[i, j, s] * right[i, j])

    @rule
    def l_finish(self, i: Index, j: Index, s: Index) -> Rule:
        return Rule(done_l[i, j, s], open_l[i, j, s] * left[j, i])

    @rule(multiroot=False)
    def goal(self, h: Index, n: Index, s: Index) -> Rule:
        return Rule(GOAL, done_l[1, h, s] * done_r[h, n, s] * arc[0, h, 0, 0])


open_, done = Item("open", "l r h s:state"), Item("done", "l r h")
hook = Item("hook", "l r h s:state t:state")


class AutomatonEisnerSatta(DependencyStructure[LabelledTrees]):
    """`EisnerSatta` with states. A head reads its right dependents, and then its left ones."""

    @rule
    def axiom(self, h: Index) -> Rule:
        return Rule(open_[h, h, h, 0])

    @rule
    def finish(self, l: Index, r: Index, h: Index, s: Index) -> Rule:
        return Rule(done[l, r, h], open_[l, r, h, s] * span[l, r, h])

    @rule
    def r_link(self, h: Index, l: Index, d: Index, r: Index, s: Index, t: Index) -> Rule:
        return Rule(hook[l, r, h, s, t], done[l, r, d] * arc[h, d, s, t], h < l <= d <= r)

    @rule
    def l_link(self, l: Index, d: Index, r: Index, h: Index, s: Index, t: Index) -> Rule:
        return Rule(hook[l, r, h, s, t], done[l, r, d] * arc[h, d, s, t], l <= d <= r < h)

    @rule
    def r_comb(self, h: Index, k: Index, r: Index, s: Index, t: Index) -> Rule:
        return Rule(open_[h, r, h, t], open_[h, k, h, s] * hook[k + 1, r, h, s, t], h <= k < r)

    @rule
    def l_comb(self, l: Index, k: Index, h: Index, r: Index, s: Index, t: Index) -> Rule:
        return Rule(open_[l, r, h, t], hook[l, k, h, s, t] * open_[k + 1, r, h, s], l <= k < h <= r)

    @rule(multiroot=False)
    def goal(self, n: Index) -> Rule:
        return Rule(GOAL, hook[1, n, 0, 0, 0])
