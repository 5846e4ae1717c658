"""Check the lengths and the integer inputs that a structure is given."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.gpu.launch import upload
from semiparse.backends.sequences import Sequences
from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.kinds import POSITION, count_labels, format_kind, is_word, sequence_of
from semiparse.deduction.language import Input
from semiparse.deduction.reading import count_sequences, inputs_of, parts_of
from semiparse.distribution.shapes import Extents
from semiparse.utils.arrays import BoolArray, IntArray
from semiparse.utils.tensors import flatten_rows, integers

Lengths = Tensor | np.ndarray | Sequence[int] | None


def checked_sequences(
    rule_class: type, multiroot: bool, extents: Extents, given: Sequence[Any], inputs: dict[str, Any]
) -> Sequences:
    """The host reads no tensor here: a GPU checks those, and marks the sentences that are bad."""
    n, longest, size = _checked_lengths(rule_class, given[0], extents.batch_size, extents.padded[0])
    sequences = Sequences((n,), (longest,), (size,), inputs)
    if given[1:]:
        least, whose = unfactored_program(rule_class, multiroot).least_lengths[1], "the second sequence of "
        m, most, padded = _checked_lengths(rule_class, given[1], len(n), extents.padded[1], least, whose)
        sequences = Sequences((n, m), (longest, most), (size, padded), inputs)
    if not inputs:
        return sequences
    checked, sizes = dict[str, Any](), dict(extents.sizes)
    for each in sorted(inputs_of(rule_class).values(), key=lambda each: each.rank):  # Report scalars first.
        other = inputs[each.differs_from.name] if each.differs_from else None
        read = inputs[each.name], other, *sequences.lengths[: 2 * each.rank]
        if device := next((x.device for x in read if isinstance(x, Tensor)), None):
            checked[each.name], is_bad = _input_on_device(each, sequences, sizes, device)
            sequences = mark_bad_input(sequences, is_bad)
        else:
            checked[each.name] = _checked_input(each, sequences, sizes)
    return sequences._replace(inputs=checked)


def mark_bad_input(sequences: Sequences, is_bad: Tensor) -> Sequences:
    first: Any = upload(sequences.lengths[0], is_bad.device).masked_fill(is_bad, -1)
    return sequences._replace(lengths=(first, *sequences.lengths[1:]))


def by_sequence(rule_class: type, lengths: Any, extents: Extents) -> Sequence[Any]:
    """What `lengths` gives for each sequence. Where that is None, the shapes must tell."""
    if len(extents.padded) == 1 or lengths is None:
        lengths = [lengths] * len(extents.padded)
    elif not (isinstance(lengths, tuple | list) and len(lengths) == 2) or any(map(np.isscalar, lengths)):
        raise ValueError(
            f"{rule_class.__name__} has two sequences, so lengths must be a pair: the (B) lengths of the "
            "first, and those of the second"
        )
    if None in extents.padded and any(x is y is None for x, y in zip(lengths, extents.padded, strict=True)):
        raise ValueError(
            f"no part of {rule_class.__name__} has a position that gives the lengths, so pass `lengths`"
        )
    return lengths


def _checked_lengths(
    rule_class: type, given: Any, batch_size: Any, size: Any, least: int = 1, whose: str = ""
) -> tuple[Any, int, int]:
    """One sequence's lengths, the longest of them, and its padded number of positions."""
    if given is None and size > least:
        return np.array([size - 1] * batch_size, np.int64), size - 1, size
    if isinstance(given, Tensor) and given.shape == (batch_size,) and (size or 0) > least:
        return given, size - 1, size
    given = [size - 1] * batch_size if given is None else given
    lengths = given if type(given) is np.ndarray else integers(given, "lengths")
    if lengths.ndim != 1 or batch_size not in (None, len(lengths)):
        wanted = "B" if batch_size is None else batch_size
        raise ValueError(f"lengths has shape {lengths.shape}, but must be ({wanted},), one for each sentence")
    numbers = lengths.tolist()  # For one sentence, NumPy's reductions would take as long as the parse.
    longest = max(numbers) if numbers else least
    size = max(longest, least) + 1 if size is None else size
    if numbers and not least <= min(numbers) <= longest < size:
        sentence = int(np.argmax((lengths < least) | (lengths >= size)))
        kinds = [kind for part in parts_of(rule_class).values() for kind in part.kinds]
        has_root = POSITION in kinds and count_sequences(rule_class) == 1
        reason = f"N is {size}, as position 0 is the root" if has_root else f"the scores have {size - 1}"
        raise ValueError(
            f"{whose}sentence {sentence} has length {lengths[sentence]}, but lengths count words and must "
            f"lie in {least}..{size - 1} when {reason}"
        )
    return lengths, longest, size


def _checked_input(declared: Input, sequences: Sequences, sizes: Mapping[str, int]) -> IntArray:
    """(B, ...) with 0 in padding. Kernels check no bounds, so its labels must be in range."""
    values, by_sentence = sequences.inputs[declared.name], (-1, *[1] * declared.rank)
    is_counted = np.ones(len(sequences.lengths[0]), bool).reshape(by_sentence)
    for axis, kind in enumerate(declared.kinds, start=1):
        positions = np.arange(values.shape[axis]).reshape(-1, *[1] * (declared.rank - axis))
        lengths = sequences.lengths[sequence_of(kind)].reshape(by_sentence)
        is_counted = is_counted & (positions + is_word(kind) <= lengths)
    values = np.ascontiguousarray(np.where(is_counted, values, 0))

    def refuse(is_bad: BoolArray, fault: str) -> None:
        if is_bad.any():
            at = np.argwhere(is_bad)[0].tolist()
            place, remedy = (
                (at, ": if it is padding, leave it out of the lengths") if declared.rank else ("", "")
            )
            raise ValueError(f"{declared.name}{place} is {values[*at]}, {fault}{remedy}")

    if size := count_labels(declared.kind, sizes):
        refuse(
            (values < 0) | (values >= size), f"but a {format_kind(declared.kind)} must lie in 0..{size - 1}"
        )
    if other := declared.differs_from:
        refuse(
            is_counted & (values == sequences.inputs[other.name].reshape(by_sentence)),
            f"which is the {other.name}",
        )
    return values


def _input_on_device(
    declared: Input, sequences: Sequences, sizes: Mapping[str, int], device: torch.device
) -> tuple[Tensor, Tensor]:
    """The same with 0 for each bad label too, and (B) which sentences have one."""
    values, by_sentence = upload(sequences.inputs[declared.name], device), (-1, *[1] * declared.rank)
    is_counted = values.new_ones(len(sequences.lengths[0]), dtype=torch.bool).view(by_sentence)
    for axis, kind in enumerate(declared.kinds, start=1):
        first, lengths = int(is_word(kind)), upload(sequences.lengths[sequence_of(kind)], device)
        positions = torch.arange(first, first + values.shape[axis], device=device)
        along_axis = positions.view(-1, *[1] * (declared.rank - axis))
        is_counted = is_counted & (along_axis <= lengths.view(by_sentence))
    size = count_labels(declared.kind, sizes)
    is_bad = values != (values.clamp(0, size - 1) if size else values)
    if other := declared.differs_from:
        is_bad = is_bad | (values == upload(sequences.inputs[other.name], device).view(by_sentence))
    return values.where(is_counted & ~is_bad, 0).contiguous(), flatten_rows(is_counted & is_bad).any(dim=1)
