"""What several layers ask of a batch's tensors."""

from __future__ import annotations

from collections.abc import Iterable
from operator import attrgetter

import torch
from torch import Tensor

CPU = torch.device("cpu")
WITHOUT_FLOAT64 = {"mps"}  # Types of device.

_requires_grad = attrgetter("requires_grad")


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    """Whether autograd would record what is now computed from them."""
    return torch.is_grad_enabled() and any(map(_requires_grad, tensors))


def expand_batch(batch_size: int, part: Tensor) -> Tensor:
    """A part with one row or with B, as one with B."""
    return part if part.shape[0] == batch_size else part.expand(batch_size, *part.shape[1:])


def unsqueeze_like(by_sentence: Tensor, like: Tensor) -> Tensor:
    """(B) as (B, 1, ...), which broadcasts to `like`."""
    return by_sentence.view(-1, *[1] * (like.ndim - 1))


def scaled_by_sentence(factors: Tensor, part: Tensor) -> Tensor:
    """(B) times (B, ...), in the part's dtype."""
    return unsqueeze_like(factors.to(part), part) * part


def float64_device(device: torch.device) -> torch.device:
    """The device, or the host if it has no float64."""
    return CPU if device.type in WITHOUT_FLOAT64 else device


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type in WITHOUT_FLOAT64 else torch.float64


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """On the device, and in float32 if that has no float64."""
    if tensor.device == device:
        return tensor
    narrows = tensor.dtype == torch.float64 and device.type in WITHOUT_FLOAT64
    return (tensor.float() if narrows else tensor).to(device)
