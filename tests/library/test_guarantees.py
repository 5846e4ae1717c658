"""Promises about modes, dtypes, layouts and threads, which do not depend on the rules."""

import math
import multiprocessing
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import patch

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from semiparse import UNKNOWN, Eisner, EisnerSatta, HeadSplitEisner2O, NonProjective, Scores
from tests.library.common import on_both_back_ends, on_both_solvers
from tests.library.oracle import random_scores

with_many_parts_or_no_rules = pytest.mark.parametrize("structure", [HeadSplitEisner2O, NonProjective])


def answers(dist):
    heads = dist.argmax
    open_heads = heads.where(torch.arange(heads.shape[1]) % 2 == 0, UNKNOWN)
    return [
        *(heads, dist.max, dist.log_partition, dict(dist.marginals), dist.entropy, dist.mbr, dist.topk(3)),
        *(dist.log_prob(heads), dist.log_prob(open_heads), dist.margin_loss(heads), dist.count),
        dist.sample((2,), torch.Generator().manual_seed(0)),
    ]


@on_both_back_ends
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@with_many_parts_or_no_rules
def test_queries_work_without_autograd(structure, backend, mode):
    scores = random_scores(structure, 3, 10)
    with mode():
        inside = answers(
            structure({name: part.clone() for name, part in scores.items()}, [9, 2, 5], backend=backend)
        )
    assert_close(inside, answers(structure(scores, [9, 2, 5], backend=backend)))


@on_both_back_ends
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@on_both_solvers
def test_what_was_made_without_autograd_does_not_lose_the_gradient(structure, backend, mode):
    arc = torch.randn(2, 5, 5, dtype=torch.float16, requires_grad=True)
    with mode():
        dist = structure(arc, backend=backend)
        dist = dist.loss_augmented(dist.argmax).condition(torch.full((2, 5), UNKNOWN))
        assert not any(value.requires_grad for value in (dist.max, dist.log_partition, dist.marginals.arc))
    assert dist.max.requires_grad
    assert dist.marginals.arc.requires_grad
    assert dist.log_partition is dist.log_partition
    assert_close(torch.autograd.grad(dist.log_partition.sum(), arc)[0], dist.marginals.arc.half())


@on_both_back_ends
@on_both_solvers
def test_each_query_can_be_differentiated_in_turn(structure, backend):
    arc = torch.randn(2, 5, 5, requires_grad=True)
    dist = structure(arc, backend=backend)
    dist.log_partition.sum().backward()
    for _ in range(2):
        dist.log_prob(dist.argmax).sum().backward()
    assert_close(arc.grad, 2 * dist.parts(dist.argmax).arc - dist.marginals.arc)


@on_both_back_ends
@on_both_solvers
def test_third_derivatives(structure, backend):
    arc = torch.randn(2, 5, 5, dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(
        lambda arc: structure(arc, [4, 3], backend=backend).marginals.arc, arc, fast_mode=True
    )
    assert gradgradcheck(lambda arc: structure(arc, [4, 3], backend=backend).entropy, arc, fast_mode=True)


@on_both_back_ends
def test_one_tensor_may_serve_as_two_parts(backend):
    scores = random_scores(HeadSplitEisner2O, 2, 6)
    shared = scores | dict.fromkeys(["left", "right"], scores["left"].requires_grad_())
    apart = {name: part.detach().clone() for name, part in shared.items()}
    assert_close(*(dict(HeadSplitEisner2O(each, backend=backend).marginals) for each in (shared, apart)))


@on_both_back_ends
@with_many_parts_or_no_rules
def test_inputs_are_left_alone_and_may_be_strided(structure, backend):
    strided = {name: part[::2].transpose(1, -1) for name, part in random_scores(structure, 6, 12).items()}
    last = structure.part_names[-1]
    strided[last] = strided[last][:1].expand_as(strided[last])
    copies = {name: part.contiguous() for name, part in strided.items()}
    expected = answers(structure({name: part.clone() for name, part in copies.items()}, backend=backend))
    assert_close(answers(structure(strided, backend=backend)), expected)
    assert_close(strided, copies, rtol=0, atol=0)
    assert not any(part.requires_grad for part in strided.values())


@on_both_back_ends
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
@with_many_parts_or_no_rules
def test_lower_precisions_are_computed_in_float32(structure, backend, dtype):
    scores = random_scores(structure, 2, 31, dtype)
    dist, precise = (
        structure(each, backend=backend) for each in (scores, {k: v.double() for k, v in scores.items()})
    )
    with torch.autocast("cpu"):
        for query in ("max", "log_partition", "arc_marginals", "entropy"):
            assert_close(getattr(dist, query), getattr(precise, query).float(), atol=1e-4, rtol=1e-5)


@on_both_back_ends
@on_both_solvers
def test_huge_scores_stay_exact(structure, backend):
    arc = torch.randn(3, 12, 12) * 1e11
    dist = structure(arc, backend=backend)
    assert_close(dist.log_partition, dist.max)
    assert_close(dist.marginals.arc, dist.parts(dist.argmax).arc)


@on_both_back_ends
@with_many_parts_or_no_rules
def test_a_gold_tree_that_wins_by_the_margin_has_no_loss_at_all(structure, backend):
    scores = random_scores(structure, 16, 30, torch.float32)
    gold = structure(scores).sample()
    scores["arc"] += 100 * structure(scores).parts(gold).arc
    assert not structure(scores, backend=backend).margin_loss(gold).any()


def test_a_count_past_float64_is_infinite_and_its_logarithm_is_not():
    n = 400
    arc = torch.zeros(1, n + 1, n + 1)
    arc[0, 0, 1] = -math.inf  # With an overflow elsewhere, this would give 0 × inf.
    dist = Eisner(arc)
    trees_with = [
        math.comb(3 * n - 2, n - 1) // n,
        math.comb(3 * n - 3, n - 1) // (2 * n - 1),
    ]  # any root, root 1
    assert dist.count.item() == math.inf
    assert dist.log_count.item() == pytest.approx(math.log(trees_with[0] - trees_with[1]), abs=1e-9)


@with_many_parts_or_no_rules
def test_threads_give_the_serial_answers(structure):
    scores = random_scores(structure, 24, 45, torch.float32)

    def ask(_=None):
        dist = structure(scores, range(21, 45))
        samples = dist.sample(generator=torch.Generator().manual_seed(0))
        return [each.tolist() for each in (dist.argmax, dist.arc_marginals[:, 0], samples)]

    serial = ask()
    torch.set_num_threads(2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(8))) == [serial] * 8


