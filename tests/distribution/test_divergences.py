"""Divergences between two classes over the same trees."""

import math

import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

import semiparse
from semiparse import CKY, UNKNOWN, Eisner, Eisner2O, EisnerSatta, HeadedSpan, NonProjective, labelled
from semiparse.deduction import Part, Rule, rule
from semiparse.parts import arc
from semiparse.structures.cky import bracket, phrase
from semiparse.structures.eisner import done_l, link_r, open_r
from tests.manual import documented_class
from tests.support.brute_force import random_scores
from tests.support.case import Case
from tests.support.combinations import pairwise
from tests.support.families import Dependencies, Labelled
from tests.support.parameters import on_both_backends

LENGTHS = (4, 1, 3, 4, 2)
PAIRS = [
    (Dependencies(richer, LENGTHS), Dependencies(poorer, LENGTHS))
    for richer, poorer in [
        (semiparse.HeadSplitEisner2O, Eisner),
        (semiparse.HeadSplitEisner2O, semiparse.HeadSplitEisner),
        (semiparse.GrandSibling, Eisner2O),
        (semiparse.DMV, Eisner),
        (EisnerSatta, HeadedSpan),
        (documented_class("SiblingSpan"), Eisner2O),
    ]
] + [(Labelled(labelled(Eisner2O), 2, LENGTHS), Labelled(labelled(Eisner), 2, LENGTHS))]


@pairwise(
    {
        "richer, poorer": PAIRS,
        "kinds": [("random", "forbidden"), ("forbidden", "random")],
        "backend, multiroot": [("compiled", False), ("torch", True)],
    }
)
def test_both_directions_equal_brute_force(richer, poorer, multiroot, kinds, backend):
    cases = [
        Case(family, multiroot, backend, kind) for family, kind in zip((richer, poorer), kinds, strict=True)
    ]
    for p, q in (cases, cases[::-1]):
        cross_entropy = p.each(lambda s, t: s.cross_entropy(t), q.sentences)
        assert_close(p.dist.cross_entropy(q.dist), cross_entropy)
        assert_close(p.dist.kl(q.dist), cross_entropy - p.each(lambda s: s.cross_entropy(s)))


@on_both_backends
def test_both_sides_get_their_gradients(backend):
    def both_ways(arc, sib, students):
        teacher = Eisner2O({"arc": arc, "sib": sib}, [4, 3], backend=backend)
        student = Eisner(students, [4, 3], backend=backend)
        return teacher.kl(student), student.kl(teacher)

    inputs = [
        x.requires_grad_() for x in (*random_scores(Eisner2O, 2, 5).values(), torch.randn(2, 5, 5).double())
    ]
    assert gradcheck(both_ways, inputs, fast_mode=True)
    transformed = torch.func.grad(lambda *x: sum(both_ways(*x)).sum(), (0, 1, 2))(*inputs)
    assert_close(transformed, torch.autograd.grad(sum(both_ways(*inputs)).sum(), inputs))


def test_divergences_respect_conditions_and_costs():
    span, known = torch.randn(1, 5, 5, 5).double(), torch.tensor([[-1, UNKNOWN, 0, UNKNOWN, UNKNOWN]])
    richer = EisnerSatta(random_scores(EisnerSatta, 1, 5))
    poorer = HeadedSpan(span).loss_augmented(richer.argmax, charge="missed")
    trees = richer.topk(30)
    for p in (poorer, poorer.condition(known)):
        own = p.log_prob(trees)
        assert_close(p.kl(richer), (own.exp() * (own - richer.log_prob(trees))).nansum(0))
    assert richer.kl(poorer.condition(known)) == math.inf


def test_a_subclass_may_add_a_part_to_trees_that_are_indicators():
    split = Part("split", "k:word y:depth")

    class WithSplits(CKY):
        @rule
        def combine(self, i, k, j, y):
            own = phrase[i, k] * phrase[k, j] * bracket[i, j - 1, y]
            return Rule(phrase[i, j], own * split[k, 0], i < k < j)

    poorer = CKY(torch.randn(1, 3, 3, 2).double())
    richer = WithSplits({"bracket": torch.randn(1, 3, 3, 2).double(), "split": torch.randn(1, 3, 1).double()})
    trees = richer.topk(64)
    own, other = poorer.log_prob(trees.bracket), richer.log_prob(trees)
    assert_close(poorer.kl(richer), (own.exp() * (own - other)).sum(0))


class ShortArcs(Eisner):
    @rule
    def r_link(self, i, k, j):
        return Rule(link_r[i, j], open_r[i, k] * done_l[k + 1, j] * arc[i, j], i <= k < j, j <= i + 7)


@pytest.mark.parametrize(
    ("p", "q", "message"),
    [
        (Eisner, NonProjective, "Eisner and NonProjective differ at 3 words"),
        (NonProjective, Eisner2O, "differ at 3 words"),
        (Eisner2O, ShortArcs, "differ at 11 words"),
        (Eisner2O, semiparse.HeadSplitEisner, r"among the other's, but Eisner2O has \[arc\[h,d\], sib"),
        (HeadedSpan, Eisner, "among the other's"),
    ],
)
def test_other_trees_are_refused(p, q, message):
    with pytest.raises(ValueError, match=message):
        p(random_scores(p, 1, 12)).kl(q(random_scores(q, 1, 12)))


def test_labelled_trees_are_other_trees():
    with pytest.raises(ValueError, match="among the other's"):
        Eisner(torch.zeros(1, 3, 3)).kl(labelled(Eisner)(torch.zeros(1, 3, 3, 2)))
