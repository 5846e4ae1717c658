"""What `backend="triton"` promises, shown in Triton's interpreter on the stand-in device."""

import re
import subprocess
import sys
from unittest import mock

import pytest
import torch
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves

from semiparse import Eisner, LinearChain, NonProjective, entries
from semiparse.backends.compiled import layout, sweeps
from semiparse.backends.compiled.inside import total_kernel
from semiparse.deduction.schedule import program_of
from semiparse.kernels import triton_source
from semiparse.targets import Triton
from tests.devices.cards import CARDS, check_it_compiles, triton
from tests.devices.inherited import SUITES
from tests.devices.queries import FEW_LAUNCHES, QUERIES, inputs, on_device
from tests.devices.stand_in import DEVICE


@pytest.mark.parametrize("query", QUERIES)
@pytest.mark.parametrize(
    "name",
    [
        "HeadedSpan",
        *(
            pytest.param(each, marks=pytest.mark.triton)
            for each in ("HeadSplitEisner2O", "LinearChain", "PCFG")
        ),
    ],
)
def test_launches_are_few_at_any_length_and_trees_stay_on_the_device(name, query, interpreting, log):
    family, ask, counts = SUITES[name].family, QUERIES[query], []
    for lengths in ([3, 2], [2, 2], [4, 2]):  # The first may also try a semiring, or find too little room.
        scores, gold = inputs(family, lengths)
        dist = family.structure(on_device(scores), lengths, backend="triton")
        log.clear()
        found = ask(dist, gold)
        counts.append(len(log.launches))
        fetched = max(log.fetched, default=0)
        assert {each.device for each in tree_leaves(found)} == {DEVICE}
        assert_close(found, ask(family.structure(scores, lengths), gold), check_device=False)
    assert counts[1] == counts[2]
    assert 0 < sum(isinstance(each, str) for each in log.launches) <= 10  # Our kernels, by name.
    if name != "PCFG" or query not in ("loss_augmented", "margin_loss"):  # Its gold trees are parsed too.
        assert counts[2] <= 10 or query not in FEW_LAUNCHES, log.launches
        assert fetched <= 3 * len(lengths)  # A score for each tree.


def test_no_gradient_is_added_up_atomically(interpreting, log):
    scores, gold = inputs(SUITES["LinearChain"].family, [3, 2])
    scores = on_device(scores | {"transition": scores["transition"][0]})
    dist = LinearChain(scores, [3, 2], backend="triton")
    (dist.kmax(2) + dist.margin_loss(gold) + dist.log_prob(gold) + dist.entropy).sum().backward()
    assert scores["transition"].grad.abs().sum() > 0
    assert not [each for each in map(str, log.launches) if re.search(r"index_add|scatter|\.put", each)]


def test_strided_scores_are_read_in_place(interpreting):
    arc = torch.randn(4, 8, 3).permute(2, 1, 0)[:, ::2]
    found, expected = Eisner(arc, backend="triton"), Eisner(arc)
    assert_close((found.argmax, found.marginals), (expected.argmax, expected.marginals))


def test_every_sentence_has_a_chart_within_the_limit(interpreting):
    assert Eisner(torch.zeros(1, 4, 4), backend="triton", max_bytes=20_000).count == 7
    with pytest.raises(MemoryError, match="smaller batch"):
        _ = Eisner(torch.zeros(500, 4, 4), backend="triton", max_bytes=20_000).count


@pytest.mark.parametrize("card", CARDS)
def test_a_kernel_compiles_with_no_card(card, monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    check_it_compiles(
        Triton.compiled(total_kernel, layout.layout_of(program_of(Eisner, False)), sweeps.MAX), card
    )


@pytest.mark.parametrize("card", CARDS)
def test_a_launch_on_a_card_asks_for_that_same_build_whatever_the_sizes(card, monkeypatch):
    """Triton gets as far as compiling, with a driver that only names the card."""
    asked, driver = [], mock.Mock(get_current_target=lambda: CARDS[card], get_current_device=lambda: card)
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setattr(
        triton.knobs.runtime, "jit_cache_hook", lambda compile, **_: asked.append(compile) or True
    )
    for trees, words in [(1, 1), (3, 16)]:
        entries.to_column(torch.zeros(trees, words, dtype=torch.int64), (words, words), 0, 1)
    kernel = Triton.compiled(entries._column_kernel, 2, 0, 1).kernel
    assert len({each["key"] for each in asked}) == 1
    assert (asked[0]["signature"], asked[0]["constants"]) == (triton_source.signature(kernel), {})
    assert asked[0]["num_warps"] * CARDS[card].warp_size == kernel.lanes


def test_the_cpu_is_refused_without_the_interpreter(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(
        ValueError, match=r"CUDA or ROCm device, but the scores are on cpu.*TRITON_INTERPRET=1"
    ):
        Eisner(torch.zeros(1, 3, 3), backend="triton")
    dist = Eisner(torch.zeros(1, 3, 3))
    with pytest.raises(ValueError, match="CUDA or ROCm"):
        dist.backend = "triton"
    assert dist.count == 2


def test_an_old_triton_is_refused(interpreting, monkeypatch):
    monkeypatch.setattr(triton, "__version__", "3.2.0")
    with pytest.raises(ImportError, match=r"needs Triton 3\.6 or later, not 3\.2\.0"):
        Eisner(torch.zeros(1, 3, 3), backend="triton")


def test_trees_without_rules_are_refused(interpreting):
    with pytest.raises(ValueError, match=r"NonProjective has no rules.*backend='auto'"):
        NonProjective(torch.zeros(1, 3, 3), backend="triton")


def test_without_triton_only_asking_for_it_fails():
    program = """
import sys
sys.modules["triton"] = None
import torch, semiparse
print(semiparse.Eisner(torch.zeros(1, 3, 3)).count.item())
semiparse.Eisner(torch.zeros(1, 3, 3), backend="triton")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout == "2.0\n"
    assert "ModuleNotFoundError: backend='triton' needs Triton" in result.stderr
