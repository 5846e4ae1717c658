"""A context-free grammar in Chomsky normal form. An item [i,j] covers words i..j-1."""

from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.distribution.codecs.spans import GrammarCodec
from semiparse.distribution.partial import SpanStructure

terminal = Part("terminal", "i:word t:preterminal")
binary = Part("binary", "a:nonterminal b:nonterminal+preterminal c:nonterminal+preterminal")  # a → b c
root = Part("root", "a:nonterminal")
bracket = Part("bracket", "i:word j:word a:nonterminal", optional=True)  # Words i..j, with i < j.

inner = Item("inner", "i j a:nonterminal")  # A phrase that has yet to get its bracket's score.
phrase = Item("phrase", "i j a:nonterminal")


class PCFG(SpanStructure):
    """A weighted grammar with A nonterminals and P preterminals, in O(n³A² + n²A³ + nAP(A + P)).

    Scores `terminal`, `binary`, `root` and, if it is given, `bracket`. One word alone has no tree.
    """

    _codec_type = GrammarCodec

    @rule
    def word_word(self, i: Index, a: Index, s: Index, t: Index) -> Rule:
        return Rule(inner[i, i + 2, a], terminal[i, s] * terminal[i + 1, t] * binary[a, s, t])

    @rule
    def word_phrase(self, i: Index, j: Index, a: Index, s: Index, c: Index) -> Rule:
        return Rule(inner[i, j, a], terminal[i, s] * phrase[i + 1, j, c] * binary[a, s, c])

    @rule
    def phrase_word(self, i: Index, j: Index, a: Index, b: Index, t: Index) -> Rule:
        return Rule(inner[i, j, a], phrase[i, j - 1, b] * terminal[j - 1, t] * binary[a, b, t])

    @rule
    def phrase_phrase(self, i: Index, k: Index, j: Index, a: Index, b: Index, c: Index) -> Rule:
        return Rule(inner[i, j, a], phrase[i, k, b] * phrase[k, j, c] * binary[a, b, c])

    @rule
    def finish(self, i: Index, j: Index, a: Index) -> Rule:
        return Rule(phrase[i, j, a], inner[i, j, a] * bracket[i, j - 1, a])

    @rule
    def goal(self, n: Index, a: Index) -> Rule:
        return Rule(GOAL, phrase[0, n, a] * root[a])
