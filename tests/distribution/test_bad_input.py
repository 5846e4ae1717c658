"""Bad scores, lengths, trees and arguments get an error that names the cause."""

import math

import numpy as np
import pytest
import torch

from semiparse import (
    PCFG,
    UNKNOWN,
    Eisner,
    Eisner2O,
    HeadedSpan,
    LinearChain,
    NonProjective,
    Scores,
    labelled,
)
from semiparse.deduction import rule
from semiparse.semirings import LossAugmentedMaxSemiring
from tests.support import brute_force
from tests.support.parameters import CHAIN, EMISSION, TRANSITION

ARC, SIB = torch.zeros(2, 5, 5), torch.zeros(2, 5, 5, 5)
HEADS = [-1, 0, 1, 2, 3]
NO_TREES = {
    "crossing": [-1, 0, 4, 1, 1],
    "cycle": [-1, 0, 3, 2, 3],
    "own head": [-1, 0, 2, 2, 3],
    "two roots": [-1, 0, 0, 2, 3],
}


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        ({"arc": ARC}, r"missing part 'sib'.*\(B, N, N, N\)"),
        ({"arc": ARC, "sib": SIB, "sibs": SIB}, r"unknown part 'sibs'.*sib \(B, N, N, N\)"),
        ({"arc": ARC, "sib": ARC}, r"'sib' has shape \(2, 5, 5\).*\(B, N, N, N\)"),
        ({"arc": ARC[:, :4], "sib": SIB}, r"'arc' has shape \(2, 4, 5\)"),
        ({"arc": ARC, "sib": SIB[:1]}, r"'sib' .* \(2, 5, 5, 5\) to match 'arc'"),
        ({"arc": ARC, "sib": SIB.numpy()}, "'sib' must be a tensor"),
        ({"arc": ARC, "sib": SIB.to("meta")}, "'sib' is on meta"),
        (ARC, "takes a mapping with the parts arc"),
    ],
)
def test_bad_scores(scores, message):
    with pytest.raises(ValueError, match=message):
        Eisner2O(scores)


@pytest.mark.parametrize(
    ("lengths", "message"),
    [
        ([4, 0], "sentence 1 has length 0"),
        ([5, 4], r"sentence 0 .* 1\.\.4"),
        ([4], r"must be \(2,\)"),
        ([4.0, 2.5], "integers"),
    ],
)
def test_bad_lengths(lengths, message):
    with pytest.raises(ValueError, match=message):
        Eisner(ARC, lengths)


@pytest.mark.parametrize(
    ("name", "value"), [("multiroot", "torch"), ("max_bytes", None), ("max_bytes", "1G")]
)
def test_bad_settings(name, value):
    with pytest.raises(ValueError, match=f"{name} must be .*, not {value!r}"):
        Eisner(ARC, **{name: value})


@pytest.mark.parametrize("fault", NO_TREES)
def test_heads_that_are_not_a_tree(fault):
    dist, heads = Eisner(ARC), torch.tensor([HEADS, NO_TREES[fault]])
    assert dist.log_prob(heads).tolist() == [pytest.approx(-math.log(30)), -math.inf]
    assert dist.score(heads).tolist() == [0, -math.inf]
    for query in (dist.margin_loss, dist.parts, dist.loss_augmented, dist.expected_cost):
        with pytest.raises(ValueError, match="sentence 1 is not one that Eisner derives"):
            query(heads)


def ending_in(value):
    return torch.tensor([HEADS, [*HEADS[:-1], value]])


TAGGER = LinearChain({"emission": ARC, "transition": ARC[0]})
COLUMNS = {
    "projective": ("head", Eisner(ARC), ending_in),
    "spanning": ("head", NonProjective(ARC), ending_in),
    "labels": ("label", labelled(Eisner)(SIB), lambda value: (ending_in(3), ending_in(value))),
    "tags": ("tag", TAGGER, lambda value: ending_in(value).index_fill(1, torch.tensor(0), 0)),
}


