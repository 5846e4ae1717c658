"""Sentences that share a task, each in its own lane, get the results that they get alone."""

import math

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from semiparse import (
    CKY,
    DMV,
    PCFG,
    Eisner,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner2O,
    LinearChain,
    Structure,
)
from semiparse.backends.tasks import grouping_for
from semiparse.codegen.pipeline import Output
from semiparse.deduction import GOAL, Item, Part, Rule, rule
from semiparse.deduction.analysis import program_of
from semiparse.parts import right
from semiparse.semirings import BooleanSemiring
from semiparse.structures.eisner import done_r, open_r
from tests.support.case import Case
from tests.support.combinations import label
from tests.support.families import Brackets, Dependencies
from tests.support.random_rules.case import assert_agree, case_of
from tests.support.schedules import force_groups, record_groups
from tests.support.user_semirings import LogByHand

LENGTHS = [34, 32, 3, 34, 33, 31, 34, 1, 32, 33, 34, 32, 31, 33, 34, 32, 40, 33, 34]


@pytest.fixture
def grouped(monkeypatch):
    return record_groups(monkeypatch)


def random_scores():
    ranks = {"arc": 2, "sib": 3, "left": 2, "right": 2}
    return {name: torch.randn(len(LENGTHS), *[41] * rank) for name, rank in ranks.items()}


@pytest.mark.parametrize(
    "family",
    [*map(Dependencies, (HeadSplitEisner2O, HeadedSpan, EisnerSatta, DMV)), Brackets(CKY, labels=5)],
    ids=label,
)
def test_mixed_lengths_with_nan_in_padding_against_brute_force(family, monkeypatch):
    counts = force_groups(monkeypatch)
    case = Case(family, False, "compiled", "forbidden")
    assert_close(case.dist.max, case.each(lambda sentence: sentence.scores.max()))
    assert_close(case.dist.log_partition, case.each(lambda sentence: sentence.log_partition))
    assert_close(
        dict(case.dist.marginals),
        {name: case.each(lambda s, name=name: s.marginal(name)) for name in case.scores},
    )
    assert set(counts) == {4}


def test_eight_lanes_with_a_transposed_part_and_an_undefined_sentence(grouped):
    scores = random_scores()
    scores["left"], scores["arc"][3, 2, 5] = scores["left"].mT, math.nan
    dist, reference = (HeadSplitEisner2O(scores, LENGTHS, backend=each) for each in ("compiled", "torch"))
    assert_close(dist.argmax, reference.argmax)
    defined = torch.arange(len(LENGTHS)) != 3
    for name, marginals in reference.marginals.items():
        assert_close(dist.marginals[name][defined], marginals[defined], atol=1e-5, rtol=1e-4)
    assert dist.marginals.arc[3].isnan().any()
    assert set(grouped) == {16}


def test_costs_tangents_and_a_traced_semiring(grouped):
    arc = torch.randn(len(LENGTHS), 41, 41, requires_grad=True)
    gold = Eisner(-arc, LENGTHS, backend="torch").argmax

    def answers(backend):
        dist = Eisner(arc, LENGTHS, backend=backend)
        gradients = [torch.autograd.grad(x.sum(), arc) for x in (dist.margin_loss(gold), dist.entropy)]
        gradients.append(dist.gradient(LogByHand()))
        return gradients, Eisner(arc.detach().log(), LENGTHS, backend=backend).evaluate(BooleanSemiring)

    assert_close(answers("compiled"), answers("torch"), atol=1e-4, rtol=1e-4)
    assert set(grouped) == {16}


def test_a_tight_memory_limit_parses_each_sentence_alone():
    scores = random_scores()
    assert_close(
        HeadSplitEisner2O(scores, LENGTHS, max_bytes=2**18).argmax, HeadSplitEisner2O(scores, LENGTHS).argmax
    )


