"""Binary trees of labelled brackets. An item [i,j] lies between boundaries: it covers words i..j-1."""

from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.distribution.codecs.spans import BracketsCodec
from semiparse.distribution.partial import SpanStructure

bracket = Part("bracket", "i:word j:word y:label")  # Words i..j.
phrase = Item("phrase", "i j")


class CKY(SpanStructure):
    """A label on every node of a binary tree, single words too, in O(n³ + n²L). Scores `bracket`."""

    _codec_type = BracketsCodec

    @rule
    def word(self, i: Index, y: Index) -> Rule:
        return Rule(phrase[i, i + 1], bracket[i, i, y])

    @rule
    def combine(self, i: Index, k: Index, j: Index, y: Index) -> Rule:
        return Rule(phrase[i, j], phrase[i, k] * phrase[k, j] * bracket[i, j - 1, y], i < k < j)

    @rule
    def goal(self, n: Index) -> Rule:
        return Rule(GOAL, phrase[0, n])
