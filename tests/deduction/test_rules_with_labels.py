"""Users' own rules with labels, and their faults."""

import math
from itertools import pairwise, product

import pytest
import torch
from torch.testing import assert_close

from semiparse import (
    PCFG,
    LinearChain,
    SemiMarkov,
    Structure,
)
from semiparse.deduction import GOAL, Item, Part, Rule, RuleError, rule
from semiparse.deduction.complexity import complexity_of
from semiparse.drawing import draw_derivation
from semiparse.structures.chains import emission, prefix, segment, transition
from semiparse.structures.pcfg import binary, root, terminal
from semiparse.testing import check_structure
from tests.manual import documented_class
from tests.support.families import Grammar, Segments, Tags
from tests.support.parameters import CHAIN, EMISSION, on_both_backends
from tests.support.user_semirings import MinPlus


def test_tags_are_read_from_emissions():
    seen = Part("seen", "i:word y:tag")
    rules = {"step": None, "first": rule(lambda self, y: Rule(prefix[1, y], seen[0, y]))}
    with pytest.raises(ValueError, match=r"must read the part emission.*or subclass Structure"):
        type("Blind", (LinearChain,), rules)(EMISSION).topk(1)


def test_a_subclass_of_a_chain_may_score_more():
    def listed(n):
        for tree, y in zip(Tags(LinearChain, 3).listed(n, False), product(range(3), repeat=n), strict=True):
            yield tree | {"trigram": list(zip(y, y[1:], y[2:], strict=False))}

    trigrams = documented_class("Trigrams")
    check_structure(trigrams, listed, max_words=4, multiroot=False)
    dist = trigrams(CHAIN | {"trigram": torch.arange(27.0).view(3, 3, 3)})
    assert dist.score(torch.tensor([[0, 1, 2, 0], [2, 2, 2, 2]])).tolist() == [5 + 15, 26 + 26]
    with pytest.raises(TypeError, match="needs `trees`"):
        check_structure(trigrams)


class Transposed(LinearChain, exhaustive=True):
    """It has the parts of a `LinearChain`, but a tree uses other entries of them."""

    @rule
    def step(self, j, x, y):
        return Rule(prefix[j + 1, y], prefix[j, x] * transition[y, x] * emission[j, y])


def test_an_exhaustive_subclass_scores_tags_by_its_own_rules():
    dist = Transposed(CHAIN | {"transition": torch.arange(9.0).view(3, 3)}, [4, 2], backend="torch")
    assert dist.score(torch.tensor([[0, 1, 2, 2], [2, 0, -1, -1]])).tolist() == [3 + 7 + 8, 2]


after = Part("after", "k:length m:length")
last = Item("last", "j k:length")


class LengthBigrams(Structure):
    """A distance in a conclusion."""

    @rule
    def first(self, j, y):
        return Rule(last[j, j - 1], segment[0, j - 1, y])

    @rule
    def step(self, i, j, k, y):
        return Rule(last[j, j - i - 1], last[i, k] * after[k, j - i - 1] * segment[i, j - i - 1, y])

    @rule
    def goal(self, n, k):
        return Rule(GOAL, last[n, k])


def test_an_item_may_remember_a_distance():
    def listed(n):
        for tree in Segments(SemiMarkov, longest=3, tags=2).listed(n, False):
            yield {"segment": tree["segment"], "after": list(pairwise(k for _, k, _ in tree["segment"]))}

    check_structure(LengthBigrams, listed, multiroot=False)
    longest = torch.zeros(1, 4, 2, 1).index_fill(2, torch.tensor(1), 3)
    steps = str(draw_derivation(LengthBigrams({"segment": longest, "after": torch.zeros(2, 2)}))).splitlines()
    assert " ".join(steps[2].split()) == "STEP 6.00 last[4,1] last[2,1] × after[1,1] × segment[2,1,0]"


word, relative = Part("word", "i:word"), Part("relative", "k:distance")
upto, upto_by = Item("upto", "j"), Item("upto_by", "j k:distance")


class Lifted(MinPlus):
    def lift(self, scores, part):
        return -scores


