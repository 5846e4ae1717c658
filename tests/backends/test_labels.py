"""Structures with labels, at sizes that brute force cannot reach."""

import math

import pytest
import torch
import torch_struct
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from semiparse import (
    CKY,
    PCFG,
    Eisner,
    LinearChain,
    SemiMarkov,
    labelled,
)
from semiparse.backends import kernel_solver
from semiparse.semirings import LogSemiring, Semiring
from tests.support.families import Brackets, Grammar, Labelled, Segments, Tags
from tests.support.parameters import CHAIN, EMISSION, TRANSITION, on_both_backends


def forward_backward(emission, transition):
    """The textbook recursions, for one sentence."""
    forward, backward = [emission[0]], [torch.zeros_like(emission[0])]
    for later, earlier in zip(emission[1:], emission.flip(0), strict=False):
        forward.append((forward[-1][:, None] + transition).logsumexp(0) + later)
        backward.append((transition + earlier + backward[-1]).logsumexp(1))
    forward, backward = torch.stack(forward), torch.stack(backward[::-1])
    log_partition = forward[-1].logsumexp(0)
    edges = forward[:-1, :, None] + transition + (emission + backward)[1:, None, :]
    return log_partition, (forward + backward - log_partition).exp(), (edges - log_partition).exp().sum(0)


def test_a_chain_of_20_000_words_is_right_in_float32_and_needs_little_memory():
    emission, transition = torch.randn(1, 20_000, 8), torch.randn(8, 8)
    dist = LinearChain({"emission": emission, "transition": transition}, max_bytes=2**26)
    log_partition, tags, transitions = forward_backward(emission[0].double(), transition.double())
    assert_close(dist.marginals.emission[0], tags.float(), atol=1e-4, rtol=0)
    assert_close(dist.marginals.transition[0], transitions.float(), atol=0, rtol=1e-4)
    assert_close(dist.log_partition[0], log_partition.float())


@on_both_backends
def test_rounding_does_not_misrank_the_tags_of_a_long_chain(backend):
    scores = {"emission": torch.randn(1, 300, 4) + 3000, "transition": torch.randn(4, 4)}
    narrow = LinearChain(scores, backend=backend)
    wide = LinearChain({name: part.double() for name, part in scores.items()})
    assert torch.equal(narrow.argmax, wide.argmax)
    assert torch.equal(narrow.topk(3), wide.topk(3))
    assert torch.equal(narrow.kmax(3), wide.kmax(3).float())


@on_both_backends
def test_a_part_that_is_left_out_changes_no_product(backend):
    class Weights(Semiring):
        zero, one = 0, 1
        times, sum = staticmethod(torch.mul), staticmethod(lambda values: values.sum(0))

    weights = {"emission": torch.rand(2, 4, 3), "transition": torch.rand(3, 3)}
    dist, logs = LinearChain(weights, backend=backend), LinearChain({x: w.log() for x, w in weights.items()})
    for semiring in (Weights, torch_struct.StdSemiring):
        assert_close(dist.evaluate(semiring), logs.log_partition.exp())
        assert_close(dist.chart(semiring)["prefix"], logs.chart(LogSemiring)["prefix"].exp())
        assert_close(dist.gradient(semiring).start.sum(), logs.log_partition.exp().sum())


def test_the_entropy_has_second_derivatives_by_a_shared_part():
    scores = [torch.randn(shape).double().requires_grad_() for shape in [(2, 3, 2), (2, 2)]]
    assert gradgradcheck(lambda *parts: LinearChain(dict(zip(CHAIN, parts, strict=True))).entropy, scores)


def test_the_adjoints_of_a_large_shared_part_are_not_kept_for_each_sentence(monkeypatch):
    scores = [torch.randn(shape).double().requires_grad_() for shape in [(25, 4, 50), (50, 50)]]
    lengths, weights, saved = torch.randint(1, 5, (25,)), torch.randn(25).double(), set()

    def derivatives(**settings):
        dist = LinearChain(dict(zip(CHAIN, scores, strict=True)), lengths, **settings)
        with torch.autograd.graph.saved_tensors_hooks(lambda x: (saved.add(x.numel()), x)[1], lambda x: x):
            value = dist.log_partition
        first = torch.autograd.grad(value, scores, weights, create_graph=True)
        return value, first, torch.autograd.grad(first[1].square().sum(), scores)

    monkeypatch.setattr(kernel_solver, "_MAX_SAVED_BYTES", 100_000)
    split = derivatives()
    assert max(saved) == 50 * 50
    assert_close(split, derivatives(backend="torch"))