@on_both_back_ends
def test_a_forked_child_on_one_thread_answers_after_its_parent_used_several(backend):
    scores = random_scores(HeadSplitEisner2O, 24, 45, torch.float32)

    def in_the_child():
        torch.set_num_threads(1)  # Without this it hangs in PyTorch's first parallel operation.
        assert_close(answers(HeadSplitEisner2O(scores, backend=backend)), expected, atol=1e-4, rtol=1e-4)

    torch.set_num_threads(2)
    torch.ones(2**22).exp()  # Large enough to start PyTorch's threads.
    expected = answers(HeadSplitEisner2O(scores, backend=backend))
    child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


@on_both_back_ends
def test_charts_over_the_limit_are_refused_at_once(backend):
    huge = {"arc": torch.zeros(()).expand(1, 3001, 3001), "span": torch.zeros(()).expand(1, 3001, 3001, 3001)}
    for query in ("argmax", "marginals", "entropy", "count", "log_count", "mbr"):
        with pytest.raises(MemoryError, match=r"3000 words would need at least [\d,]+ bytes .* max_bytes"):
            getattr(EisnerSatta(huge, backend=backend), query)
        with pytest.raises(MemoryError, match="100000 words would need"):
            getattr(NonProjective(torch.zeros(()).expand(1, 100_001, 100_001), backend=backend), query)
    with pytest.raises(MemoryError, match="limit of 100:"):
        _ = Eisner(torch.zeros(1, 9, 9), backend=backend, max_bytes=100).max


@on_both_solvers
def test_scores_and_structures_can_be_pickled(structure):
    dist = structure(Scores(arc=torch.randn(2, 5, 5)))
    dist = dist.condition(dist.argmax)
    assert_close(pickle.loads(pickle.dumps(dist)).max, dist.max)
    assert_close(pickle.loads(pickle.dumps(dist.marginals)).arc, dist.marginals.arc)


def test_settings_can_be_changed_and_a_subclass_keeps_its_attributes():
    class Named(Eisner):
        def __init__(self, arc, name):
            super().__init__(arc)
            self.name = name

    dist = Named(torch.zeros(1, 5, 5), "mine")
    assert dist.count == 30
    dist.multiroot = True
    changed = dist.condition(torch.full((1, 5), UNKNOWN))
    assert (dist.count, changed.count, changed.multiroot, changed.name) == (55, 55, True, "mine")


def test_importing_the_library_is_light():
    heavy = "{'transformers', 'llvmlite', 'torch_struct', 'semiparse_models'}"
    assert (
        subprocess.check_output(
            [sys.executable, "-c", f"import semiparse, sys; print(sys.modules.keys() & {heavy})"]
        ).strip()
        == b"set()"
    )


def test_a_subclass_may_keep_its_settings_as_ordinary_attributes():
    class Forest(Eisner):
        multiroot = True

        def __new__(cls, arc):
            return super().__new__(cls)

        def __init__(self, arc):
            self.backend = "torch"
            super().__init__(arc, multiroot=self.multiroot, backend=self.backend)

    dist = Forest(torch.zeros(1, 6, 6))
    assert dist.loss_augmented(dist.argmax).count == 273
    with patch.object(dist, "multiroot", False):
        assert dist.count == 143
    assert dist.count == 273
