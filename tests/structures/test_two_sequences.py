"""What is particular to the structures over two sequences. `test_structures.py` has the brute force."""

import math

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.nn.functional import ctc_loss
from torch.testing import assert_close

from semiparse import CTC, DTW, Alignment, MonotonicAlignment, Transducer
from semiparse.semirings import CountingSemiring, EntropySemiring
from tests.support.parameters import on_both_backends
from tests.support.user_semirings import PlainLog

EMISSION, TARGETS = torch.zeros(2, 6, 4), torch.tensor([[1, 2, 2], [3, 1, -100]])
LENGTHS = [6, 4], [3, 2]


@on_both_backends
@pytest.mark.parametrize(("dtype", "blank"), [(torch.float64, 0), (torch.float32, 4)])
def test_ctc_is_pytorchs_loss(backend, dtype, blank):
    """With empty transcripts, many repeats, and transcripts that only just fit or do not."""
    logits = torch.randn(40, 40, 5, dtype=dtype, requires_grad=True)  # T, B, C
    targets = (torch.randint(1, 5, (40, 21)) + blank) % 5
    lengths = torch.arange(40, 0, -1), torch.arange(40) % 22
    own = -CTC(logits.log_softmax(2).transpose(0, 1), targets, lengths, blank, backend).log_partition
    peer = ctc_loss(logits.log_softmax(2), targets, *lengths, blank, "none")
    assert_close(own, peer)
    assert 10 < peer.isfinite().sum() < 40
    peer = ctc_loss(logits.log_softmax(2), targets, *lengths, blank, "none", zero_infinity=True)
    weights = torch.rand(40, dtype=dtype)
    assert_close(*(torch.autograd.grad(loss, logits, weights) for loss in (own, peer)), atol=1e-4, rtol=0)