class LastWordIsFree(Eisner):
    """A chart's values depend on n, so a longer sentence's loops would be wrong for a shorter one."""

    @rule
    def r_finish(self, i, j, n):
        return Rule(done_r[i, j], open_r[i, j] * right[i, j], j < n)

    @rule
    def r_last(self, i, n):
        return Rule(done_r[i, n], open_r[i, n])


def test_rules_that_mention_n_share_only_among_equal_lengths(grouped):
    scores = {name: part.double() for name, part in random_scores().items() if name in ("arc", "right")}
    dist, reference = (LastWordIsFree(scores, LENGTHS, backend=each) for each in ("compiled", "torch"))
    assert_close(dist.log_partition, reference.log_partition)
    assert grouped == [12]


@pytest.mark.parametrize(("seed", "query"), [(1, "max"), (4, "marginals")])
def test_random_rules(seed, query, monkeypatch):
    counts, case = force_groups(monkeypatch), case_of(seed, "repeated")
    assert_agree(getattr(case.parse("compiled"), query), case.kmax[0] if query == "max" else case.marginals)
    assert set(counts) == {8}


def test_which_sentences_are_grouped():
    def split(structure, lengths, output=Output.MARGINALS):
        grouping = grouping_for(program_of(structure, False), 4, len(lengths), output)
        divided = grouping and grouping(np.array(lengths))
        return divided and [[lengths[number] for number in each] for each in divided]

    assert split(Eisner, [29, 55, 30, 1, 31, 32]) == [[32, 31, 30, 29], [55, 1]]
    assert split(Eisner, [9] * 4) is split(Eisner, [200] * 4) is split(Eisner, [40] * 3) is None
    assert split(LinearChain, [40] * 4) is split(PCFG, [40] * 4) is None
    assert split(HeadedSpan, [40] * 16, Output.BEST_TREE) is None
    assert split(HeadedSpan, [40] * 16) == split(Eisner, [40] * 16, Output.BEST_TREE) == [[40] * 16, []]


def test_a_repeated_launch_follows_new_scores_and_lengths():
    """The first batch has only groups, the second none, and the others both."""
    for lengths in ([40] * 8, [40] + [3] * 7, [40] * 7 + [39], [3, 40, 2, 1, 9, 9, 9, 9]) * 2:
        arc = torch.randn(8, 41, 41, dtype=torch.float64)
        dists = [Eisner(arc, lengths, backend=backend) for backend in ("compiled", "torch")]
        assert_close(*((dist.argmax, dist.log_partition, dist.marginals) for dist in dists))
    for view in (
        arc.mT,
        -arc,
        torch.complex(arc, arc).conj().imag,
        arc.float(),
        arc[:1].expand(8, -1, -1),
    ) * 2:
        assert_close(Eisner(view, lengths).max, Eisner(view, lengths, backend="torch").max)
    with pytest.raises(MemoryError):
        _ = Eisner(arc, lengths, max_bytes=10**5).marginals


match, cost, path = Part("match", "i:word j':word"), Part("cost", "x:2"), Item("path", "i j'")


class Costly(Structure):
    @rule
    def start(self):
        return Rule(path[0, 0])

    @rule
    def step(self, i, j):
        return Rule(path[i + 1, j + 1], path[i, j] * match[i, j] * cost[0] * cost[1] * cost[0])

    @rule
    def goal(self, n, j):
        return Rule(GOAL, path[n, j])


@pytest.mark.parametrize(
    ("structure", "shapes"),
    [(CKY, {"bracket": (2, 5, 5, 2)}), (Costly, {"match": (2, 4, 4), "cost": (2,)})],
)
def test_a_launch_whose_tree_did_not_fit_is_repeated_with_more_room(structure, shapes):
    fresh = type("Fresh", (structure,), {})  # Its solver expects one entry of a part for each word.
    for _ in range(3):
        scores = {name: torch.randn(shape) for name, shape in shapes.items()}
        assert_close(*(fresh(scores, backend=backend).argmax for backend in ("compiled", "torch")))
