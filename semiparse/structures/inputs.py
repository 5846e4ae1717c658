"""Checking what users pass in, with errors that name the cause."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from semiparse.arrays import Array
from semiparse.backends import SOLVERS
from semiparse.deduction import Part
from semiparse.structures.state import Batch


def by_part(owner: str, parts: Mapping[str, Part], given: Any) -> dict[str, Tensor]:
    """One tensor for each part and no other, in the order of `parts`."""
    if isinstance(given, Tensor) and len(parts) == 1:
        return dict.fromkeys(parts, given)
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{owner} takes a mapping with the parts {_describe(parts)}, not a {type(given).__name__}"
        )
    for name in given:
        if name not in parts:
            raise ValueError(f"unknown part {name!r}: {owner} takes {_describe(parts)}")
    for name, part in parts.items():
        if name not in given:
            raise ValueError(f"missing part {name!r}: {owner} needs it, of shape {_shape(part)}")
        if not isinstance(given[name], Tensor):
            raise ValueError(
                f"part {name!r} must be a tensor of shape {_shape(part)}, not a {type(given[name]).__name__}"
            )
    return {name: given[name] for name in parts}


def checked_scores(owner: str, parts: Mapping[str, Part], given: Any) -> dict[str, Tensor]:
    scores = by_part(owner, parts, given)
    first_name, first = next(iter(scores.items()))
    for name, tensor in scores.items():
        part, shape = parts[name], tuple(tensor.shape)
        if len(shape) != part.rank + 1 or len(set(shape[1:])) != 1:
            raise ValueError(f"part {name!r} has shape {shape}, but must be {_shape(part)}")
        if tensor is not first and shape[:2] != first.shape[:2]:
            wanted = (len(first), *[first.shape[1]] * part.rank)
            raise ValueError(
                f"part {name!r} has shape {shape}, but must be {_shape(part)} = {wanted} "
                f"to match {first_name!r}"
            )
        if tensor.device != first.device:
            raise ValueError(f"part {name!r} is on {tensor.device}, but {first_name!r} is on {first.device}")
        if tensor.is_complex():
            raise ValueError(f"part {name!r} must be real, not {tensor.dtype}")
        if tensor.layout != torch.strided:
            raise ValueError(f"part {name!r} must be dense, not {tensor.layout}")
        if forward_ad.unpack_dual(tensor).tangent is not None:  # A kernel would drop it in silence.
            raise ValueError(f"part {name!r} has a tangent, but forward-mode autograd is not supported")
    return scores


def batch_of(scores: Mapping[str, Tensor], given: Tensor | Sequence[int] | None) -> Batch:
    dtype = torch.float32
    for like in scores.values():
        dtype = torch.float64 if like.dtype == torch.float64 else dtype
    batch_size, size, *_ = like.shape
    lengths = integers([size - 1] * batch_size if given is None else given, "lengths")
    if lengths.shape != (batch_size,):
        raise ValueError(
            f"lengths has shape {lengths.shape}, but must be ({batch_size},), one for each sentence"
        )
    numbers = lengths.tolist()  # For one sentence, NumPy's reductions would take as long as the parse.
    longest = max(numbers) if numbers else 1
    if numbers and not 1 <= min(numbers) <= longest < size:
        sentence = int(np.argmax((lengths < 1) | (lengths >= size)))
        raise ValueError(
            f"sentence {sentence} has length {lengths[sentence]}, but lengths count words and must lie in "
            f"1..{size - 1} when N is {size}, as position 0 is the root"
        )
    return Batch(lengths, longest, size, dtype, like.device)


def checked_backend(backend: str) -> str:
    if backend not in SOLVERS:
        raise ValueError(f"backend must be 'auto', 'compiled' or 'torch', not {backend!r}")
    return backend


def integers(given: Any, name: str) -> Array:
    """A private copy, on the CPU."""
    array = given.numpy(force=True) if isinstance(given, Tensor) else np.asarray(given)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def _shape(part: Part) -> str:
    return f"(B{', N' * part.rank})"


def _describe(parts: Mapping[str, Part]) -> str:
    return ", ".join(f"{name} {_shape(part)}" for name, part in parts.items())
