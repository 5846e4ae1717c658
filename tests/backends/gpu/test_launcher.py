"""Launches, against a stand-in driver that enforces CUDA's limits."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, Structure
from semiparse.deduction import GOAL, Input, Item, Part, Rule, rule
from semiparse.runtime import cuda, jit
from tests.support.gpu import driver
from tests.support.gpu.card import needs_host_threads, plug_in
from tests.support.stand_in_device import DEVICE

pytestmark = needs_host_threads


def parse(words=4, sentences=1, **options):
    arc = torch.randn(sentences, words + 1, words + 1)
    found = Eisner(arc.to(DEVICE), backend="compiled", **options).max
    assert_close(found, Eisner(arc).max, check_device=False)


def test_the_driver_gets_ptx_which_is_cached_on_disk(monkeypatch, tmp_path):
    monkeypatch.setenv("SEMIPARSE_CACHE", str(tmp_path))
    card = plug_in(monkeypatch, makes_ptx=True)
    parse()
    monkeypatch.delattr(jit, "_optimised")
    assert b".target sm_70" in jit.ptx(card.launches[0].llvm)


def test_each_launch_is_on_the_current_stream(card):
    for card.stream in (driver.HIGH + 1, driver.HIGH + 2, 0):
        card.launches.clear()
        parse()
        assert {launch.stream or 0 for launch in card.launches} == {card.stream}


def test_a_driver_error_is_raised_and_leaves_no_context_current(card):
    card.stream = driver.HIGH + 3  # Another device's.
    with pytest.raises(
        RuntimeError, match=r"cuLaunchKernel failed with error 400, the stand-in refuses.*'auto'"
    ):
        parse()
    assert cuda._driver().cuCtxPopCurrent_v2(None) == driver.INVALID_CONTEXT


def test_a_thread_without_a_context_can_launch(card):
    parse()
    with ThreadPoolExecutor(1) as pool:
        pool.submit(parse).result()


def test_each_device_loads_its_own_module(card):
    parse()
    (ptx, *_), loaded = (
        (code for code, llvm in card.sources.items() if llvm == card.launches[0].llvm),
        len(card.modules),
    )
    second = cuda._load(ptx, cuda.card_of(1))
    assert (len(card.modules), card.modules[second].context) == (loaded + 1, driver.HIGH + 101)


@pytest.mark.parametrize(("limit", "is_shared"), [(99 * 2**10, True), (50 * 2**10, False)])
def test_charts_are_in_shared_memory_up_to_the_cards_limit(limit, is_shared, card):
    card.shared_bytes, card.most_threads = limit, 32
    parse(words=80)
    assert (
        card.launches[0].shared_bytes > driver.DEFAULT_SHARED_BYTES
        if is_shared
        else not card.launches[0].shared_bytes
    )


@pytest.mark.parametrize(("most", "threads"), [(1024, 128), (96, 64)])
def test_a_block_has_no_more_threads_than_its_registers_allow(most, threads, card):
    card.most_threads = most
    parse(words=16)
    assert card.launches[0].threads == threads


def test_an_empty_batch_launches_nothing(card):
    dist = Eisner(torch.zeros(0, 4, 4).to(DEVICE), backend="compiled")
    assert (dist.argmax.shape, dist.marginals.arc.shape, dist.topk(2).shape) == ((0, 4), (0, 4, 4), (2, 0, 4))
    assert not card.launches


def test_strided_and_negated_scores(card):
    arc = torch.randn(5, 2, 10)
    found = Eisner(arc.to(DEVICE).permute(1, 0, 2)[:, :, ::2].mT, backend="compiled").marginals
    assert_close(found, Eisner(arc.permute(1, 0, 2)[:, :, ::2].mT).marginals, check_device=False)


def test_what_does_not_fit_is_refused_before_a_launch(card):
    with pytest.raises(MemoryError, match="raise max_bytes"):
        parse(words=200, sentences=8, max_bytes=2**20)
    huge = torch.zeros(()).to(DEVICE).expand(1, 40_000, 40_000)
    with pytest.raises(MemoryError, match="over the limit of a GPU's kernels"):
        _ = Eisner(huge, backend="compiled", max_bytes=2**50).log_partition
    assert not card.launches


def test_lengths_on_the_host_cannot_be_captured(card):
    dist = Eisner(torch.zeros(2, 4, 4).to(DEVICE), [3, 2], backend="compiled")
    with pytest.raises(RuntimeError, match="must be tensors on the GPU"), card.capture():
        _ = dist.max


word, prefix = Part("word", "i:word"), Item("prefix", "j")


class Doubling(Structure):
    """Its one derivation uses the first word 2ⁿ⁻¹ times."""

    @rule
    def first(self):
        return Rule(prefix[1], word[0])

    @rule
    def double(self, j):
        return Rule(prefix[j + 1], prefix[j] * prefix[j])

    @rule
    def goal(self, n):
        return Rule(GOAL, prefix[n])


def test_a_tree_with_too_many_entries_is_nan_unless_the_query_may_wait(card):
    dist = Doubling(torch.ones(2, 8).to(DEVICE), [8, 3], backend="compiled")
    assert_close(dist.max.cpu(), torch.tensor([torch.nan, 4]), equal_nan=True)
    assert dist.argmax.word[:, 0].tolist() == [0, 4]
    assert dist.topk(1).word[0, :, 0].tolist() == [128, 4]


hashes = Input("hashes", "i:word")


class Repeats(Structure):
    """A word may be skipped if its hash is that of the word before, or is 2⁴⁰."""

    @rule
    def first(self):
        return Rule(prefix[0])

    @rule
    def keep(self, j):
        return Rule(prefix[j + 1], prefix[j] * word[j])

    @rule
    def skip(self, j):
        return Rule(prefix[j + 1], prefix[j], hashes[j] == hashes[j - 1])

    @rule
    def drop(self, j):
        return Rule(prefix[j + 1], prefix[j], hashes[j] == 2**40)

    @rule
    def goal(self, n):
        return Rule(GOAL, prefix[n])


def test_inputs_are_compared_in_all_their_bits(card):
    given = {"word": torch.zeros(3, 2), "hashes": torch.tensor([[7, 7], [7, 7 + 2**32], [0, 2**40]])}
    dist = Repeats({name: x.to(DEVICE) for name, x in given.items()}, backend="compiled")
    assert dist.count.tolist() == [2, 1, 2]
    assert_close(dist.log_partition.exp().cpu(), torch.tensor([2.0, 1, 2]))