@on_both_backends
@pytest.mark.parametrize("concluded", [False, True])
@pytest.mark.parametrize(
    "distance",
    [
        lambda i, j, n: j - i + 1,
        lambda i, j, n: j - i + 8,
        lambda i, j, n: j - i - 1,
        lambda i, j, n: i - j + 2,
        lambda i, j, n: i - j + 8,
        lambda i, j, n: j + 8,
        lambda i, j, n: 8 - j,
        lambda i, j, n: n - i + 2,
        lambda i, j, n: i - n + 8,
        lambda i, j, n: n + 2,
    ],
)
def test_a_distance_may_have_any_offset(distance, concluded, backend):
    class Relative(Structure):
        @rule
        def first(self):
            return Rule(upto[0])

        @rule
        def step(self, i, j, n):
            before = upto[i] * word[i] * relative[j - i - 1]
            if concluded:
                return Rule(upto_by[j, distance(i, j, n)], before)
            return Rule(upto[j], before * relative[distance(i, j, n)])

        @rule
        def goal(self, n):
            return Rule(GOAL, upto[n])

    if concluded:
        Relative.forget = rule(lambda self, j, k: Rule(upto[j], upto_by[j, k] * relative[k]))

    def best(j, n):
        steps = ((i, distance(i, j, n)) for i in range(j))
        scores = (best(i, n) + by_distance[j - i - 1] + by_distance[k] for i, k in steps if 0 <= k < 10)
        return max(scores, default=-math.inf) if j else 0.0

    by_distance, lengths = torch.randn(10).tolist(), [1, 2, 4]
    dist = Relative(
        {"word": torch.zeros(3, 4), "relative": torch.tensor(by_distance)}, lengths, backend=backend
    )
    expected = torch.tensor([best(n, n) for n in lengths])
    assert_close(dist.max, expected)
    assert_close(-dist.evaluate(Lifted), expected)
    assert_close(-dist.chart(Lifted)["upto"][range(3), lengths], expected)


symbol = Item("symbol", "i j s:nonterminal+preterminal")


class ThreeRules(Structure):
    """The grammar again, with one item for both kinds of symbol."""

    @rule
    def word(self, i, t):
        return Rule(symbol[i, i + 1, t], terminal[i, t])

    @rule
    def combine(self, i, k, j, a, b, c):
        return Rule(symbol[i, j, a], symbol[i, k, b] * symbol[k, j, c] * binary[a, b, c], i < k < j)

    @rule
    def goal(self, n, a):
        return Rule(GOAL, symbol[0, n, a] * root[a])


@on_both_backends
def test_a_label_of_one_kind_may_index_an_axis_of_two(backend):
    scores = Grammar(PCFG, nonterminals=5, preterminals=3).random_scores(2, 7)
    del scores["bracket"]
    ours, theirs = ThreeRules(scores, [6, 4], backend=backend), PCFG(scores, [6, 4], backend="torch")
    assert_close((ours.max, dict(ours.marginals)), (theirs.max, {x: theirs.marginals[x] for x in scores}))


def test_a_sum_over_positions_is_factored_too():
    piece, whole = Part("piece", "i j"), Item("whole", "i j")

    class ThreePieces(Structure):
        @rule
        def pieces(self, i, k, m, j):
            return Rule(whole[i, j], piece[i, k] * piece[k, m] * piece[m, j], i < k < m < j)

        @rule
        def goal(self, i, j):
            return Rule(GOAL, whole[i, j])

    assert complexity_of(ThreePieces, False).time == "O(n³)"
    assert ThreePieces(torch.zeros(1, 10, 10)).count == math.comb(10, 4)


other = Part("other", "z:mood")
moody = Item("moody", "j z:mood")


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda self, j, y: Rule(prefix[j + 1, y], prefix[j, j]), "j is a position.*check the order"),
        (lambda self, j, y: Rule(prefix[j + 1, y], prefix[j, y + 1]), "adds to a label: index by"),
        (lambda self, j, y: Rule(prefix[j + 1, y], prefix[j, -1]), "no label -1.*count from 0"),
        (lambda self, j, x, y: Rule(prefix[j + 1, y], prefix[j, x], x < y), "x is a label.*scores of -inf"),
        (
            lambda self, j, y: Rule(prefix[j + 1, y], prefix[j, y] * other[y]),
            "y is of the kind.*two variables",
        ),
        (lambda self, j, y, z: Rule(moody[j, z], prefix[j, y]), "nothing tells the size of the kind mood"),
        (lambda self, i, j, y: Rule(prefix[j, y], prefix[j - i, y]), "cannot index the position j.*a kind"),
    ],
)
def test_a_misused_label_is_refused_with_advice(method, message):
    with pytest.raises(RuleError, match=f"rule step of Broken: .*{message}"):
        type("Broken", (LinearChain,), {"step": rule(method)})(CHAIN)
