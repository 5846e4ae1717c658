"""Binary trees of labelled brackets. An item [i,j] lies between boundaries: it covers words i..j-1."""

from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.distribution.structure import Structure
from semiparse.scores import Scores

bracket = Part("bracket", "i:word j:word y:label")  # Words i..j.
phrase = Item("phrase", "i j")


class CKY(Structure[Scores]):
    """A label on every node of a binary tree, single words too, in O(n³ + n²L). Scores `bracket`."""

    @rule
    def word(self, i: Index, y: Index) -> Rule:
        return Rule(phrase[i, i + 1], bracket[i, i, y])

    @rule
    def combine(self, i: Index, k: Index, j: Index, y: Index) -> Rule:
        return Rule(phrase[i, j], phrase[i, k] * phrase[k, j] * bracket[i, j - 1, y], i < k < j)

    @rule
    def goal(self, n: Index) -> Rule:
        return Rule(GOAL, phrase[0, n])
