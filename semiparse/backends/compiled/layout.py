"""Where a kernel keeps each entry of one sentence's chart.

An entry is found by its start, and by the distances of its other positions from that start. The
fastest axis is the one that the lanes run along, so that they read neighbouring numbers: the last
label if there are many or nothing can slide, and otherwise the start.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from semiparse.backends.compiled.place import MANY_LABELS, LoopPoint
from semiparse.deduction.indices import ORIGIN
from semiparse.deduction.language import GOAL, Atom, Item, Symbol
from semiparse.deduction.program import Program
from semiparse.deduction.rewrites import propagate_copies, share_sums, stage_parts
from semiparse.deduction.zones import Zone
from semiparse.ir import Buffer, Builder, DType, Lanes, Operand, Value, maximum, minimum
from semiparse.semirings.algebra import Element

_VECTOR = 8  # Entries. Tables are whole vectors, and on a CPU no kernel has more lanes.
_FILLED_AT_ONCE = 2**20  # Between two checkpoints.


def layout_of(program: Program) -> Program:
    """The program as kernels run it: with the tables that are worth keeping, and no others."""
    return stage_parts(share_sums(propagate_copies(program)))


class _Table(NamedTuple):
    base: Operand
    start: int | None  # The axis, if there is a position.
    strides: dict[int, Operand]  # By axis: of the start, of a distance from it, or of a label.


class Layout:
    """Tables one after another. `n` may be a kernel's value, or a number to learn the size beforehand."""

    def __init__(self, program: Program, regions: Mapping[Symbol, Zone | None], n: Operand) -> None:
        self.size: Operand = 0
        self._program, self._n = program, n
        self._tables = {symbol: self._add(symbol, region) for symbol, region in regions.items()}

    def offset(self, symbol: Symbol, indices: Sequence[Operand]) -> Operand:
        base, start, strides = self._tables[symbol]
        coordinates = list(indices)
        if start is not None:
            for axis in set(symbol.position_axes) - {start}:
                coordinates[axis] -= indices[start]
        return sum((coordinates[axis] * stride for axis, stride in strides.items()), base)

    def position(self, atom: Atom, place: LoopPoint) -> Operand | Lanes:
        """Of each lane's entry."""
        _, start, strides = self._tables[atom.symbol]
        offset = self.offset(atom.symbol, place.indices(atom))
        moving = [axis for axis in place.moving_axes(atom) if axis == start or axis in atom.symbol.label_axes]
        if not moving:
            return offset
        (lanes,), stride = place.vectors, sum(strides[axis] for axis in moving)
        return replace(lanes, offset=offset + lanes.offset * stride, stride=stride)

    def _add(self, symbol: Symbol, region: Zone | None) -> _Table:
        shape, labels = self._program.shape(symbol, 0), symbol.label_axes[::-1]
        slides = isinstance(symbol, Item) and not symbol.is_anchored
        inner = labels if labels and (shape[labels[0]] >= MANY_LABELS or not slides) else ()
        strides: dict[int, Operand] = {}
        block = 1  # The entries at one position.
        for axis in inner:
            strides[axis], block = block, -(-block * shape[axis] // _VECTOR) * _VECTOR
        table, size = (
            self._positions(symbol, region, block) if symbol.position_axes else (_Table(0, None, {}), block)
        )
        for axis in () if inner else labels:
            strides[axis], size = size, size * shape[axis]
        base, self.size = self.size + table.base, self.size + size
        return _Table(_named(base, symbol.name), table.start, table.strides | strides)

    def _positions(self, symbol: Symbol, region: Zone | None, block: int) -> tuple[_Table, Operand]:
        """A table at offset 0 with a block for each entry of the region, and its size."""
        n, axes = self._n, symbol.position_axes
        start, end = symbol.span_axes if isinstance(symbol, Item) and not symbol.is_anchored else axes[:1] * 2

        def reach(near: int | None, far: int | None) -> int | None:
            """The most by which the index on one axis, or else 0, may exceed another, if there is a most."""
            if region is None:
                return None
            low, high = (
                ORIGIN if axis is None else region.variables[axes.index(axis)] for axis in (near, far)
            )
            return None if region.bounds[high, low] == math.inf else int(region.bounds[high, low])

        first = -(reach(start, None) or 0)
        # A row of numbers is an odd number of vectors: it stays aligned, and rows spread over the cache.
        size = stride = (
            (maximum(n - first + _VECTOR, 0) & -_VECTOR) | _VECTOR
            if block == 1
            else maximum(n - first + 1, 0) * block
        )
        base, strides = -first * block, dict[int, Operand]({start: block})
        for axis in sorted(set(axes) - {start}, key=lambda axis: axis == end):
            below, above = reach(axis, start), reach(start, axis)
            low, high = -n if below is None else -below, n if above is None else above
            span = maximum(high - low, 0)
            strides[axis] = _named(stride, f"{symbol.name}.stride{axis}")
            base -= low * stride
            size += span * stride
            # For any one start an index has only n + 1 values, so rows may interleave and never meet.
            stride = stride * (minimum(span, n) + 1)
        return _Table(base, start, strides), size


def _named(operand: Operand, name: str) -> Operand:
    return operand.named(name) if isinstance(operand, Value) else operand


@lru_cache(maxsize=1024)
def chart_size(program: Program, n: int) -> int:
    return Layout(program, program.regions, n).size  # type: ignore[return-value]


class Chart:
    """Scratch memory with a few numbers for each entry. A size that varies is the integer `chart_size`."""

    def __init__(self, b: Builder, name: str, layout: Layout, dtypes: Sequence[DType]) -> None:
        self._b, self._layout = b, layout
        size = layout.size if isinstance(layout.size, int) else "chart_size"
        self._planes: list[Buffer] = [
            b.scratch(f"{name}{number}", dtype, size) for number, dtype in enumerate(dtypes)
        ]

    def fill(self, numbers: Sequence[float]) -> None:
        b, last = self._b, self._layout.size - 1
        with b.loop("chunk", 0, last, _FILLED_AT_ONCE) as chunk:
            b.poll_interrupt()
            with b.loop("entry", chunk, minimum(chunk + _FILLED_AT_ONCE - 1, last), b.lanes) as entry:
                last_lane = b.lanes - 1 if b.lanes <= _VECTOR else minimum(last - entry, b.lanes - 1)
                self._store(Lanes(b, 0, last_lane) + entry, numbers)
        b.barrier()

    def __getitem__(self, where: tuple[Atom, LoopPoint]) -> Element:
        position = self._layout.position(*where)
        return tuple(plane[position] for plane in self._planes)

    def __setitem__(self, where: tuple[Atom, LoopPoint], values: Sequence[Operand]) -> None:
        self._store(self._layout.position(*where), values)

    def accumulate(self, atom: Atom, place: LoopPoint, amounts: Sequence[Value]) -> None:
        position = self._layout.position(atom, place)
        for plane, amount in zip(self._planes, amounts, strict=True):
            plane.accumulate(position, amount)

    def entry(self, item: Symbol, indices: Sequence[Operand]) -> Element:
        position = self._layout.offset(item, indices)
        return tuple(plane[position] for plane in self._planes)

    @property
    def goal(self) -> Element:
        return self.entry(GOAL.symbol, (0, 0))

    @goal.setter
    def goal(self, values: Sequence[Value]) -> None:
        self._store(self._layout.offset(GOAL.symbol, (0, 0)), values)

    def _store(self, position: Operand | Lanes, values: Sequence[Operand]) -> None:
        for plane, value in zip(self._planes, values, strict=True):
            plane[position] = value
