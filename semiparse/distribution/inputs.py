"""Check what users pass in, and read the batch size, the length and the label counts from its shapes."""

from __future__ import annotations

import operator
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.dispatch import BACKENDS
from semiparse.deduction import Part
from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.kinds import POSITION, WORD, Kind, Sizes, count_labels, format_kind, is_fixed
from semiparse.deduction.reading import parts_of, require_same_rules, rules_of
from semiparse.distribution.cache import ResultCache
from semiparse.distribution.state import Batch, State
from semiparse.utils.arrays import IntArray

Shape = tuple[int, ...]

_BATCH: Kind = ("the batch",)
_LETTERS = {_BATCH: "B", POSITION: "N", WORD: "n"}


class Extents(NamedTuple):
    batch_size: int | None  # None if every part is shared.
    size: int | None  # N. None if no part has a position.
    sizes: Sizes


class _AxisSize(NamedTuple):
    size: int
    by: str  # The part.


def make_state(cls: Any, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int) -> State:
    """Check a constructor's arguments. The first time, this also reads and analyses the class's rules."""
    unfactored_program(cls, multiroot)  # Errors in the rules are reported before those in the scores.
    require_same_rules(cls)
    given = checked_scores(cls, scores)
    batch = batch_of(cls, given, lengths)
    return State(cls, given, batch, multiroot, backend, max_bytes, ResultCache())


def by_part(receiver: str, parts: Mapping[str, Part], given: Any, whole: bool = False) -> dict[str, Tensor]:
    """A tensor for each part, in the order of `parts`. Unless `whole`, optional parts may be missing."""
    if isinstance(given, Tensor):
        needed = [name for name, part in parts.items() if whole or not part.optional]
        if len(needed) == 1:
            return {needed[0]: given}
    if not isinstance(given, Mapping):
        raise ValueError(
            f"{receiver} takes a mapping with the parts {_format_parts(parts, whole)}, "
            f"not a {type(given).__name__}"
        )
    for name in given:
        if name not in parts:
            raise ValueError(f"unknown part {name!r}: {receiver} takes {_format_parts(parts, whole)}")
    tensors = {}
    for name, part in parts.items():
        tensor = given.get(name)
        if isinstance(tensor, Tensor):
            tensors[name] = tensor
        elif tensor is None and part.optional and not whole:
            continue
        elif name not in given:
            raise ValueError(f"missing part {name!r}: {receiver} needs it, of shape {_format_shape(part)}")
        else:
            raise ValueError(
                f"part {name!r} must be a tensor of shape {_format_shape(part)}, "
                f"not a {type(tensor).__name__}"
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
        wanted = "B" if batch_size is None else batch_size
        raise ValueError(f"lengths has shape {lengths.shape}, but must be ({wanted},), one for each sentence")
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
    return Batch(lengths, longest, size, sizes, result_dtype(scores), next(iter(scores.values())).device)


def result_dtype(scores: Mapping[str, Tensor]) -> torch.dtype:
    """The dtype of the results."""
    return torch.float64 if torch.float64 in [part.dtype for part in scores.values()] else torch.float32


def require_extents(rule_class: type, batch_size: int | None, size: int | None) -> tuple[int, int]:
    """Without `lengths`, the scores must give both."""
    if batch_size is None or size is None:
        raise ValueError(
            f"no part of {rule_class.__name__} has a position that gives the lengths, so pass `lengths`"
        )
    return batch_size, size


def checked_backend(backend: str) -> str:
    if backend not in BACKENDS:
        raise ValueError(f"backend must be 'auto', 'compiled' or 'torch', not {backend!r}")
    return backend


def checked_multiroot(multiroot: Any) -> bool:
    if isinstance(multiroot, str):  # Most likely a backend, in the wrong position.
        raise ValueError(f"multiroot must be True or False, not {multiroot!r}")
    return bool(multiroot)


def checked_max_bytes(max_bytes: int) -> int:
    if max_bytes is None or isinstance(max_bytes, str):
        raise ValueError(f"max_bytes must be a number of bytes, not {max_bytes!r}")
    return max_bytes


def checked_k(k: int) -> int:
    if k < 1:
        raise ValueError(f"k must be at least 1, not {k}")
    return operator.index(k)


def sample_axes(shape: Any) -> tuple[int, ...]:
    if isinstance(shape, int):
        axes: tuple[int, ...] = (shape,)
    elif isinstance(shape, (tuple, list)) and all(isinstance(size, int) for size in shape):
        axes = tuple(shape)  # TorchDynamo can follow this branch.
    else:
        axes = tuple(integers(shape, "the shape of a sample").ravel().tolist())
    if any(size < 0 for size in axes):
        raise ValueError(f"the shape of a sample cannot be negative: {axes}")
    return axes


def integers(given: Any, name: str) -> IntArray:
    """A copy as an int64 array."""
    if isinstance(given, Tensor):  # After `Tensor.numpy`, the user's tensor could never be resized.
        given = given.tolist() if given.ndim == 1 else given.clone().numpy(force=True)
    array = np.asarray(given)
    if array.size and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype}")
    return array.astype(np.int64)


