"""`ctc_loss` against PyTorch, and `forced_align` against brute force and, if it is installed, torchaudio."""

import math
from itertools import groupby, product

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.nn import functional
from torch.testing import assert_close

from semiparse.nn import CTCLoss
from semiparse.nn.functional import ctc_loss, forced_align
from tests.support.combinations import pairwise
from tests.support.parameters import BACKENDS, on_both_backends

CLASSES = 3  # As in `tests/structures`, whose kernels are then reused.
LENGTHS = {
    "ragged": ([9, 7, 4, 8], [4, 3, 1, 2]),
    "empty targets": ([9, 1, 4, 8], [0, 0, 2, 0]),
    "only empty targets": ([9, 1, 4, 8], [0, 0, 0, 0]),
    "too few frames": ([9, 2, 4, 3], [4, 3, 1, 4]),
    "no frames": ([9, 0, 0, 8], [4, 0, 1, 2]),
}


def targets_without(blank, *shape):
    return (blank + torch.randint(1, CLASSES, shape)) % CLASSES


def is_within(lengths, size):
    return torch.arange(size) < torch.tensor(lengths)[:, None]


@pairwise(
    {
        "lengths": list(LENGTHS),
        "reduction": ["none", "sum", "mean"],
        "zero_infinity": [False, True],
        "blank": [0, 1, 2],
        "layout": ["padded", "concatenated", "int32"],
        "container": [tuple, torch.tensor],
        "backend": BACKENDS,
    }
)
def test_the_loss_and_its_gradient_by_the_logits_are_pytorchs(
    lengths, reduction, zero_infinity, blank, layout, container, backend
):
    frames, labels = LENGTHS[lengths]
    logits, targets = torch.randn(9, 4, CLASSES).double().requires_grad_(), targets_without(blank, 4, 5)
    targets = targets.where(is_within(labels, 5), -100)
    targets = {"padded": targets, "concatenated": targets[targets >= 0], "int32": targets.int()}[layout]
    arguments = targets, container(frames), container(labels), blank, reduction
    log_probs = logits.log_softmax(2).where(is_within(frames, 9).T[..., None], math.nan)
    found = ctc_loss(log_probs, *arguments, zero_infinity, backend=backend)
    assert_close(found, functional.ctc_loss(log_probs, *arguments, zero_infinity))
    finite = functional.ctc_loss(log_probs, *arguments, zero_infinity=True)  # Otherwise its gradient is NaN.
    weights = torch.randn_like(found)
    assert_close(*(torch.autograd.grad(x, logits, weights, retain_graph=True) for x in (found, finite)))


@pairwise(
    {
        "reduction": ["none", "sum", "mean"],
        "shape": [(3,), (1, 3)],
        "container": [lambda n: (n,), torch.tensor, lambda n: torch.tensor([n])],
    }
)
def test_an_unbatched_input(reduction, shape, container):
    arguments = torch.randn(8, CLASSES).double(), targets_without(0, *shape), container(7), container(3)
    assert_close(*(loss(*arguments, reduction=reduction) for loss in (ctc_loss, functional.ctc_loss)))


def test_the_module_passes_on_its_settings():
    arguments = torch.randn(9, 4, CLASSES).double(), targets_without(2, 4, 4), *LENGTHS["too few frames"]
    assert_close(*(module(2, "none", True)(*arguments) for module in (CTCLoss, torch.nn.CTCLoss)))


@on_both_backends
def test_two_derivatives_are_right_for_scores_that_are_not_normalised(backend):
    scores, targets = torch.randn(5, 3, CLASSES).double().requires_grad_(), torch.tensor([1, 1, 2, 1, 2, 2])

    def loss(scores):
        return ctc_loss(scores, targets, [5, 2, 4], [2, 3, 1], zero_infinity=True, backend=backend)

    assert gradcheck(loss, scores)
    assert gradgradcheck(loss, scores)


def test_the_bits_are_the_same_on_every_run_and_with_any_threads():
    scores, targets = torch.randn(300, 16, CLASSES, requires_grad=True), targets_without(0, 16, 60)
    found = []
    for threads in (1, 2, 2):
        torch.set_num_threads(threads)
        loss = ctc_loss(scores, targets, range(285, 301), range(45, 61))
        found.append((loss, torch.autograd.grad(loss, scores)))
    assert_close(found[1:], found[:1] * 2, rtol=0, atol=0)


def best_path(log_probs, targets, blank):
    paths = product(range(CLASSES), repeat=len(log_probs))
    spelling = [path for path in paths if [c for c, _ in groupby(path) if c != blank] == targets]
    return list(max(spelling, key=lambda path: log_probs[range(len(path)), path].sum()))


