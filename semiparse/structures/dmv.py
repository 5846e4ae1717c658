"""The dependency model with valence (Klein and Manning, 2004), on Eisner's items.

An open half has already chosen to go on, and a done one to stop.
"""

from semiparse.deduction import Index, Item, Rule, rule
from semiparse.parts import go, stop
from semiparse.structures.eisner import Eisner, done_l, done_r, link_l, link_r, open_l, open_r

LEFT, RIGHT = 0, 1
NONE, SOME = 0, 1  # The dependents so far, on that side.

busy_r, busy_l = Item("busy_r", "i j"), Item("busy_l", "i j")  # A half with a dependent, yet to choose.


class DMV(Eisner, exhaustive=True):
    """On each side, a word goes on before each dependent, and then stops, in O(n³).

    Scores `arc`, `go` and `stop`.
    """

    @rule
    def r_axiom(self, i: Index) -> Rule:
        return Rule(open_r[i, i], go[i, RIGHT, NONE], i > 0)

    @rule
    def l_axiom(self, i: Index) -> Rule:
        return Rule(open_l[i, i], go[i, LEFT, NONE])

    @rule
    def r_leaf(self, i: Index) -> Rule:
        return Rule(done_r[i, i], stop[i, RIGHT, NONE])

    @rule
    def l_leaf(self, i: Index) -> Rule:
        return Rule(done_l[i, i], stop[i, LEFT, NONE])

    @rule
    def r_comb(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(busy_r[i, j], link_r[i, k] * done_r[k, j], i < k <= j)

    @rule
    def l_comb(self, i: Index, k: Index, j: Index) -> Rule:
        return Rule(busy_l[i, j], done_l[i, k] * link_l[k, j], i <= k < j)

    @rule
    def r_go(self, i: Index, j: Index) -> Rule:
        return Rule(open_r[i, j], busy_r[i, j] * go[i, RIGHT, SOME], i > 0)

    @rule
    def l_go(self, i: Index, j: Index) -> Rule:
        return Rule(open_l[i, j], busy_l[i, j] * go[j, LEFT, SOME])

    @rule
    def r_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_r[i, j], busy_r[i, j] * stop[i, RIGHT, SOME])

    @rule
    def l_finish(self, i: Index, j: Index) -> Rule:
        return Rule(done_l[i, j], busy_l[i, j] * stop[j, LEFT, SOME])

    @rule(multiroot=True)
    def root_axiom(self) -> Rule:
        return Rule(open_r[0, 0])

    @rule(multiroot=True)
    def root_go(self, j: Index) -> Rule:
        return Rule(open_r[0, j], busy_r[0, j])