@pytest.mark.parametrize("column", COLUMNS)
@pytest.mark.parametrize("value", [-100, -1, 5])
@pytest.mark.parametrize("query", ["log_prob", "score", "margin_loss", "parts", "condition"])
def test_a_value_out_of_range_is_refused(column, value, query):
    name, dist, trees = COLUMNS[column]
    with pytest.raises(ValueError, match=f"sentence 1 has a {name} out of range, {value} at position 4"):
        getattr(dist, query)(trees(value))


def test_a_head_in_the_padding_is_out_of_range():
    with pytest.raises(ValueError, match="sentence 1 has a head out of range, 4 at position 3"):
        Eisner(ARC, [4, 3]).log_prob([HEADS, [-1, 0, 1, 4, -1]])


@pytest.mark.parametrize("multiroot", [False, True])
def test_exactly_the_projective_trees_are_trees(multiroot):
    every = torch.cartesian_prod(torch.tensor([-1]), *[torch.arange(6)] * 5)
    accepted = every[Eisner(torch.zeros(1, 6, 6), multiroot=multiroot).score(every[:, None])[:, 0] == 0]
    assert list(map(tuple, accepted.tolist())) == brute_force.all_trees(5, multiroot)


def test_the_root_and_the_padding_of_a_given_tree_are_ignored():
    assert Eisner(ARC + 1, [4, 2]).score(
        torch.tensor([[7, 0, 1, 2, 3], [0, 0, 1, UNKNOWN, 99]])
    ).tolist() == [4, 2]


def test_a_forbidden_gold_tree():
    arc = ARC.clone()
    arc[1, 2, 3] = -math.inf
    with pytest.raises(ValueError, match="sentence 1 is given as gold, but its score is -inf"):
        Eisner(arc).margin_loss(torch.tensor([HEADS, HEADS]))


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (
            lambda dist: dist.score(torch.tensor([HEADS, [-1, 0, 1, UNKNOWN, 3]])),
            "sentence 1 has UNKNOWN heads",
        ),
        (lambda dist: dist.score(torch.tensor([HEADS[1:]] * 2)), r"must end in \(B, N\) = \(2, 5\)"),
        (lambda dist: dist.score(dist.argmax.float()), "integers"),
        (
            lambda dist: dist.condition(torch.tensor([HEADS, [-1, 0, -1, -1, -1]])),
            "sentence 1 .* use UNKNOWN",
        ),
        (lambda dist: dist.margin_loss(dist.topk(2)), "one gold tree"),
        (lambda dist: dist.margin_loss(dist.argmax, {"span": 1.0}), "cost names the part 'span'"),
        (lambda dist: dist.margin_loss(dist.argmax, math.nan), "finite"),
        (
            lambda dist: dist.margin_loss(dist.argmax, torch.ones((), requires_grad=True)),
            "requires a gradient",
        ),
        (
            lambda dist: dist.evaluate(LossAugmentedMaxSemiring(dist.parts(dist.topk(2)))),
            "gold's 'arc' has shape",
        ),
        (lambda dist: dist.margin_loss(dist.argmax, charge="all"), "'spurious', 'missed' or 'both'"),
        (lambda dist: dist.margin_loss(dist.argmax, torch.ones(2)), r"shape \(2,\), .* \(2, 5, 5\)"),
        (lambda dist: dist.expected_cost(dist.argmax, torch.ones(3, 5, 5)), "shaped like the part"),
        (lambda dist: dist.loss_augmented(dist.argmax, torch.eye(5).log()), "finite everywhere"),
        (lambda dist: dist.topk(0), "at least 1"),
        (lambda dist: dist.kl(Eisner(ARC, [4, 3])), "same lengths"),
        (lambda dist: dist.kl(Eisner(ARC, multiroot=True)), "same root mode"),
        (lambda dist: dist.kl(HeadedSpan(SIB)), "same class"),
        (lambda dist: Eisner(ARC, backend="numba"), "backend must be"),
    ],
)
def test_bad_queries(ask, message):
    with pytest.raises(ValueError, match=message):
        ask(Eisner(ARC))