@pairwise({"blank": [0, 2], "dtype": [torch.int32, torch.int64], "backend": BACKENDS})
def test_a_batch_is_aligned_to_its_best_paths(blank, dtype, backend):
    frames, labels = [6, 4, 1, 5], [3, 2, 1, 0]
    log_probs = torch.randn(4, 6, CLASSES).double().where(is_within(frames, 6)[..., None], math.nan)
    targets = targets_without(blank, 4, 3).where(is_within(labels, 3), -100).to(dtype)
    paths, scores = forced_align(log_probs, targets, torch.tensor(frames), labels, blank, backend=backend)
    assert (paths.dtype, scores.dtype) == (dtype, torch.float64)
    for b, (n, m) in enumerate(zip(frames, labels, strict=True)):
        best = best_path(log_probs[b, :n], targets[b, :m].tolist(), blank)
        assert paths[b].tolist() == best + [blank] * (6 - n)
        assert scores[b].tolist() == log_probs[b, range(n), best].tolist() + [0] * (6 - n)
    assert_close(forced_align(log_probs[:1], targets[:1], blank=blank), (paths[:1], scores[:1]))


@pairwise({"blank": [0, 2], "integers": [torch.int32, torch.int64], "floats": [torch.float32, torch.float64]})
def test_alignments_are_torchaudios(blank, integers, floats):
    peer = pytest.importorskip("torchaudio.functional")
    log_probs = torch.randn(1, 200, CLASSES, dtype=floats).log_softmax(2)
    arguments = log_probs, targets_without(blank, 1, 50).to(integers)
    assert_close(forced_align(*arguments, blank=blank), peer.forced_align(*arguments, blank=blank))


@pytest.mark.parametrize(
    ("frames", "value", "cause"),
    [
        (3, 0, "its targets need 4 frames, .* and it has 3"),
        (4, math.nan, "NaN"),
        (4, -math.inf, "-inf forbids"),
    ],
)
def test_a_row_that_cannot_be_aligned_is_named(frames, value, cause):
    log_probs = torch.tensor([0, value]).double()[:, None, None].expand(2, 5, CLASSES)
    with pytest.raises(ValueError, match=f"row 1 cannot be aligned: .*{cause}"):
        forced_align(log_probs, torch.tensor([[1, 2, 2]] * 2), [5, frames])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"log_probs": torch.zeros(5)}, r"log_probs has shape \(5,\)"),
        ({"log_probs": torch.zeros(2, 2, 3).long()}, "log_probs must hold floating-point numbers"),
        ({"log_probs": torch.zeros(2, 2, 0)}, "log_probs is empty"),
        ({"targets": [[1], [1]]}, "targets must be a tensor"),
        ({"targets": torch.ones(2, 1)}, "targets must hold integers"),
        ({"targets": torch.ones(3, 1).long()}, "targets has 3 rows, but the batch has 2"),
        ({"targets": torch.tensor([[1], [3]])}, r"targets\[1, 0\] is 3"),
        ({"targets": torch.tensor([[1], [0]])}, r"targets\[1, 0\] is 0, which is the blank"),
        ({"input_lengths": [2]}, "input_lengths must have one element for each of the 2 rows, not 1"),
        ({"input_lengths": [2, 3]}, r"input_lengths\[1\] is 3, but must lie in ...2 to fit the frames"),
        ({"input_lengths": [-1, 2]}, r"input_lengths\[0\] is -1"),
        ({"input_lengths": torch.tensor([1.0, 0.5])}, "input_lengths must hold integers"),
        ({"target_lengths": [1, 2]}, r"target_lengths\[1\] is 2, but must lie in 0..1"),
        ({"blank": 3}, "blank is 3"),
        ({"blank": -1}, "blank is -1"),
        ({"blank": None}, "blank must be a number"),
        ({"blank": 0.5}, "blank must hold integers"),
        ({"backend": "cuda"}, "backend must be"),
    ],
)
@pytest.mark.parametrize("function", [ctc_loss, forced_align])
def test_a_bad_argument_is_named(function, change, message):
    tensors = {"log_probs": torch.zeros(2, 2, 3), "targets": torch.ones(2, 1).long()}
    with pytest.raises(ValueError, match=message):
        function(**tensors | {"input_lengths": [2, 2], "target_lengths": [1, 1]} | change)


def test_concatenated_targets_must_add_up_and_a_reduction_must_exist():
    with pytest.raises(ValueError, match="targets has 3 labels in all, but target_lengths add up to 2"):
        ctc_loss(torch.zeros(2, 2, 3), torch.ones(3).long(), [2, 2], [1, 1])
    with pytest.raises(ValueError, match="reduction must be one of 'none', 'sum', 'mean', not 'max'"):
        ctc_loss(torch.zeros(2, 2, 3), torch.ones(2).long(), [2, 2], [1, 1], reduction="max")
