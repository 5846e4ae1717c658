"""Where each entry of a sentence's chart lies on a GPU. Shared memory is scarce, so tables have few gaps."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from semiparse.codegen.points import LoopPoint
from semiparse.deduction.indices import LENGTHS, ORIGIN
from semiparse.deduction.language import Atom, Symbol
from semiparse.deduction.program import Program
from semiparse.deduction.zones import Zone
from semiparse.ir import Operand


class _Table(NamedTuple):
    base: Any
    strides: dict[int, Any]  # By axis.


class GpuLayout:
    """Dense tables, with labels as the fastest axes. The lengths are IR values or Python integers.

    Two tables over spans i ≤ j share a square: one has [i, j + 1], and the other [j, i].
    """

    def __init__(self, program: Program, longest: Sequence[Any]) -> None:
        self._program, self._longest = program, longest
        self._tables: dict[Symbol, _Table] = {}
        self.size: Any = 0
        free_halves: dict[object, _Table] = {}  # By the sequence and the kinds of labels.
        for item in program.regions:
            strides, block = {}, 1
            for axis in reversed(item.label_axes):
                strides[axis], block = block, block * program.shape(item)[axis]
            if not (triangle := self._triangle(item)):
                base, by_position = self._allocate_dense(item, block)
            elif half := free_halves.pop(key := (item.sequences, *(item.kinds[a] for a in strides)), None):
                base, by_position = half.base, dict(zip(triangle[::-1], half.strides.values(), strict=True))
            else:
                rows = longest[item.sequences[0]] + 1
                row = ((rows + 1) | 1) * block  # Odd, so that a column lies in different banks.
                by_position = dict(zip(triangle, (row, block), strict=True))
                base, free_halves[key] = self.size + block, _Table(self.size, by_position)
                self.size += rows * row
            self._tables[item] = _Table(base, by_position | strides)

    def offset(self, symbol: Symbol, indices: Sequence[Any]) -> Operand:
        base, strides = self._tables[symbol]
        return sum((indices[axis] * stride for axis, stride in strides.items()), base)

    def address(self, atom: Atom, point: LoopPoint) -> Operand:
        return self.offset(atom.symbol, point.indices(atom))

    def _triangle(self, item: Symbol) -> tuple[int, int] | None:
        """Its two position axes, if the first is never past the second, and no other bound makes it thin."""
        region = self._program.regions[item]
        if item.sequences not in ((0, 0), (1, 1)) or math.inf != min(region.extents().values()):
            return None
        (x, y), (first, second) = region.variables, item.position_axes
        if any(_past_the_end(region, each, item.sequences[0]) for each in (x, y)):
            return None
        if region.bounds[x, y] <= 0:
            return first, second
        return (second, first) if region.bounds[y, x] <= 0 else None

    def _allocate_dense(self, item: Symbol, block: Any) -> _Table:
        base, strides = self.size, dict.fromkeys(item.position_axes, 0)
        for axis, anchor, lowest, extent in reversed(list(self._ranges(item))):
            strides[axis] += block
            if anchor is not None:
                strides[anchor] -= block
            base, block = base - lowest * block, block * extent
        self.size += block
        return _Table(base, strides)

    def _ranges(self, item: Symbol) -> Iterator[tuple[int, int | None, int, Any]]:
        """Each position axis, any other that it is counted from, and its least value and extent then."""
        region = self._program.regions[item]
        known: dict[str, int | None] = {ORIGIN: None}
        for x, axis, sequence in zip(region.variables, item.position_axes, item.sequences, strict=True):
            spread, y = min((region.bounds[x, y] + region.bounds[y, x], y) for y in known)
            if spread < math.inf:
                yield axis, known[y], -int(region.bounds[y, x]), int(spread) + 1
            else:
                yield axis, None, 0, self._longest[sequence] + 1 + _past_the_end(region, x, sequence)
            known[x] = axis


def _past_the_end(region: Zone, x: str, sequence: int) -> int:
    """A table of terms is indexed by a rule's variables, which may pass the length."""
    return max(int(region.bounds[x, LENGTHS[sequence]]), 0)
