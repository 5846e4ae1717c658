"""Huge masks, huge scores, huge k and long runs."""

import math
import signal
import subprocess
import sys
from collections import Counter

import pytest
import torch
from torch.testing import assert_close

from semiparse import UNKNOWN, Eisner, HeadSplitEisner2O, NonProjective
from semiparse.semirings import KBestSemiring, LogSemiring
from tests.library.common import on_both_back_ends, on_both_solvers
from tests.library.oracle import random_scores
from tests.library.users_semirings import AtFourTemperatures, Euclidean, PlainLog, Viterbi


def no_head_for_word_3(arc, mask):
    arc[:, :, 3] = mask


def crossing_forced_arcs(arc, mask):
    arc[:, :, 3:5] = mask
    arc[:, 1, 3] = arc[:, 2, 4] = 0


@on_both_back_ends
@pytest.mark.parametrize("edit", [no_head_for_word_3, crossing_forced_arcs])
@pytest.mark.parametrize("mask", [-1e4, -1e9])
def test_a_mask_that_every_tree_pays_is_like_a_milder_one(backend, edit, mask):
    masked = random_scores(HeadSplitEisner2O, 3, 13, torch.float32)
    mild = {name: part.double() for name, part in masked.items()}
    edit(masked["arc"], mask)
    edit(mild["arc"], -200)
    dist, expected = (
        HeadSplitEisner2O(masked, [12, 5, 9], backend=backend),
        HeadSplitEisner2O(mild, [12, 5, 9]),
    )
    close = {"atol": 2e-3, "rtol": 0, "check_dtype": False}
    assert_close(dict(dist.marginals), dict(expected.marginals), **close)
    assert_close(dist.entropy, expected.entropy, **close)
    assert_close(dist.log_prob(expected.argmax), expected.log_prob(expected.argmax), **close)
    assert_close(dist.parts(dist.sample(1500)).arc.mean(0), expected.marginals.arc.float(), atol=0.07, rtol=0)


@on_both_back_ends
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("size", [1e3, 1e7, 1e15, 1e30, "most"])
@pytest.mark.parametrize("sign", [-1, 1, "both"])
@on_both_solvers
def test_marginals_sum_to_one_for_any_finite_scores(structure, backend, dtype, size, sign):
    arc = torch.randn(3, 10, 10, dtype=dtype)
    signs = torch.randn(2, 10, 4).sign() if sign == "both" else torch.tensor(sign)
    arc[1:, :, 2:6] = signs.to(dtype) * (torch.finfo(dtype).max if size == "most" else size)
    marginals = structure(arc, backend=backend).marginals.arc
    assert_close(marginals.sum(dim=1)[:, 1:], torch.ones(3, 9, dtype=dtype), atol=1e-3, rtol=0)
    assert_close(marginals[:1], structure(arc[:1]).marginals.arc)


@on_both_back_ends
@on_both_solvers
def test_the_margin_loss_survives_a_mask_that_every_tree_pays(structure, backend):
    arc, gold = torch.randn(1, 6, 6), torch.tensor([[-1, 0, 1, 2, 3, 4]])
    arc[:, 0] = 0
    mild = structure(arc, backend=backend).margin_loss(gold, cost=64)
    arc[:, 0] = -1e9
    assert_close(structure(arc, backend=backend).margin_loss(gold, cost=64), mild)


@on_both_back_ends
def test_a_mask_that_no_tree_need_pay_is_like_minus_infinity(backend):
    arc, forbidden = torch.randn(3, 10, 10), torch.rand(10, 10) < 0.3
    strict = Eisner(arc.masked_fill(forbidden, -math.inf))
    for mask in (-1e9, torch.finfo().min):
        dist = Eisner(arc.masked_fill(forbidden, mask), backend=backend)
        for query in ("log_partition", "arc_marginals", "entropy", "argmax"):
            assert_close(getattr(dist, query), getattr(strict, query))


@on_both_back_ends
@pytest.mark.parametrize("scale", [30, 300, 1e4, 1e8])
@pytest.mark.parametrize("structure", [HeadSplitEisner2O, NonProjective])
def test_no_probability_is_above_one_and_no_information_below_zero(structure, backend, scale):
    scores = {name: part * scale for name, part in random_scores(structure, 32, 16, torch.float32).items()}
    dist = structure(scores, backend=backend)
    best, precise = dist.argmax, structure({name: part.double() for name, part in scores.items()})
    for heads in (best, best.where(torch.arange(16) > 3, UNKNOWN)):
        assert (dist.log_prob(heads) <= 0).all()
        assert_close(dist.log_prob(heads), precise.log_prob(heads).float(), atol=5e-3, rtol=0)
    assert (dist.entropy >= 0).all()
    assert (dist.kl(dist) >= 0).all()


