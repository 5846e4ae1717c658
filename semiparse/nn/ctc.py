"""The CTC loss and forced alignment, with the arguments of PyTorch's and torchaudio's. They call `CTC`."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor, nn

from semiparse.distribution.base import run_eagerly
from semiparse.distribution.inputs import Backend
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
from semiparse.structures import CTC


def ctc_loss(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int = 0,
    reduction: str = "mean",
    zero_infinity: bool = False,
    *,
    backend: Backend = "auto",
) -> Tensor:
    """The CTC loss, as in `torch.nn.functional.ctc_loss`. Its gradient is the true one for any input.

    Args:
        log_probs: (T, B, C), or (T, C) for one row.
        targets: (B, U) with any padding, or all the rows' targets concatenated. None may be the blank.
        input_lengths: (B) the numbers of frames.
        target_lengths: (B) the numbers of targets.
        blank: The class that spells nothing.
        reduction: "none", "sum", or "mean", which first divides each row's loss by its number of targets.
        zero_infinity: Whether a row with too few frames for its targets gives 0, instead of inf. Its
            gradient is 0 either way.
        backend: As for a `Structure`.
    """
    check_choice("reduction", reduction, REDUCTIONS)
    check_floats("log_probs", log_probs, "(frames, batch, classes) or (frames, classes)", 2, 3)
    check_integers("targets", targets, "(batch, labels) or (labels)", 1, 2)
    check_number("blank", blank)
    is_batched = log_probs.ndim == 3
    emission = log_probs.transpose(0, 1) if is_batched else log_probs[None]
    targets = targets if is_batched or targets.ndim == 2 else targets[None]
    arguments = emission, targets, input_lengths, target_lengths, blank, reduction == "mean", backend
    losses = run_eagerly(_ctc_losses, *arguments, like=one_for_each_row(emission))
    if zero_infinity:
        losses = losses.masked_fill(losses == math.inf, 0)
    return reduced(losses if is_batched else losses[0], reduction)


class CTCLoss(nn.Module):
    """`ctc_loss` as a module, with the arguments of `torch.nn.CTCLoss`."""

    def __init__(
        self,
        blank: int = 0,
        reduction: str = "mean",
        zero_infinity: bool = False,
        *,
        backend: Backend = "auto",
    ) -> None:
        super().__init__()
        self.blank, self.reduction, self.zero_infinity = blank, reduction, zero_infinity
        self.backend = backend

    def forward(
        self, log_probs: Tensor, targets: Tensor, input_lengths: Lengths, target_lengths: Lengths
    ) -> Tensor:
        settings = self.blank, self.reduction, self.zero_infinity
        return ctc_loss(log_probs, targets, input_lengths, target_lengths, *settings, backend=self.backend)


def forced_align(
    log_probs: Tensor,
    targets: Tensor,
    input_lengths: Lengths | None = None,
    target_lengths: Lengths | None = None,
    blank: int = 0,
    *,
    backend: Backend = "auto",
) -> tuple[Tensor, Tensor]:
    """The best CTC path, as in `torchaudio.functional.forced_align`, but for any batch size.

    Args:
        log_probs: (B, T, C).
        targets: (B, U) with any padding. None may be the blank.
        input_lengths: (B) the numbers of frames, by default T.
        target_lengths: (B) the numbers of targets, by default U.
        blank: The class that spells nothing.
        backend: As for a `Structure`.

    Returns:
        (B, T) the class of each frame, and (B, T) its log-probability. Padding has the blank, and 0.
    """
    check_floats("log_probs", log_probs, "(batch, frames, classes)", 3)
    check_integers("targets", targets, "(batch, labels)", 2)
    check_number("blank", blank)
    arguments = log_probs.detach(), targets, input_lengths, target_lengths, blank, backend
    paths = run_eagerly(
        _best_paths, *arguments, like=log_probs.new_empty(log_probs.shape[:2], dtype=torch.int64)
    )
    is_frame = paths >= 0
    classes = paths.where(is_frame, blank)
    scores = log_probs.gather(2, classes[..., None])[..., 0].where(is_frame, 0)
    return classes.int() if targets.dtype == torch.int32 else classes, scores


def _ctc_losses(
    emission: Tensor,
    targets: Tensor,
    input_lengths: Lengths,
    target_lengths: Lengths,
    blank: int,
    per_label: bool,
    backend: Backend,
) -> Tensor:
    gpu = gpu_of(emission, backend)
    frames = checked_frames("input_lengths", input_lengths, "log_probs", emission, 0, gpu)
    padded, labels = checked_targets(targets, target_lengths, emission, gpu)
    # A structure needs a frame, so a row with none gets one that can only be a free blank.
    if isinstance(frames, Tensor) or not frames.all():
        is_blank = torch.arange(emission.shape[2], device=emission.device) == blank
        has_frames = beside(emission, frames, gpu) != 0
        emission = emission.where(has_frames[:, None, None], is_blank.to(emission.dtype).log())
    lengths = frames + (frames == 0), labels
    losses = 0 - CTC(emission, padded, lengths, blank, backend, max_bytes=NO_LIMIT).log_partition
    return losses / beside(emission, labels.clip(1), gpu) if per_label else losses


def _best_paths(
    emission: Tensor,
    targets: Tensor,
    input_lengths: Lengths | None,
    target_lengths: Lengths | None,
    blank: int,
    backend: Backend,
) -> Tensor:
    rows, most = emission.shape[:2]
    input_lengths = [most] * rows if input_lengths is None else input_lengths
    target_lengths = [targets.shape[1]] * rows if target_lengths is None else target_lengths
    frames = checked_frames("input_lengths", input_lengths, "log_probs", emission, least=1)
    padded, labels = checked_targets(targets, target_lengths, emission)
    paths = CTC(emission, padded, (frames, labels), blank, backend, max_bytes=NO_LIMIT).argmax
    for row in np.flatnonzero(paths[:, 0].numpy(force=True) < 0):
        needed = labels[row] + (np.diff(padded[row, : labels[row]]) == 0).sum()
        cause = (
            f"its targets need {needed} frames, with a blank between repeats, and it has {frames[row]}"
            if needed > frames[row]
            else "its log_probs hold NaN or inf, or -inf forbids every path"
        )
        raise ValueError(f"row {row} cannot be aligned: {cause}")
    return paths