def test_a_traced_kernel_takes_an_empty_batch():
    dist = LinearChain(CHAIN | {"emission": EMISSION[:0]}, backend="compiled")
    assert dist.chart(LogSemiring)["prefix"].shape == (0, 5, 3)


@pytest.mark.parametrize(
    "family",
    [
        *(Tags(LinearChain, tags) for tags in (1, 8, 70)),
        Segments(SemiMarkov, longest=20, tags=9),
        Segments(SemiMarkov, longest=1, tags=17),
        Brackets(CKY, labels=1),
        Brackets(CKY, labels=11),
        Grammar(PCFG, nonterminals=9, preterminals=6),
        Labelled(labelled(Eisner), labels=12, lengths=()),
    ],
    ids=lambda family: family.structure.__name__,
)
def test_float32_kernels_agree_with_pytorch_for_any_number_of_labels(family):
    scores = family.random_scores(3, 12)
    narrow = family.structure({name: part.float() for name, part in scores.items()}, [11, 3, 8])
    wide = family.structure(scores, [11, 3, 8], backend="torch")
    assert torch.equal(family.rows(narrow.topk(2)), family.rows(wide.topk(2)))
    assert_close(dict(narrow.marginals), dict(wide.marginals), check_dtype=False, atol=1e-5, rtol=1e-4)
    assert_close(narrow.chart(LogSemiring), wide.chart(LogSemiring), check_dtype=False, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("scale", [30, 1000])
@pytest.mark.parametrize("mask", [0, -1e4, -1e9, -math.inf])
def test_a_matrix_product_loses_no_small_term(dtype, scale, mask):
    """The best tags are often those that the transitions all but forbid."""
    emission, transition = (torch.randn(shape).to(dtype) * scale for shape in [(1, 30, 11), (11, 11)])
    transition[torch.rand(11, 11) < 0.6] += mask
    dist = LinearChain({"emission": emission, "transition": transition})
    expected = forward_backward(emission[0].double(), transition.double())
    found = dist.log_partition[0], dist.marginals.emission[0], dist.marginals.transition[0]
    assert_close(found, expected, check_dtype=False, atol=2e-3, rtol=1e-3)


def test_a_chart_has_an_axis_for_each_label():
    scores = Tags(LinearChain, tags=3).random_scores(2, 5)
    dist = LinearChain(scores, [4, 2])
    chart = dist.chart(LogSemiring)["prefix"]
    assert chart.shape == (2, 5, 3)
    assert_close(chart[:, 1], scores["start"] + scores["emission"][:, 0])
    assert_close((chart[[0, 1], [4, 2]] + scores["end"]).logsumexp(1), dist.log_partition)
    assert (chart[1, 3:] == -math.inf).all()


def test_a_shared_part_is_not_copied_for_each_sentence():
    scores = {"terminal": torch.zeros(200, 2, 40), "binary": torch.zeros(40, 80, 80), "root": torch.zeros(40)}
    dist = PCFG(scores)
    assert dist.scores.binary.data_ptr() == scores["binary"].data_ptr()
    assert dist.scores.binary.shape == (40, 80, 80)


@on_both_backends
def test_a_part_that_no_sentence_is_long_enough_for_has_derivatives_of_zero(backend):
    scores = {"emission": torch.randn(2, 1, 3), "transition": TRANSITION.clone()}
    dist = LinearChain({name: part.requires_grad_() for name, part in scores.items()}, backend=backend)
    for value in (dist.log_partition.sum(), dist.marginals.emission[0, 0, 0]):
        of_emission, of_transition = torch.autograd.grad(value, list(scores.values()))
        assert of_emission[0].abs().min() > 0
        assert not of_transition.any()
