"""`rnnt_loss` against a sum over listed paths and, if it is installed, against torchaudio."""

import math
from itertools import combinations

import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from semiparse.nn import RNNTLoss
from semiparse.nn.functional import rnnt_loss
from tests.support.combinations import pairwise
from tests.support.parameters import BACKENDS

CLASSES = 3  # As in `tests/structures`, whose kernels are then reused.
FRAMES, LABELS = torch.tensor([4, 1, 3, 2]).int(), torch.tensor([3, 2, 0, 1]).int()
OPTIONS = {
    "blank": [-1, 0, 1, -3],
    "clamp": [-1, 0, 0.1],
    "reduction": ["none", "sum", "mean"],
    "fused_log_softmax": [True, False],
}


def inputs(blank, dtype):
    targets = (blank + torch.randint(1, CLASSES, (4, 3))) % CLASSES
    return torch.randn(4, 4, 4, CLASSES, dtype=dtype, requires_grad=True), targets.int()


def brute_force(joint, targets, frames, labels, blank):
    """A path is a choice of which of its steps are labels. The last is a blank."""

    def score(label_steps):
        t = u = total = 0
        for step in range(frames + labels):
            is_label = step in label_steps
            total = total + joint[t, u, targets[u] if is_label else blank]
            t, u = t + (not is_label), u + is_label
        return total

    return -torch.stack([score(each) for each in combinations(range(frames + labels - 1), labels)]).logsumexp(
        0
    )


@pairwise({**OPTIONS, "padding": [0, math.nan, -math.inf], "backend": BACKENDS})
def test_the_loss_sums_over_all_paths(blank, clamp, reduction, fused_log_softmax, padding, backend):
    logits, targets = inputs(blank, torch.float64)
    joint = logits.log_softmax(3) if fused_log_softmax else logits
    rows = zip(joint, targets, FRAMES.tolist(), LABELS.tolist(), strict=True)
    losses = torch.stack([brute_force(*row, blank) for row in rows])
    (gradient,) = torch.autograd.grad(losses.sum(), logits)
    gradient = gradient.clamp(-clamp, clamp) if clamp > 0 else gradient

    t, u = torch.arange(4)[:, None], torch.arange(4)
    is_padding = (t >= FRAMES[:, None, None]) | (u > LABELS[:, None, None])
    padded = logits.detach().masked_fill(is_padding[..., None], padding).requires_grad_()
    targets = targets.where(torch.arange(3) < LABELS[:, None], -100)
    found = RNNTLoss(blank, clamp, reduction, fused_log_softmax, backend=backend)(
        padded, targets, FRAMES, LABELS
    )
    assert_close(found, {"none": losses, "sum": losses.sum(), "mean": losses.mean()}[reduction])
    weights = torch.randn_like(found)
    factors = weights.view(-1, 1, 1, 1) / (4 if reduction == "mean" else 1)
    assert_close(torch.autograd.grad(found, padded, weights)[0], factors * gradient)


@pairwise(OPTIONS)
def test_the_loss_and_its_gradient_are_torchaudios(blank, clamp, reduction, fused_log_softmax):
    peer = pytest.importorskip("torchaudio.functional")
    logits, targets = inputs(blank, torch.float32)
    arguments = logits, targets, FRAMES, LABELS, blank, clamp, reduction, fused_log_softmax
    losses = rnnt_loss(*arguments), peer.rnnt_loss(*arguments)
    weights = torch.randn_like(losses[0])
    assert_close(*((loss, torch.autograd.grad(loss, logits, weights)) for loss in losses), rtol=0, atol=1e-4)


@pytest.mark.parametrize("clamp", [-1, 5])
def test_it_can_be_differentiated_twice(clamp):
    logits, targets = inputs(-1, torch.float64)

    def loss(logits):
        return rnnt_loss(logits, targets, FRAMES, LABELS, clamp=clamp, reduction="none", backend="torch")

    assert gradcheck(loss, logits, fast_mode=True)
    assert gradgradcheck(loss, logits, fast_mode=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"logits": torch.zeros(2, 2, 3)}, r"logits has shape \(2, 2, 3\)"),
        ({"logits": torch.zeros(2, 2, 1, 3)}, "logits .* must be one longer than the 1 columns of targets"),
        ({"logits": torch.zeros(2, 2, 2, 3).long()}, "logits must hold floating-point numbers"),
        ({"targets": torch.ones(2).long()}, r"targets has shape \(2,\)"),
        ({"targets": torch.ones(2, 1)}, "targets must hold integers"),
        ({"targets": torch.tensor([[0], [2]])}, r"targets\[1, 0\] is 2, which is the blank"),
        ({"logit_lengths": [2, 0]}, r"logit_lengths\[1\] is 0, but must lie in 1..2"),
        ({"target_lengths": [2, 1]}, r"target_lengths\[0\] is 2"),
        ({"blank": -4}, "blank is -4"),
        ({"clamp": None}, "clamp must be a number"),
        ({"reduction": None}, "reduction must be one of"),
    ],
)
def test_a_bad_argument_is_named(change, message):
    tensors = {"logits": torch.zeros(2, 2, 2, 3), "targets": torch.ones(2, 1).long()}
    with pytest.raises(ValueError, match=message):
        rnnt_loss(**tensors | {"logit_lengths": [2, 2], "target_lengths": [1, 1]} | change)
