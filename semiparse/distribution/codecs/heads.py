"""Dependency trees as the head of each word, and perhaps the label of its arc."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse import parts
from semiparse.backends.entries import TreeEntries
from semiparse.deduction import Part
from semiparse.distribution.codecs.base import GivenTrees
from semiparse.distribution.codecs.columns import Column, ColumnCodec
from semiparse.ir import I32, I64, Builder, maximum, where
from semiparse.runtime.cpu import Arguments, compile_or_interpret
from semiparse.trees import LabelledTrees, Trees, trees_from_heads
from semiparse.utils.arrays import IntArray, arange, ravel_padded_index, unravel_index

_HEAD = Column("head", "arc", axis=0, word_axis=1, is_label=False)
_LABEL = Column("label", "arc", axis=2, word_axis=1)


def _checked_entries(trees: Trees, part: Part, shape: tuple[int, ...]) -> Sequence[IntArray]:
    """A part's indices in some trees. Those from a user's function are checked, as kernels check none."""
    indices = part.entries_in(trees)
    if vars(parts).get(part.name) is not part:
        is_present = reduce(np.minimum, indices) >= 0
        for axis, index, size in zip(part.axes, indices, shape, strict=True):
            if (is_present & (index >= size)).any():
                raise ValueError(f"`entries` of {part!r} gives an index {axis} past the last, {size - 1}")
    return indices


class HeadsCodec(ColumnCodec):
    error_hint = ": is it projective, free of cycles, and right in its number of roots?"
    columns: tuple[Column, ...] = (_HEAD,)
    first_word = 1

    def write(self, entries: TreeEntries, shape: tuple[int, ...]) -> Any:
        if "arc" in entries:
            return self.write_column(_HEAD, entries, shape)
        if "span" not in entries:
            raise ValueError(
                f"{self.structure.__name__} must read the part 'arc' or 'span' for its trees to have heads"
            )
        spans, size = entries["span"], self.state.batch.size
        if isinstance(spans, Tensor):
            return _heads_on_device(spans, size).view(*shape, size)
        heads = np.empty((len(spans), size), I64)
        _heads_from_spans()(
            len(spans), {"spans": spans, "slots": spans.shape[1], "size": size, "heads": heads}
        )
        return self.tensor(heads.reshape(*shape, size))

    def _decode(self, trees: Any) -> GivenTrees:
        state, given = self.state, self.read_columns(trees)
        heads, *labels = given.arrays
        described, valid = trees_from_heads(heads, state.batch.lengths, state.multiroot)
        for array in labels:
            valid &= ~self.is_incomplete(array)
            described = described.with_labels(array)
        entries = {
            name: ravel_padded_index(_checked_entries(described, part, state.shape(name)), state.shape(name))
            for name, part in state.program.parts.items()
        }
        return GivenTrees(given.shape, entries, valid, self.is_blank(given, valid))


class NonProjectiveHeadsCodec(HeadsCodec):
    error_hint = ": is it free of cycles, and right in its number of roots?"

    def _decode(self, trees: Any) -> GivenTrees:
        state, given = self.state, self.read_columns(trees)
        (heads,), size = given.arrays, state.batch.size
        above = heads.clip(0, size - 1)
        for _ in range(size.bit_length()):  # Pointer jumping: each round doubles the distance.
            above = np.take_along_axis(above, above, axis=1)
        valid = ~(self.is_incomplete(heads) | (above > 0).any(axis=1))
        if not state.multiroot:
            valid &= (heads == 0).sum(axis=1) == 1
        entries = {"arc": ravel_padded_index([heads, arange(size)], state.shape("arc"))}
        return GivenTrees(given.shape, entries, valid, self.is_blank(given, valid))


class LabelledHeadsCodec(HeadsCodec):
    columns = (_HEAD, _LABEL)

    def write(self, entries: TreeEntries, shape: tuple[int, ...]) -> LabelledTrees:
        return LabelledTrees(*(self.write_column(column, entries, shape) for column in self.columns))

    def split(self, trees: Any) -> tuple[Any, ...]:
        if isinstance(trees, Tensor | np.ndarray) or len(trees) != 2:
            raise ValueError(
                f"a tree of {self.structure.__name__} is a pair (heads, labels), each (B, N): "
                "fill the labels with UNKNOWN to leave them open"
            )
        return tuple(trees)


def _heads_on_device(spans: Tensor, size: int) -> Tensor:
    """As `_heads_from_spans`. Each word has one span, so those are among the `size` highest entries."""
    flat, d = spans.topk(min(size, spans.shape[1])).values[..., None], torch.arange(size, device=spans.device)
    l, r, h = unravel_index(flat, [size] * 3)
    # By width, and then by head. A word's own span comes last, and gives it the root.
    keys = ((r - l) * size + h).where(d != h, size**2)
    least = keys.where((flat >= 0) & (l <= d) & (d <= r), size**2 + 1).amin(dim=1)
    return (least % size).where(least <= size**2, -1)


@cache
def _heads_from_spans() -> Callable[[int, Arguments], None]:
    """A word's head is the other word whose span is the narrowest that contains it."""
    b = Builder("heads_from_spans")
    spans, heads = b.array("spans", I64, rank=2), b.array("heads", I64, rank=2, contiguous=True)
    size = b.integer("size")
    with b.lane_loop("d", 0, size - 1) as (first, lanes):
        d, head = lanes.numbers() + first.to(I32), b.variable("head", -1, I32, vector=True)
        narrowest = b.variable("narrowest", size.to(I32), vector=True)
        with b.loop("slot", 0, b.integer("slots") - 1) as slot, b.if_(spans[b.task, slot] >= 0):
            l, r, h = (index.to(I32) for index in unravel_index(spans[b.task, slot], [size] * 3))
            is_narrower = (d >= l) & (d <= r) & (d != h) & (r - l < narrowest.value)
            head.value = where(is_narrower, h, where(d == h, maximum(head.value, 0), head.value))
            narrowest.value = where(is_narrower, r - l, narrowest.value)
        heads[b.task, first + lanes] = head.value.to(I64)
    return compile_or_interpret(b.kernel)