def test_ctc_has_true_second_derivatives_for_scores_that_are_not_normalised():
    emission = torch.randn(2, 6, 4, dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(lambda x: CTC(x, TARGETS, LENGTHS).log_partition, emission, fast_mode=True)


def test_soft_dtw_is_its_recurrence():
    cost, gamma = torch.rand(1, 19, 23, dtype=torch.float64), 0.1
    table = {(-1, -1): 0.0}
    for i, j in torch.ones(19, 23).nonzero().tolist():
        before = [table.get(at, math.inf) for at in [(i - 1, j), (i, j - 1), (i - 1, j - 1)]]
        table[i, j] = cost[0, i, j].item() - gamma * math.log(sum(math.exp(-x / gamma) for x in before))
    assert (-gamma * DTW(-cost / gamma).log_partition).item() == pytest.approx(table[18, 22])


def test_alignment_gives_the_edit_distance():
    differ = torch.tensor([[[-float(a != b) for b in "sitting"] for a in "kitten"]], dtype=torch.float64)
    scores = {"match": differ, "delete": -torch.ones(1, 6), "insert": -torch.ones(1, 7)}
    assert Alignment(scores).max == -3
    assert Alignment(scores | {"open": -0.1}).max == -3.1  # A number is taken in the scores' dtype.


@on_both_backends
def test_too_few_frames_leave_no_tree(backend):
    """Two equal labels need a blank between them."""
    emission = torch.zeros(2, 4, 3, dtype=torch.float64, requires_grad=True)
    dist = CTC(emission, [[1, 1, 2]] * 2, ([3, 4], None), backend=backend)
    assert dist.argmax.tolist() == [[-1] * 4, [1, 0, 1, 2]]
    assert dist.log_partition.tolist() == [-math.inf, 0]
    assert not torch.autograd.grad(dist.log_partition.sum(), emission)[0][0].any()
    assert MonotonicAlignment(torch.zeros(1, 2, 3).double(), backend=backend).count == 0


@on_both_backends
@pytest.mark.parametrize(
    "make",
    [
        lambda x, backend: CTC(x, torch.zeros(2, 0), backend=backend),
        lambda x, backend: Transducer(x[:, :, None], [[], []], backend=backend),
        lambda x, backend: Alignment({"match": x[..., 0:0], "delete": x[..., 0]}, backend=backend),
    ],
    ids=["CTC", "Transducer", "Alignment"],
)
def test_a_second_sequence_of_no_width_has_one_tree(make, backend):
    x = torch.randn(2, 4, 3, dtype=torch.float64, requires_grad=True)
    dist, total = make(x, backend), x[..., 0].sum(1)
    tree, zeros = dist.argmax, torch.zeros_like(total)
    assert_close([dist.max, dist.log_partition, dist.score(dist.sample()), dist.kmax(2)[0]], [total] * 4)
    assert_close([dist.log_prob(tree), dist.margin_loss(tree), dist.kl(dist)], [zeros] * 3)
    assert_close(torch.autograd.grad(dist.max.sum(), x), torch.autograd.grad(total.sum(), x))
    assert_close(dict(dist.marginals), dict(dist.parts(dist.mbr)))
    with torch.no_grad():
        assert_close(dist.evaluate(EntropySemiring), zeros)


@on_both_backends
@pytest.mark.parametrize("junk", [math.nan, math.inf, 1e30])
def test_an_entry_that_no_path_can_reach_in_time_has_no_effect(backend, junk):
    clean = torch.randn(1, 5, 4, dtype=torch.float64)
    is_used = MonotonicAlignment(clean).marginals.match > 0
    found, expected = (MonotonicAlignment(x, backend=backend) for x in (clean.where(is_used, junk), clean))
    for query in (
        lambda d: d.max,
        lambda d: d.entropy,
        lambda d: d.marginals.match,
        lambda d: d.evaluate(PlainLog),
    ):
        assert_close(query(found), query(expected))


@pytest.mark.parametrize("junk", [math.nan, 2e9])
def test_a_class_outside_the_transcript_costs_a_long_alignment_nothing(junk):
    """The total is too large for float32, and the PyTorch backend's chart for the limit."""
    clean, targets = 4 * torch.randn(1, 3000, 5).log_softmax(2), torch.randint(1, 4, (1, 300))
    found, expected = (
        CTC(x, targets, max_bytes=2**25) for x in (clean.index_fill(2, torch.tensor(4), junk), clean)
    )
    assert expected.max < -(2**13)
    assert torch.equal(found.argmax, expected.argmax)
    assert_close(found.evaluate(PlainLog), expected.log_partition)
    assert_close(found.evaluate(EntropySemiring), expected.entropy)


def test_a_long_sum_in_float32_does_not_pile_up_rounding_errors():
    match = torch.full((1, 50_000, 1), -0.1)
    assert MonotonicAlignment(match).max.item() == pytest.approx(match.double().sum().item(), abs=1e-3)


def test_a_count_that_overflows_is_infinite_although_a_guard_multiplies_it_by_zero():
    dist = CTC(torch.zeros(1, 3000, 3, dtype=torch.float64), [[1] * 500])
    assert dist.count == dist.evaluate(CountingSemiring) == math.inf
    assert dist.log_count.item() == pytest.approx(math.log(math.comb(3000 + 500 - 499, 1000)))


def test_lengths_are_a_pair_and_inputs_are_copied():
    targets = TARGETS.clone()
    dist = CTC(EMISSION, targets, LENGTHS)
    targets.fill_(99)
    assert [each.tolist() for each in dist.lengths] == list(LENGTHS)
    assert dist.count.tolist() == [28, 15]
    assert "lengths=([6, 4], [3, 2])" in repr(dist)


@pytest.mark.parametrize("structure", [CTC, Transducer])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lengths": None}, r"targets\[1, 2\] is -100, but a class must lie in 0..3: if it is padding"),
        ({"targets": TARGETS + 1}, r"targets\[1, 0\] is 4, but a class must lie in 0..3"),
        ({"targets": TARGETS - 1}, r"targets\[0, 0\] is 0, which is the blank"),
        ({"blank": 2}, r"targets\[0, 1\] is 2, which is the blank"),
        ({"blank": 4}, "blank is 4, but a class must lie in 0..3"),
        ({"blank": -1}, "blank is -1"),
        ({"blank": 0.0}, "blank must hold integers"),
        ({"targets": TARGETS.float()}, "targets must hold integers"),
        ({"targets": [[1, 2, 2], [3, 1]]}, "targets must be padded"),
        ({"targets": None}, "missing input 'targets'"),
        ({"targets": TARGETS[0]}, r"input 'targets' has shape \(3,\), but must be \(B, m\)"),
        ({"targets": TARGETS[:1]}, r"input 'targets' has shape \(1, 3\), but must be \(B, m\) = \(2, 3\)"),
        ({"lengths": [6, 4]}, "lengths must be a pair"),
        ({"lengths": torch.tensor(LENGTHS)}, "lengths must be a pair"),
        ({"lengths": ([6, 4], [3])}, r"lengths has shape \(1,\), but must be \(2,\)"),
        ({"lengths": ([6, 0], [3, 2])}, r"sentence 1 has length 0, .* 1\.\.6"),
        ({"lengths": ([6, 4], [4, 2])}, r"the second sequence of sentence 0 has length 4, .* 0\.\.3"),
    ],
)
def test_bad_arguments_are_refused_by_name(structure, arguments, message):
    scores = EMISSION if structure is CTC else EMISSION[:, :, None].expand(-1, -1, 4, -1)
    with pytest.raises(ValueError, match=message):
        structure(scores, **{"targets": TARGETS, "lengths": LENGTHS} | arguments)


def test_shapes_that_the_rules_cannot_use_are_refused():
    with pytest.raises(ValueError, match=r"'targets' has shape \(2, 3\), .* \(2, 2\) to match 'joint'"):
        Transducer(torch.zeros(2, 6, 3, 4), TARGETS, LENGTHS)
    with pytest.raises(ValueError, match=r"the second sequence of sentence 0 has length 0, .* 1\.\.3"):
        DTW(torch.zeros(1, 2, 3), ([2], [0]))


def test_a_divergence_needs_the_same_trees():
    with pytest.raises(ValueError, match="q must have the same targets"):
        CTC(EMISSION, TARGETS, LENGTHS).kl(CTC(EMISSION, TARGETS.clamp(max=2), LENGTHS))
    match = torch.zeros(1, 4, 3, dtype=torch.float64)
    with pytest.raises(ValueError, match="q must have the same lengths"):
        DTW(match).kl(DTW(match, ([4], [2])))
    with pytest.raises(ValueError, match="differ at 2 × 2 words"):
        DTW(match).kl(MonotonicAlignment(match))


def test_a_forbidden_path_makes_a_divergence_infinite_however_unlikely_it_is():
    match = torch.zeros(1, 6, 6, dtype=torch.float64)
    match[0, 0, 1:] = -1000
    forbidding = match.clone()
    forbidding[0, 0, 5] = -math.inf
    assert DTW(match).kl(DTW(forbidding)) == math.inf