def test_headed_span_has_arc_queries_only_if_its_rules_are_unchanged():
    class Renamed(HeadedSpan):
        pass

    class Changed(HeadedSpan):
        @rule
        def tree(self, i, h, j):
            return super().tree(i, h, j) * HeadedSpan.rules()["tree"].premises[-1]

    assert torch.equal(Renamed(SIB).arc_marginals, HeadedSpan(SIB).arc_marginals)
    with pytest.raises(ValueError, match="needs arcs, but the rules of Changed"):
        _ = Changed(SIB).mbr


def test_scores_name_a_missing_part_and_are_read_only():
    with pytest.raises(AttributeError, match=r"no part 'sib' among \['arc'\]"):
        _ = Scores(arc=ARC).sib
    with pytest.raises(AttributeError, match="read-only"):
        Scores(arc=ARC).arc = SIB


@pytest.mark.parametrize("two", [np.int64(2), torch.tensor(2)])
def test_a_count_may_be_any_kind_of_integer(two):
    dist = Eisner(torch.randn(1, 4, 4))
    assert torch.equal(dist.topk(two), dist.topk(2))
    assert dist.sample(two).shape == dist.sample([two]).shape == (2, 1, 4)


def test_sparse_scores_are_refused():
    with pytest.raises(ValueError, match="'arc' must be dense"):
        Eisner(torch.ones(1, 3, 3).to_sparse())


@pytest.mark.parametrize(
    ("scores", "message"),
    [
        (CHAIN | {"transition": torch.zeros(4, 4)}, r"'transition' .* \(3, 3\) to match 'emission': give"),
        (CHAIN | {"start": torch.zeros(2)}, r"'start' .* \(3,\) to match 'emission'.*kind tag the size 3"),
        (CHAIN | {"transition": torch.zeros(1, 3, 3)}, "leave out its batch axis to share it"),
        (CHAIN | {"emission": EMISSION[0]}, "only a part with no position may leave out the batch"),
        ({"emission": EMISSION[..., :0], "transition": TRANSITION[:0, :0]}, "needs a label of the kind tag"),
        ({"emission": EMISSION}, r"missing part 'transition'.*\(tag, tag\) or \(B, tag, tag\)"),
    ],
)
def test_sizes_that_do_not_match(scores, message):
    with pytest.raises(ValueError, match=message):
        LinearChain(scores)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda: LinearChain(CHAIN, [5, 4]), r"sentence 0 .* 1\.\.4 when the scores have 4"),
        (lambda: LinearChain(CHAIN).margin_loss([[0, 1, 2, 0], [0, 3, 0, 0]]), "1 has a tag out of range"),
        (lambda: LinearChain(CHAIN).score([[0, 1, 2, 0], [0, UNKNOWN, 0, 0]]), "has UNKNOWN tags"),
        (lambda: LinearChain(CHAIN).condition([[0, 1, 2, 0], [0, -1, 0, 0]]), "use UNKNOWN"),
        (lambda: labelled(Eisner)(torch.zeros(1, 3, 3, 2)).score(torch.tensor([[-1, 0, 1]])), "is a pair"),
        (lambda: labelled(Eisner)(torch.zeros(1, 3, 3)), r"must be \(B, N, N, label\)"),
        (
            lambda: PCFG({"terminal": EMISSION, "binary": torch.zeros(2, 4, 4), "root": torch.zeros(2)}),
            r"'binary' .* \(2, 5, 5\) to match 'terminal'",
        ),
    ],
)
def test_bad_queries_with_labels(ask, message):
    with pytest.raises(ValueError, match=message):
        ask()
