"""`check_structure` reports rules that derive the wrong trees."""

from itertools import product

import pytest
import torch

from semiparse import (
    PCFG,
    Eisner,
    EisnerSatta,
    LinearChain,
)
from semiparse.deduction import GOAL, Rule, RuleError, rule
from semiparse.parts import arc
from semiparse.structures.chains import emission, prefix, start
from semiparse.structures.eisner import done_r, link_l, open_l
from semiparse.structures.eisner_satta import hook, open_
from semiparse.testing import check_structure
from tests.support.parameters import CHAIN


def test_the_textbook_comb_rules_are_caught_as_ambiguous():
    class Textbook(EisnerSatta):
        @rule
        def r_comb(self, l, h, k, r):
            return Rule(open_[l, r, h], open_[l, k, h] * hook[k + 1, r, h], l <= h <= k < r)

    with pytest.raises(RuleError, match="ambiguous"):
        _ = Textbook({"arc": torch.zeros(1, 6, 6), "span": torch.zeros(1, 6, 6, 6)}, backend="torch").count
    with pytest.raises(
        AssertionError, match=r"(?s)heads \[-1, 2, 0, 2\] has two derivations.*r_comb.*and.*l_comb"
    ):
        check_structure(Textbook)


def test_a_part_read_at_the_wrong_place_is_caught():
    class Transposed(Eisner):
        @rule
        def l_link(self, i, k, j):
            return Rule(link_l[i, j], done_r[i, k] * open_l[k + 1, j] * arc[i, j])

    with pytest.raises(AssertionError, match="the parts of no tree"):
        check_structure(Transposed)


def test_a_chain_is_checked_against_every_sequence_of_tags():
    class StartsWithZero(LinearChain):
        @rule
        def first(self):
            return Rule(prefix[1, 0], start[0] * emission[0, 0])

    with pytest.raises(AssertionError, match=r"no derivation of the tree with tags \[1\]"):
        check_structure(StartsWithZero)
    check_structure(StartsWithZero, lambda n: [(0, *y) for y in product(range(3), repeat=n - 1)])
    assert StartsWithZero(CHAIN).log_prob(torch.tensor([[1, 0, 0, 0], [0, 1, 0, 0]])).exp().tolist() == [
        0,
        pytest.approx(1 / 27),
    ]


def test_the_check_includes_constant_labels_and_needs_a_tree():
    class EndsInFour(LinearChain):
        @rule
        def goal(self, n):
            return Rule(GOAL, prefix[n, 4])

    with pytest.raises(AssertionError, match=r"no derivation of the tree with tags \[0\]"):
        check_structure(EndsInFour, max_words=2)
    with pytest.raises(ValueError, match="no tree to check PCFG by"):
        check_structure(PCFG, lambda n: [], max_words=1)
