"""The interpreter runs the GPU's kernels, and checks each address, each read and each race."""

import pytest
import torch
from torch.testing import assert_close

from semiparse.semirings import MaxSemiring
from tests.support.gpu.card import WITH_RULES, force_stages, interpret_kernels
from tests.support.random_rules.case import Case, K, system_of
from tests.support.stand_in_device import DEVICE
from tests.support.tensors import on_device
from tests.support.user_semirings import Moments

LENGTHS = [4, 1]


@pytest.fixture
def interpreted(card, monkeypatch):
    return interpret_kernels(monkeypatch)


def assert_agrees_with_pytorch(name, answers, offset=0):
    family = WITH_RULES[name]
    scores = {part: (x + offset).requires_grad_() for part, x in family.random_scores(2, 6).items()}
    there = on_device(DEVICE, scores)
    found = answers(family.dist(there, LENGTHS, backend="compiled"), there)
    assert_close(found, answers(family.dist(scores, LENGTHS, backend="torch"), scores), check_device=False)


def best_and_marginals(dist, scores):
    return dist.argmax, dist.marginals


@pytest.mark.parametrize("name", WITH_RULES)
def test_the_built_in_structures(name, interpreted):
    assert_agrees_with_pytorch(name, best_and_marginals)
    assert set(interpreted) == {"best_tree", "marginals"}


@pytest.mark.parametrize("name", ["HeadSplitEisner2O", "Transducer"])
def test_the_other_kernels(name, interpreted):
    def answers(dist, scores):
        curvature = torch.autograd.grad(dist.entropy.sum(), list(scores.values()))
        with torch.no_grad():
            costly, are_trees = dist.loss_augmented(dist.argmax), dist.score(dist.sample(2)).isfinite()
            return curvature, costly.kmax(3), are_trees, dist.count, dist.chart(MaxSemiring)

    assert_agrees_with_pytorch(name, answers)
    assert set(interpreted) == {"best_tree", "k_best_trees", "marginals", "samples", "total", "chart"}


@pytest.mark.parametrize("name", ["Eisner2O", "SemiMarkov", "CTC"])
def test_the_gradient_of_a_traced_semiring(name, interpreted):
    assert_agrees_with_pytorch(name, torch.no_grad()(lambda dist, scores: dist.gradient(Moments)))
    assert interpreted == ["total", "marginals"]


@pytest.mark.parametrize("name", ["LabelledEisner2O", "CTC"])
def test_the_retries(name, interpreted):
    assert_agrees_with_pytorch(name, best_and_marginals, offset=-(2.0**23))


@pytest.mark.parametrize("name", ["LinearChain", "PCFGWithMatrixProducts", "DTW"])
def test_the_stages(name, interpreted, monkeypatch):
    force_stages(monkeypatch)
    assert_agrees_with_pytorch(name, best_and_marginals)
    assert len(interpreted) > 20


@pytest.mark.parametrize(
    ("seed", "batch", "lengths"),
    [
        *((seed, "one", [6, 2]) for seed in (1, 3, 4, 8)),
        *((seed, "with labels", [4, 1]) for seed in (6, 9)),
        (22, "grid", [(6, 5), (1, 0)]),
        (18, "grid with labels", [(3, 3)]),
        (15, "two spans", [(4, 2), (1, 1)]),
        (24, "spans", [5]),
        (8, "chain", [7]),
    ],
)
def test_random_rules(seed, batch, lengths, interpreted):
    case = Case(seed, system_of(seed, batch), lengths)
    dist = case.parse("compiled", on_device(DEVICE, case.given()))
    found = dict(dist.marginals), dist.max, case.as_given(dist.argmax)
    assert_close(found, (case.marginals, case.kmax[0], case.as_given(case.best_parts)), check_device=False)
    assert case.count[0] > K
    assert set(interpreted) == {"best_tree", "marginals"}