@pytest.mark.parametrize("backend", ["auto", "compiled", "torch"])
def test_a_users_sum_of_nothing_but_zeros_leaves_the_gradient_finite(backend):
    arc = torch.randn(3, 8, 8, dtype=torch.float64)
    arc[0, 2:4] = arc[2, :, 1] = -math.inf  # The last sentence has no tree.
    dist, hot = Eisner(arc.requires_grad_(), [7, 3, 5], backend=backend), LogSemiring(0.5)
    assert_close(dist.gradient(PlainLog).arc, dist.marginals.arc)
    each_temperature = (dist.gradient(LogSemiring(each)).arc for each in (0.5, 1, 2, 4))
    assert_close(dist.gradient(AtFourTemperatures).arc, sum(each_temperature))
    assert_close(
        dist.gradient(Euclidean).arc, dist.evaluate(hot).exp()[:, None, None] * dist.gradient(hot).arc
    )
    curvatures = (dist.gradient(each).arc.square().sum() for each in (PlainLog, LogSemiring))
    assert_close(*(torch.autograd.grad(each, arc) for each in curvatures))


@pytest.mark.parametrize("backend", ["auto", "torch"])
def test_a_finite_derivative_at_zero_is_kept(backend):
    class Best(Viterbi):
        def lift(self, scores, part):
            return scores

        def sum(self, values):
            return values.max(dim=0).values

    class Total(Best):
        def sum(self, values):
            return values.sum(dim=0)

    weights = torch.ones(1, 5, 5)
    weights[:, :, 2] = 0  # Every tree has one of these arcs.
    dist = Eisner(weights, backend=backend)
    assert dist.gradient(Total).arc[:, :, 2].sum() == 30
    assert dist.gradient(Best).arc.sum() <= 1


@on_both_back_ends
@pytest.mark.parametrize("tied", [False, True])
def test_a_large_k_lists_every_tree_once_and_in_order(backend, tied):
    arc = torch.randn(1, 8, 8, dtype=torch.float64)
    dist = Eisner(arc.round() if tied else arc, backend=backend)
    trees = dist.topk(4000)
    assert set(Counter(map(tuple, trees[:3876, 0].tolist())).values()) == {1}  # All the trees of 7 words.
    assert (trees[3876:] == -1).all()
    assert (dist.score(trees[:3876]).diff(dim=0) <= 1e-12).all()
    assert_close(dist.score(trees[:3876]).logsumexp(0), dist.log_partition)


@on_both_back_ends
@pytest.mark.parametrize("count", [10**10, 10**30])
@on_both_solvers
def test_an_absurd_number_of_trees_is_refused(structure, backend, count):
    dist = structure(torch.zeros(2, 9, 9), backend=backend)
    for query in (dist.topk, dist.kmax):
        with pytest.raises(MemoryError, match=f"{count:,} trees of 8 words .* fewer trees"):
            query(count)
    with pytest.raises(MemoryError, match="fewer trees"):
        dist.sample(10**10)
    with pytest.raises(ValueError, match="k must be at most"):
        KBestSemiring(count)


INTERRUPTED = """
import os, signal, sys, threading, torch, semiparse
signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits SIG_IGN.
torch.set_num_threads(int(sys.argv[1]))
structure = getattr(semiparse, sys.argv[2])
structure(torch.zeros(1, 3, 3)).log_partition
threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
try:
    structure(torch.zeros(2001).expand(10_000, 2001, 2001)).log_partition
except KeyboardInterrupt:
    print(semiparse.Eisner(torch.zeros(1, 5, 5)).count.item())
"""


@pytest.mark.skipif(not hasattr(signal, "pthread_kill"), reason="it sends a POSIX signal")
@pytest.mark.parametrize("threads", ["1", "2"])
@on_both_solvers
def test_ctrl_c_stops_a_kernel_that_would_run_for_hours(structure, threads):
    command = [sys.executable, "-c", INTERRUPTED, threads, structure.__name__]
    assert subprocess.check_output(command, timeout=120).strip() == b"30.0"
