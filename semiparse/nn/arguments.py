"""The arguments that the layers have in common. Each check's message names the argument."""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.dispatch import uses_gpu_kernels
from semiparse.backends.gpu.launch import upload
from semiparse.distribution.inputs import result_dtype
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.tensors import integers_on, is_integer

Lengths = Tensor | Sequence[int]

REDUCTIONS = "none", "sum", "mean"
NO_LIMIT = sys.maxsize  # As `max_bytes`: a joint network's output alone can exceed the default.


def reduced(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.sum() if reduction == "sum" else losses.mean()


def one_for_each_row(scores: Tensor, *others: Tensor) -> Tensor:
    """An empty tensor like the losses of these scores."""
    return scores.new_empty(scores.shape[0], dtype=result_dtype([scores, *others]))


def check_choice(name: str, given: Any, choices: Collection[str]) -> None:
    if not isinstance(given, str) or given not in choices:
        raise ValueError(
            f"{name} must be one of {', '.join([repr(each) for each in choices])}, not {given!r}"
        )


def check_number(name: str, given: Any) -> None:
    if not isinstance(given, (int, float, Tensor, np.number)):  # Older TorchDynamo cannot follow `|`.
        raise ValueError(f"{name} must be a number, not {given!r}")


def check_tensor(name: str, given: Any, shape: str, *ranks: int) -> None:
    """`shape` describes the tensor, which must have one of these numbers of axes."""
    if not isinstance(given, Tensor):
        raise ValueError(f"{name} must be a tensor of shape {shape}, not a {type(given).__name__}")
    if given.ndim not in ranks:
        raise ValueError(f"{name} has shape {tuple(given.shape)}, but must be {shape}")


def check_floats(name: str, given: Any, shape: str, *ranks: int) -> None:
    check_tensor(name, given, shape, *ranks)
    if not given.is_floating_point():
        raise ValueError(f"{name} must hold floating-point numbers, not {given.dtype}")


def check_integers(name: str, given: Any, shape: str, *ranks: int) -> None:
    """An empty tensor may have any dtype, as `torch.tensor([])` is float32."""
    check_tensor(name, given, shape, *ranks)
    if not is_integer(given) and given.numel():
        raise ValueError(f"{name} must hold integers, not {given.dtype}")


def gpu_of(scores: Tensor, backend: str) -> torch.device | None:
    """The device on which a loss leaves its integers unread, if any. The structure then checks them there."""
    return scores.device if uses_gpu_kernels(backend, scores.device) else None


def beside(scores: Tensor, values: IntArray | Tensor, gpu: torch.device | None) -> Tensor:
    """Integers on the device of the scores."""
    return upload(values, gpu) if gpu else torch.as_tensor(values, device=scores.device)


def checked_frames(
    name: str, given: Lengths, scores_name: str, scores: Tensor, least: int, gpu: torch.device | None = None
) -> Any:
    """(B) for scores (B, T, ...)."""
    if not scores.shape[1:].numel():
        raise ValueError(f"{scores_name} is empty: it needs at least one frame and one class")
    lengths = integers_on(gpu, given, name).ravel()
    return _checked_lengths(
        name, lengths, len(scores), least, scores.shape[1], f"the frames of {scores_name}"
    )


def checked_targets(
    targets: Tensor, target_lengths: Lengths, scores: Tensor, gpu: torch.device | None = None
) -> tuple[Any, Any]:
    """(B, U) from padded or concatenated targets, and their (B) lengths."""
    given, rows = integers_on(gpu, targets, "targets"), len(scores)
    if given.ndim == 2 and len(given) != rows:
        raise ValueError(f"targets has {len(given)} rows, but the batch has {rows}")
    lengths = integers_on(gpu, target_lengths, "target_lengths").ravel()
    lengths = _checked_lengths("target_lengths", lengths, rows, 0, given.shape[-1], "targets")
    if given.ndim == 2:
        return given, lengths
    if isinstance(lengths, Tensor):
        width = min(len(given), scores.shape[1] + 1)  # With more labels, a row has no alignment either.
        is_right = (lengths.sum() == len(given)) & (lengths >= 0).all()
        return _padded(given, lengths, width), lengths.clamp(max=width).where(is_right, -1)
    if len(given) != lengths.sum():
        raise ValueError(
            f"targets has {len(given)} labels in all, but target_lengths add up to {lengths.sum()}"
        )
    if isinstance(given, Tensor):
        return _padded(given, upload(lengths, given.device), lengths.max(initial=0)), lengths
    padded = np.zeros((rows, lengths.max(initial=0)), np.int64)
    padded[arange(padded.shape[1]) < lengths[:, None]] = given
    return padded, lengths


def _padded(concatenated: IntArray | Tensor, lengths: Tensor, width: int) -> Tensor:
    at = (lengths.cumsum(0) - lengths)[:, None] + torch.arange(width, device=lengths.device)
    return upload(concatenated, lengths.device)[at.clamp(0, max(len(concatenated) - 1, 0))]


def _checked_lengths(name: str, lengths: Any, rows: int, least: int, most: int, of: str) -> Any:
    """`of` is what they measure."""
    if len(lengths) != rows:
        raise ValueError(f"{name} must have one element for each of the {rows} rows, not {len(lengths)}")
    if not isinstance(lengths, Tensor) and (is_bad := (lengths < least) | (lengths > most)).any():
        row = is_bad.argmax()
        raise ValueError(f"{name}[{row}] is {lengths[row]}, but must lie in {least}..{most} to fit {of}")
    return lengths
