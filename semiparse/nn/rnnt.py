"""The RNN-T loss, with the arguments of torchaudio's. It calls `Transducer`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from semiparse.backends.autograd import vjp
from semiparse.distribution.base import run_eagerly
from semiparse.distribution.inputs import Backend, result_dtype
from semiparse.nn.arguments import (
    NO_LIMIT,
    REDUCTIONS,
    Lengths,
    beside,
    check_choice,
    check_floats,
    check_integers,
    check_number,
    checked_frames,
    checked_targets,
    gpu_of,
    one_for_each_row,
    reduced,
)
from semiparse.structures import Transducer
from semiparse.utils.tensors import integers, scaled_by_sentence


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = -1,
    clamp: float = -1,
    reduction: str = "mean",
    fused_log_softmax: bool = True,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """The loss of a recurrent neural network transducer, as in `torchaudio.functional.rnnt_loss`.

    Args:
        logits: (B, T, U + 1, C) the score of each class in frame t, after u targets.
        targets: (B, U) with any padding. None may be the blank.
        logit_lengths: (B) the numbers of frames.
        target_lengths: (B) the numbers of targets.
        blank: The class that spells nothing. If it is negative, it counts from the end.
        clamp: If it is positive, the gradient of each row's loss is clamped to ±clamp.
        reduction: "none", "sum", or "mean" over the rows.
        fused_log_softmax: Whether to normalise the logits. If not, they are taken as log-probabilities.
        backend: As for a `Structure`.
    """
    check_choice("reduction", reduction, REDUCTIONS)
    check_floats("logits", logits, "(batch, frames, labels + 1, classes)", 4)
    check_integers("targets", targets, "(batch, labels)", 2)
    check_number("blank", blank)
    check_number("clamp", clamp)
    arguments = logits, targets, logit_lengths, target_lengths, blank, clamp, fused_log_softmax, backend
    return reduced(run_eagerly(_rnnt_losses, *arguments, like=one_for_each_row(logits)), reduction)


class RNNTLoss(nn.Module):
    """`rnnt_loss` as a module, with the arguments of `torchaudio.transforms.RNNTLoss`."""

    def __init__(
        self,
        blank: int = -1,
        clamp: float = -1.0,
        reduction: str = "mean",
        fused_log_softmax: bool = True,
        *,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.blank, self.clamp, self.reduction = blank, clamp, reduction
        self.fused_log_softmax, self.backend = fused_log_softmax, backend

    def forward(
        self, logits: Tensor, targets: Tensor, logit_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        settings = self.blank, self.clamp, self.reduction, self.fused_log_softmax
        return rnnt_loss(logits, targets, logit_lengths, target_lengths, *settings, backend=self.backend)


def _rnnt_losses(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    clamp: float,
    normalise: bool,
    backend: Backend,
) -> Tensor:
    gpu = gpu_of(logits, backend)
    frames = checked_frames("logit_lengths", logit_lengths, "logits", logits, 1, gpu)
    padded, labels = checked_targets(targets, target_lengths, logits, gpu)
    if logits.shape[2] != padded.shape[1] + 1:
        raise ValueError(
            f"logits has shape {tuple(logits.shape)}, but its third axis must be one longer than the "
            f"{padded.shape[1]} columns of targets"
        )
    blank = blank + logits.shape[3] if -logits.shape[3] <= integers(blank, "blank") < 0 else blank

    def losses_of(logits: Tensor) -> Tensor:
        joint = _log_softmax(logits, frames, labels, gpu) if normalise else logits
        return (
            0 - Transducer(joint, padded, (frames, labels), blank, backend, max_bytes=NO_LIMIT).log_partition
        )

    return _ClampedGradient.apply(losses_of, clamp, logits) if clamp > 0 else losses_of(logits)


def _log_softmax(logits: Tensor, frames: Any, labels: Any, gpu: torch.device | None) -> Tensor:
    """If padding may normalise to NaN, it is blanked first, or its gradient would be NaN too."""
    normalise = partial(torch.log_softmax, dim=3, dtype=result_dtype([logits]))
    if not gpu and not (joint := normalise(logits))[..., 0].isnan().any():
        return joint
    frames, labels = (beside(logits, each, gpu)[:, None, None] for each in (frames, labels))
    t, u = (torch.arange(size, device=logits.device) for size in logits.shape[1:3])
    is_padding = (t[:, None] >= frames) | (u > labels)
    return normalise(logits.masked_fill(is_padding[..., None], 0))


class _ClampedGradient(torch.autograd.Function):
    """Clamps the gradient of each row's loss before it is weighted, so the backward pass parses again."""

    @staticmethod
    def forward(ctx: Any, losses_of: Callable[[Tensor], Tensor], limit: float, logits: Tensor) -> Tensor:
        ctx.losses_of, ctx.limit = losses_of, limit
        ctx.save_for_backward(logits)
        return losses_of(logits)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        (gradient,) = vjp(lambda x: [ctx.losses_of(x)], ctx.saved_tensors, [torch.ones_like(weights[0])])
        return None, None, scaled_by_sentence(weights[0], gradient.clamp(-ctx.limit, ctx.limit))
