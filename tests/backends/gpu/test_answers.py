"""The GPU's kernels answer as the CPU's do. Without a card, their LLVM runs on host threads."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from semiparse import PCFG, Eisner, LinearChain, NonProjective, semirings
from semiparse.runtime import cuda
from tests.support.gpu.card import WITH_RULES, force_stages
from tests.support.tensors import on_device, seeded, to_scalar
from tests.support.user_semirings import TRACEABLE, Moments

LENGTHS = [5, 1, 3]


def scores_of(family, size=7, dtype=torch.float32):
    scores = {name: part.to(dtype) for name, part in family.random_scores(len(LENGTHS), size).items()}
    return scores | {name: scores[name][0] for name in family.shareable}


def assert_as_on_the_cpu(gpu, answers, *arguments, tolerance=1e-4):
    expected = answers(*arguments)
    found = answers(*on_device(gpu.device, arguments))
    assert_close(found, expected, check_device=False, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("name", WITH_RULES)
def test_the_best_trees_and_the_marginals(name, gpu):
    def answers(scores):
        dist = WITH_RULES[name].dist(scores, LENGTHS, backend="compiled")
        return dist.argmax, dist.marginals

    assert_as_on_the_cpu(gpu, answers, scores_of(WITH_RULES[name]))


@pytest.mark.parametrize("name", ["Eisner", "SemiMarkov", "CTC"])
def test_the_queries_that_read_their_results_back(name, gpu):
    def answers(scores):
        dist = WITH_RULES[name].dist(scores, LENGTHS, backend="compiled")
        curvature = torch.autograd.grad(dist.entropy.sum(), list(scores.values()))
        with torch.no_grad():
            trees = dist.topk(3), dist.mbr, dist.sample(2, seeded())
            return curvature, trees, dist.kmax(3), dist.count, dist.chart(semirings.MaxSemiring)

    scores = tree_map(torch.Tensor.requires_grad_, scores_of(WITH_RULES[name], dtype=torch.float64))
    assert_as_on_the_cpu(gpu, answers, scores, tolerance=1e-8)


@pytest.mark.parametrize("semiring", [*TRACEABLE, semirings.BooleanSemiring])
def test_a_traced_semiring(semiring, gpu):
    def answers(arc):
        instance = semiring()
        if hasattr(instance, "temperatures"):
            instance.temperatures = instance.temperatures.to(arc.device)
        return Eisner(arc, LENGTHS, backend="compiled").evaluate(instance)

    assert_as_on_the_cpu(gpu, answers, torch.randn(3, 7, 7))


def test_the_gradient_of_a_traced_semiring(gpu):
    def answers(arc):
        return Eisner(arc, LENGTHS, backend="compiled").gradient(Moments)

    assert_as_on_the_cpu(gpu, answers, torch.randn(3, 7, 7))


def test_a_long_sentence_among_many_threads_in_global_memory(gpu):
    if hasattr(gpu, "card"):
        gpu.card.most_threads, gpu.card.shared_bytes = 256, 2**10

    def answers(arc):
        dist = Eisner(arc, backend="compiled")
        return dist.argmax, dist.marginals

    assert_as_on_the_cpu(gpu, answers, torch.randn(1, *[36 if hasattr(gpu, "card") else 300] * 2))


def test_results_repeat_bit_for_bit(gpu):
    scores = on_device(gpu.device, tree_map(torch.Tensor.requires_grad_, scores_of(WITH_RULES["CTC"])))

    def answers():
        total = WITH_RULES["CTC"].dist(scores, LENGTHS, backend="compiled").log_partition
        return total, torch.autograd.grad(to_scalar(total), list(scores.values()))

    assert_close([answers(), answers()], [answers()] * 2, rtol=0, atol=0)


def chain(tags, *batch):
    return {"emission": torch.randn(3, 5, tags), "transition": torch.randn(*batch, tags, tags)}


def with_stages(structure):
    def answers(scores):
        dist = structure(scores, LENGTHS, backend="compiled")
        return dist.log_partition, dist.marginals

    return answers


@pytest.mark.parametrize(
    ("structure", "scores"),
    [
        (LinearChain, lambda: chain(6)),
        (LinearChain, lambda: chain(6, 3)),
        (LinearChain, lambda: chain(131)),  # The number of tags is then an argument.
        (
            PCFG,
            lambda: {
                "terminal": torch.randn(3, 5, 3),
                "binary": torch.randn(4, 7, 7),
                "root": torch.randn(4),
            },
        ),
    ],
)
def test_products_in_stages(structure, scores, gpu, monkeypatch):
    force_stages(monkeypatch)
    products, matmul = [], torch.matmul
    monkeypatch.setattr(torch, "matmul", lambda *given, out: products.append(matmul(*given, out=out)))
    assert_as_on_the_cpu(gpu, with_stages(structure), scores())
    assert len(products) > 10


@pytest.mark.parametrize("fault", ["underflow", "NaN that is not used", "TF32"])
def test_a_product_that_would_be_inaccurate_is_not_used(fault, gpu, monkeypatch, request):
    force_stages(monkeypatch)
    scores = chain(6, 3)
    if fault == "underflow":  # The best tag of a word can be followed only at a greater cost.
        scores["emission"][0, :, 0] += 200
        scores["transition"][0, 0] -= 400
    elif fault == "TF32":
        torch.set_float32_matmul_precision("high")
        request.addfinalizer(lambda: torch.set_float32_matmul_precision("highest"))
        monkeypatch.delattr(torch, "matmul")
    else:
        scores["transition"][1] = torch.nan
    assert_as_on_the_cpu(gpu, with_stages(LinearChain), scores)


def test_auto_copies_to_the_host_and_a_structure_without_rules_always_does(gpu, monkeypatch):
    monkeypatch.delattr(cuda, "card_of")
    arc = torch.randn(2, 5, 5)
    for structure, backend in [(Eisner, "auto"), (NonProjective, "compiled")]:
        found = structure(arc.to(gpu.device), backend=backend).marginals
        assert_close(found, structure(arc).marginals, check_device=False)
