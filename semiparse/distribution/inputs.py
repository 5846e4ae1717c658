"""Checking what users pass in, with errors that name the cause."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.dispatch import BACKENDS
from semiparse.deduction import Part
from semiparse.deduction.analysis import scheduled
from semiparse.deduction.kinds import POSITION
from semiparse.deduction.reading import parts_of, require_same_rules
from semiparse.distribution.answers import Answers
from semiparse.distribution.shapes import described, extents_of
from semiparse.distribution.state import Batch, State
from semiparse.utils.arrays import IntArray


def state_of(cls: Any, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int) -> State:
    scheduled(cls, multiroot)  # Faults in the rules come before those in the scores.
    require_same_rules(cls)
    given = checked_scores(cls, scores)
    batch = batch_of(cls, given, lengths)
    return cls._state_type(cls, given, batch, multiroot, backend, max_bytes, Answers())


def by_part(rule_class: str, parts: Mapping[str, Part], given: Any, whole: bool = False) -> dict[str, Tensor]:
    """A tensor for each part, in the order of `parts`. Unless `whole`, an optional one may lack it."""
    if isinstance(given, Tensor):
        needed = [name for name, part in parts.items() if whole or not part.optional]
        if len(needed) == 1:
            return {needed[0]: given}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{rule_class} takes a mapping with the parts {_describe(parts, whole)}, not a {type(given).__name__}"
        )
    for name in given:
        if name not in parts:
            raise ValueError(f"unknown part {name!r}: {rule_class} takes {_describe(parts, whole)}")
    tensors = {}
    for name, part in parts.items():
        tensor = given.get(name)
        if isinstance(tensor, Tensor):
            tensors[name] = tensor
        elif tensor is None and part.optional and not whole:
            continue
        elif name not in given:
            raise ValueError(f"missing part {name!r}: {rule_class} needs it, of shape {described(part)}")
        else:
            raise ValueError(
                f"part {name!r} must be a tensor of shape {described(part)}, not a {type(tensor).__name__}"
            )
    return tensors


def checked_scores(rule_class: type, given: Any) -> dict[str, Tensor]:
    scores = by_part(rule_class.__name__, parts_of(rule_class), given)
    first_name, first = next(iter(scores.items()))
    for name, tensor in scores.items():
        if tensor is not first and tensor.device != first.device:
            raise ValueError(f"part {name!r} is on {tensor.device}, but {first_name!r} is on {first.device}")
        if tensor.is_complex():
            raise ValueError(f"part {name!r} must be real, not {tensor.dtype}")
        if tensor.layout != torch.strided:
            raise ValueError(f"part {name!r} must be dense, not {tensor.layout}")
    return scores


def batch_of(rule_class: type, scores: Mapping[str, Tensor], given: Tensor | Sequence[int] | None) -> Batch:
    shapes = tuple([(name, part.shape) for name, part in scores.items()])
    batch_size, size, sizes = extents_of(rule_class, shapes)
    if given is None:
        batch_size, size = require_extents(rule_class, batch_size, size)
        given = [size - 1] * batch_size
    lengths = integers(given, "lengths")
    if lengths.ndim != 1 or batch_size not in (None, len(lengths)):
        raise ValueError(
            f"lengths has shape {lengths.shape}, but must be ({batch_size},), one for each sentence"
        )
    numbers = lengths.tolist()  # For one sentence, NumPy's reductions would take as long as the parse.
    longest = max(numbers) if numbers else 1
    size = max(longest, 1) + 1 if size is None else size
    if numbers and not 1 <= min(numbers) <= longest < size:
        sentence = int(np.argmax((lengths < 1) | (lengths >= size)))
        has_root = any(POSITION in part.kinds for part in parts_of(rule_class).values())
        reason = f"N is {size}, as position 0 is the root" if has_root else f"the scores have {size - 1}"
        raise ValueError(
            f"sentence {sentence} has length {lengths[sentence]}, but lengths count words and must lie in "
            f"1..{size - 1} when {reason}"
        )
    return Batch(lengths, longest, size, sizes, dtype_of(scores), next(iter(scores.values())).device)


def dtype_of(scores: Mapping[str, Tensor]) -> torch.dtype:
    """Of the results."""
    return torch.float64 if torch.float64 in [part.dtype for part in scores.values()] else torch.float32


def require_extents(rule_class: type, batch_size: int | None, size: int | None) -> tuple[int, int]:
    """Where no lengths are given."""
    if batch_size is None or size is None:
        raise ValueError(f"no part of {rule_class.__name__} has a position to tell them, so pass `lengths`")
    return batch_size, size


def checked_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto', 'compiled' or 'torch', not {backend!r}")
    return backend


def checked_k(k: int) -> int:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return operator.index(k)


def sample_axes(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, int):
        axes: tuple[int, ...] = (shape,)
    elif isinstance(shape, (tuple, list)) and all(isinstance(size, int) for size in shape):
        axes = tuple(shape)  # The compiler can follow this much.
    else:
        axes = tuple(integers(shape, "the shape of a sample").ravel().tolist())
    if any(size < 0 for size in axes):
        raise ValueError(f"the shape of a sample cannot be negative: {axes}")
    return axes


def integers(given: Any, name: str) -> IntArray:
    """A private copy, on the CPU."""
    if isinstance(given, Tensor):  # After `Tensor.numpy`, the user's own could never grow again.
        given = given.tolist() if given.ndim == 1 else given.clone().numpy(force=True)
    array = np.asarray(given)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def _describe(parts: Mapping[str, Part], whole: bool) -> str:
    return ", ".join(
        f"{'optionally ' * (part.optional and not whole)}{name} {described(part)}"
        for name, part in parts.items()
    )