def _format_parts(parts: Mapping[str, Part], whole: bool) -> str:
    return ", ".join(
        f"{'optionally ' * (part.optional and not whole)}{name} {_format_shape(part)}"
        for name, part in parts.items()
    )


@lru_cache(maxsize=1024)
def extents_of(rule_class: type, shapes: tuple[tuple[str, Shape], ...]) -> Extents:
    """As in einsum, the first part with an axis of some kind sets its size, and the others must agree."""
    parts, extents = parts_of(rule_class), dict[Kind, _AxisSize]()
    given = [(parts[name], tuple(shape), _kinds(parts[name], tuple(shape))) for name, shape in shapes]
    for part, shape, kinds in sorted(given, key=lambda each: (each[0].optional, not each[0].position_axes)):
        for kind, size in zip(kinds, shape, strict=True):
            if kind == WORD:
                extents.setdefault(POSITION, _AxisSize(size + 1, part.name))
            elif len(kind) < 2 and not any(map(is_fixed, kind)):
                extents.setdefault(kind, _AxisSize(size, part.name))
    sizes = {kind[0]: each.size for kind, each in extents.items() if kind not in _LETTERS}
    for part, shape, kinds in given:
        _check_shape(part, shape, kinds, extents, sizes)
    _check_constant_labels(rule_class, sizes)
    batch_size, padded = (extents[kind].size if kind in extents else None for kind in (_BATCH, POSITION))
    return Extents(batch_size, padded, tuple(sorted(sizes.items())))


def _format_shape(part: Part) -> str:
    """Such as "(B, N, N)"."""
    if part.position_axes:
        return _format_kinds((_BATCH, *part.kinds))
    return f"{_format_kinds(part.kinds)} or {_format_kinds((_BATCH, *part.kinds))}"


def _format_kinds(kinds: tuple[Kind, ...]) -> str:
    return f"({', '.join(_LETTERS.get(kind, format_kind(kind)) for kind in kinds)})"


def _kinds(part: Part, shape: Shape) -> tuple[Kind, ...]:
    """The kind of each axis of a tensor."""
    if len(shape) == part.rank + 1:
        return _BATCH, *part.kinds
    if len(shape) == part.rank and not part.position_axes:
        return part.kinds
    remedy = ""
    if len(shape) == part.rank:
        remedy = ": add the missing axis, as only a part with no position may leave out the batch"
    raise ValueError(f"part {part.name!r} has shape {shape}, but must be {_format_shape(part)}{remedy}")


def _check_shape(
    part: Part,
    shape: Shape,
    kinds: tuple[Kind, ...],
    extents: Mapping[Kind, _AxisSize],
    sizes: Mapping[str, int],
) -> None:
    def size_of(kind: Kind) -> int:
        if kind == WORD:
            return extents[POSITION].size - 1
        return extents[kind].size if kind in _LETTERS else count_labels(kind, sizes)

    wanted = tuple(map(size_of, kinds))
    for kind, size, right in zip(kinds, shape, wanted, strict=True):
        if size != right:
            pieces = [POSITION] if kind in (POSITION, WORD) else [(name,) for name in kind]
            sources = sorted({extents[each].by for each in pieces if each in extents} - {part.name})
            match = f" to match {' and '.join(map(repr, sources))}" if sources else ""
            axis = f"every axis of the kind {format_kind(kind)} the size {right}"
            remedy = "" if kind in _LETTERS or all(map(is_fixed, kind)) else f": give {axis}"
            if kind == _BATCH and not part.position_axes:
                remedy = ": leave out its batch axis to share it"
            raise ValueError(
                f"part {part.name!r} has shape {shape}, "
                f"but must be {_format_kinds(kinds)} = {wanted}{match}{remedy}"
            )
        if size == 0 and kind not in _LETTERS:
            raise ValueError(
                f"part {part.name!r} has shape {shape}, but needs a label of the kind {format_kind(kind)}"
            )


def _check_constant_labels(rule_class: type, sizes: Mapping[str, int]) -> None:
    """Check that each label that a rule picks by number exists."""
    for name, rule in [*rules_of(rule_class, False).items(), *rules_of(rule_class, True).items()]:
        for atom in (rule.conclusion, *rule.premises):
            for axis, label in atom.constant_labels.items():
                if label >= (size := count_labels(kind := atom.symbol.kinds[axis], sizes)):
                    raise ValueError(
                        f"rule {name} of {rule_class.__name__} reads {atom}, but the scores have {size} "
                        f"of the kind {format_kind(kind)}: give those axes a size of at least {label + 1}"
                    )
