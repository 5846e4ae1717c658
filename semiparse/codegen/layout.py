"""Turn the schedule's storage into addresses: where each entry of a sentence's chart lies in memory."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from semiparse.codegen.loops import LoopPoint
from semiparse.codegen.schedule import Storage
from semiparse.deduction.indices import ORIGIN
from semiparse.deduction.language import GOAL, Atom, Symbol
from semiparse.deduction.program import Program
from semiparse.ir import Builder, DType, Lanes, Operand, Value, maximum, minimum
from semiparse.semirings.algebra import Element

_ALIGNMENT = 8  # In entries. It is the most lanes that a schedule has.
_FILL_CHUNK = 2**20  # Entries to fill between two polls for an interrupt.


class _Table(NamedTuple):
    base: Operand
    start: int | None  # The axis of the start, if there is a position.
    strides: dict[int, Operand]  # By axis. Those of other positions apply to their offsets from the start.


class Layout:
    """Tables one after another. `n` is an IR value, or a Python integer to compute `size` in advance."""

    def __init__(self, program: Program, storage: Mapping[Symbol, Storage], n: Operand) -> None:
        self.size: Any = 0
        self._program, self._n = program, n
        self._tables = {symbol: self._allocate(symbol, each) for symbol, each in storage.items()}

    def offset(self, symbol: Symbol, indices: Sequence[Operand]) -> Operand:
        base, start, strides = self._tables[symbol]
        coordinates = list(indices)
        if start is not None:
            for axis in set(symbol.position_axes) - {start}:
                coordinates[axis] = 0 if indices[axis] is indices[start] else indices[axis] - indices[start]
        return sum((_times(coordinates[axis], stride) for axis, stride in strides.items()), base)

    def address(self, atom: Atom, point: LoopPoint) -> Operand | Lanes:
        """The offset of each lane's entry."""
        _, start, strides = self._tables[atom.symbol]
        offset = self.offset(atom.symbol, point.indices(atom))
        axes = [axis for axis in point.lane_axes(atom) if axis == start or axis in atom.symbol.label_axes]
        if not axes:
            return offset
        (lanes,), stride = point.vectors, sum(strides[axis] for axis in axes)
        return replace(lanes, offset=offset + lanes.offset * stride, stride=stride)

    def _allocate(self, symbol: Symbol, storage: Storage) -> _Table:
        shape, strides = self._program.shape(symbol, 0), dict[int, Operand]()
        block = 1  # The number of entries at one position.
        for axis in storage.inner_labels:
            strides[axis], block = block, -(-block * shape[axis] // _ALIGNMENT) * _ALIGNMENT
        table, size = (
            self._over_positions(symbol, storage, block)
            if storage.positions
            else (_Table(0, None, {}), block)
        )
        for axis in storage.outer_labels:
            strides[axis], size = size, size * shape[axis]
        base, self.size = self.size + table.base, self.size + size
        return _Table(_named(base, symbol.name), table.start, table.strides | strides)

    def _over_positions(self, symbol: Symbol, storage: Storage, block: int) -> tuple[_Table, Operand]:
        """A table at offset 0 that has a block for each point of the region, and its size."""
        n, region, (start, *others) = self._n, storage.region, storage.positions

        def max_difference(high: int | None, low: int | None) -> int | None:
            """Of the indices on two axes, where the axis None stands for 0. It is None if unbounded."""
            if region is None:
                return None
            names = dict(zip((None, *symbol.position_axes), (ORIGIN, *region.variables), strict=True))
            bound = region.bounds[names[high], names[low]]
            return None if bound == math.inf else int(bound)

        first = -(max_difference(None, start) or 0)
        # A row is an odd number of vectors: it stays aligned, and rows fall into different cache sets.
        size = stride = (
            (maximum(n - first + _ALIGNMENT, 0) & -_ALIGNMENT) | _ALIGNMENT
            if block == 1
            else maximum(n - first + 1, 0) * block
        )
        base: Operand = -first * block
        strides: dict[int, Operand] = {start: block}
        for axis in others:
            below, above = max_difference(start, axis), max_difference(axis, start)
            low, high = -n if below is None else -below, n if above is None else above
            span = maximum(high - low, 0)
            strides[axis] = _named(stride, f"{symbol.name}.stride{axis}")
            base -= _times(low, stride)
            size += _times(span, stride)
            # For any one start an index has only n + 1 values, so rows may interleave without colliding.
            stride = stride * (minimum(span, n) + 1)
        return _Table(base, start, strides), size


def _times(index: Operand, stride: Operand) -> Operand:
    return 0 if isinstance(index, int) and index == 0 else index * stride  # For tidier printed IR.


def _named(operand: Operand, name: str) -> Operand:
    return operand.named(name) if isinstance(operand, Value) else operand


class Chart:
    """Scratch memory with a layout, and a buffer for each component. Index it by `[atom, point]`.

    If its size depends on n, the caller passes the largest as the integer `chart_size`.
    """

    def __init__(self, b: Builder, name: str, layout: Layout, dtypes: Sequence[DType]) -> None:
        self._b, self.layout = b, layout
        size = layout.size if isinstance(layout.size, int) else "chart_size"
        self._buffers = [b.scratch(f"{name}{number}", dtype, size) for number, dtype in enumerate(dtypes)]

    def fill(self, numbers: Sequence[float]) -> None:
        b, last = self._b, self.layout.size - 1
        with b.loop("chunk", 0, last, _FILL_CHUNK) as chunk:
            b.poll_interrupt()
            with b.loop("entry", chunk, minimum(chunk + _FILL_CHUNK - 1, last), b.lanes) as entry:
                self._store(Lanes(b, 0, b.lanes - 1) + entry, numbers)
        b.barrier()

    def __getitem__(self, where: tuple[Atom, LoopPoint]) -> Element:
        return self._load(self.layout.address(*where))

    def __setitem__(self, where: tuple[Atom, LoopPoint], values: Sequence[Operand]) -> None:
        self._store(self.layout.address(*where), values)

    def accumulate(self, atom: Atom, point: LoopPoint, amounts: Sequence[Value]) -> None:
        address = self.layout.address(atom, point)
        for buffer, amount in zip(self._buffers, amounts, strict=True):
            buffer.accumulate(address, amount)

    def entry(self, item: Symbol, indices: Sequence[Operand]) -> Element:
        return self._load(self.layout.offset(item, indices))

    @property
    def goal(self) -> Element:
        return self.entry(GOAL.symbol, (0, 0))

    @goal.setter
    def goal(self, values: Sequence[Value]) -> None:
        self._store(self.layout.offset(GOAL.symbol, (0, 0)), values)

    def _load(self, address: Operand | Lanes) -> Element:
        return tuple(buffer[address] for buffer in self._buffers)

    def _store(self, address: Operand | Lanes, values: Sequence[Operand]) -> None:
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer[address] = value
