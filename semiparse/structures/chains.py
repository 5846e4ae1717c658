"""Tagging and segmenting. Position j lies before word j, so a prefix 0..j has j words."""

from semiparse.deduction import GOAL, Index, Item, Part, Rule, rule
from semiparse.distribution.codecs.spans import SegmentsCodec
from semiparse.distribution.partial import SpanStructure, TaggingStructure

emission = Part("emission", "i:word y:tag")
segment = Part("segment", "i:word k:length y:tag")  # Words i..i+k.
transition = Part("transition", "x:tag y:tag")
start, end = Part("start", "y:tag", optional=True), Part("end", "y:tag", optional=True)

prefix = Item("prefix", "j y:tag")  # The first j words, of which the last has the tag y.


class LinearChain(TaggingStructure, exhaustive=True):
    """A tag for each word, in O(nT²) (Lafferty and others, 2001).

    Scores `emission`, `transition` and, if they are given, `start` and `end`. A tree is `tags`,
    int64 (B, n), with -1 in padding.
    """

    @rule
    def first(self, y: Index) -> Rule:
        return Rule(prefix[1, y], start[y] * emission[0, y])

    @rule
    def step(self, j: Index, x: Index, y: Index) -> Rule:
        return Rule(prefix[j + 1, y], prefix[j, x] * transition[x, y] * emission[j, y])

    @rule
    def goal(self, n: Index, y: Index) -> Rule:
        return Rule(GOAL, prefix[n, y] * end[y])


class SemiMarkov(SpanStructure):
    """Tagged segments of up to K words, in O(nKT + nT²) (Sarawagi and Cohen, 2004).

    Scores `segment` and `transition`.
    """

    _codec_type = SegmentsCodec

    @rule
    def first(self, j: Index, y: Index) -> Rule:
        return Rule(prefix[j, y], segment[0, j - 1, y])

    @rule
    def step(self, i: Index, j: Index, x: Index, y: Index) -> Rule:
        return Rule(prefix[j, y], prefix[i, x] * transition[x, y] * segment[i, j - i - 1, y])

    @rule
    def goal(self, n: Index, y: Index) -> Rule:
        return Rule(GOAL, prefix[n, y])
