"""Helpers for batched tensors, for devices that lack float64, and for random numbers."""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import wraps
from operator import attrgetter
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from semiparse.utils.arrays import IntArray
from semiparse.utils.torch_private import Function

CPU = torch.device("cpu")
WITHOUT_FLOAT64 = {"mps"}  # Device types.

_HUGE_PAGES_BYTES = 2**22  # From this size on, NumPy asks for them.
_requires_grad = attrgetter("requires_grad")


def needs_gradient(tensors: Iterable[Tensor]) -> bool:
    """Whether autograd would record an operation on these tensors."""
    return torch.is_grad_enabled() and any(map(_requires_grad, tensors))


def outside_graphs(function: Function) -> Function:
    """`torch.compiler.disable`, but without importing TorchDynamo, which takes a second."""

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        eager = torch.compiler.disable(function) if torch.compiler.is_compiling() else function
        return eager(*args, **kwargs)

    return cast(Function, wrapper)


def integers(given: Any, name: str) -> IntArray:
    """A copy as an int64 array."""
    if isinstance(given, Tensor):  # After `Tensor.numpy`, the user's tensor could never be resized.
        given = given.tolist() if given.ndim == 1 else given.clone().numpy(force=True)
    try:
        array = np.array(given)
    except ValueError:
        raise ValueError(f"{name} must be padded, so that all its rows have one length") from None
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64, copy=False)


def is_on(device: torch.device | None, given: Any) -> bool:
    return isinstance(given, Tensor) and given.device == device


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def integers_on(device: torch.device | None, given: Any, name: str) -> Any:
    """`integers`, except that those on this device stay there, as a contiguous tensor."""
    if is_on(device, given) and is_integer(given):
        return given.to(torch.int64, copy=True, memory_format=torch.contiguous_format)
    return integers(given, name)


def expand_batch(batch_size: int, part: Tensor) -> Tensor:
    """Expand (1, ...) to (B, ...) without copying."""
    return part if part.shape[0] == batch_size else part.expand(batch_size, *part.shape[1:])


def unsqueeze_like(by_sentence: Tensor, like: Tensor) -> Tensor:
    """View (B) as (B, 1, ...), to broadcast against `like`."""
    return by_sentence.view(-1, *[1] * (like.ndim - 1))


def large_zeros(like: Tensor, *shape: int) -> Tensor:
    """`new_zeros`. NumPy asks for huge pages, which makes a large array several times cheaper."""
    if like.is_cpu and (nbytes := math.prod(shape) * like.element_size()) >= _HUGE_PAGES_BYTES:
        return torch.from_numpy(np.zeros(nbytes, np.uint8)).view(like.dtype).view(shape)
    return like.new_zeros(shape)


def flatten_rows(tensor: Tensor) -> Tensor:
    """(B, ...) to (B, entries). Unlike `flatten(1)`, it takes a scalar part, (B)."""
    return tensor.reshape(len(tensor), tensor.shape[1:].numel())


def scaled_by_sentence(factors: Tensor, part: Tensor) -> Tensor:
    """Multiply (B, ...) by factors (B), in the part's dtype."""
    return unsqueeze_like(factors.to(part), part) * part


def at_least_zero(value: Tensor) -> Tensor:
    """Clamp a value that only rounding can make negative, and keep its gradient."""
    return value.where(~(value < 0), value - value.detach())


def has_exact_matmul(device: torch.device = CPU) -> bool:
    """False if the user lets the device multiply float32 matrices in a narrower format."""
    if settings := getattr(torch.backends.mkldnn, "matmul", None):  # From PyTorch 2.9 on.
        return (settings if device == CPU else torch.backends.cuda.matmul).fp32_precision in ("none", "ieee")
    return (
        torch.get_float32_matmul_precision() != "medium"
        if device == CPU
        else not torch.backends.cuda.matmul.allow_tf32
    )


def float64_device(device: torch.device) -> torch.device:
    """The device itself, or the CPU if the device has no float64."""
    return CPU if device.type in WITHOUT_FLOAT64 else device


def widest_float(device: torch.device) -> torch.dtype:
    return torch.float32 if device.type in WITHOUT_FLOAT64 else torch.float64


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """`Tensor.to`, except that float64 becomes float32 on a device that lacks it."""
    if tensor.device == device:
        return tensor
    narrows = tensor.dtype == torch.float64 and device.type in WITHOUT_FLOAT64
    return (tensor.float() if narrows else tensor).to(device)


def draw_seeds(batch_size: int, generator: torch.Generator | None) -> Tensor:
    """(B) seeds. A sampling query is a function of these, so that it can be rerun for its gradient."""
    if generator is None:  # Passing `generator=None` would rule out a symbolic size.
        return torch.randint(2**62, (batch_size,), device="cpu")
    return torch.randint(2**62, (batch_size,), generator=generator, device=generator.device)


def generator_from(seeds: Tensor, device: torch.device) -> torch.Generator:
    """One generator for the whole batch."""
    return torch.Generator(device).manual_seed(int(seeds[:1].sum()))


def gumbel_like(like: Tensor, generator: torch.Generator) -> Tensor:
    noise = torch.empty_like(like).exponential_(generator=generator)
    return -noise.clamp(min=torch.finfo(noise.dtype).tiny).log()
