"""Turn the schedule's storage into addresses: where each entry of a sentence's chart lies in memory."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

from semiparse.codegen.points import LoopPoint
from semiparse.codegen.storage import Indexing, Storage
from semiparse.deduction.indices import ORIGIN
from semiparse.deduction.kinds import sequence_of
from semiparse.deduction.language import Atom, Symbol
from semiparse.deduction.order import last_time, time_by_sequence
from semiparse.deduction.program import Program
from semiparse.ir import Builder, DType, Lanes, Operand, Value, Variable, maximum, minimum
from semiparse.semirings.algebra import Element

_ALIGNMENT = 8  # In entries. It is the most lanes that a schedule has.
_FILL_CHUNK = 2**20  # Entries to fill between two polls for an interrupt.


class _Table(NamedTuple):
    base: Operand
    start: int | None  # The axis of the start, if the table is skewed.
    strides: dict[int, Operand]  # By axis. If it is skewed, other positions count from the start.


class Layout:
    """Tables one after another, and then a row for each time step, which has a slice of each other table.

    The lengths are IR values, or Python integers to compute `size` in advance. With checkpoints there are
    only some `rows`, of which the first is for the time `first_row`. If a task has a `group` of sentences,
    each entry is followed by the same entry of the others.
    """

    def __init__(
        self,
        program: Program,
        storage: Mapping[Symbol, Storage],
        lengths: Sequence[Operand],
        rows: Operand | None = None,
        first_row: Variable | None = None,
        group: int = 1,
    ) -> None:
        self._group = group
        self._program, self._storage, self._lengths, self._first_row = program, storage, lengths, first_row
        self._tables: dict[Symbol, _Table] = {}
        self.rows_start = self._allocate([item for item, each in storage.items() if not each.is_in_rows])
        self.row_size = self._allocate([item for item, each in storage.items() if each.is_in_rows])
        self.has_rows = any(each.is_in_rows for each in storage.values())
        self.size: Any = self.rows_start
        if self.has_rows:
            # An odd number of vectors, so that rows fall into different cache sets.
            self.row_size = _named(self.row_size | _ALIGNMENT, "row_size")
            self.size += self.row_size * (last_time(program.order, lengths) + 1 if rows is None else rows)

    def row(self, time: Operand) -> Operand:
        """The offset of a time step's row."""
        return self.rows_start + self.row_size * (time - self._first_row.value if self._first_row else time)

    def offset(self, symbol: Symbol, indices: Sequence[Operand]) -> Operand:
        offset, time = self._locate(symbol, indices, self._lengths)
        return self._tables[symbol].base + offset + (0 if time is None else self.row(time))

    def address(self, atom: Atom, point: LoopPoint) -> Operand | Lanes:
        """The offset of each lane's entry."""
        subscripts, strides = point.subscripts(atom), self._tables[atom.symbol].strides
        offset = self.offset(atom.symbol, [at.offset if isinstance(at, Lanes) else at for at in subscripts])
        if point.across_sentences:
            return point.vectors[0] + offset
        offset += point.slot
        if not (by_lane := {axis: at for axis, at in enumerate(subscripts) if isinstance(at, Lanes)}):
            return offset
        shifts = [by_lane[axis].stride if axis in by_lane else 0 for axis in range(atom.symbol.rank)]
        stride, time = self._locate(atom.symbol, shifts, lengths=(0, 0))
        gathered = [at.indices * strides[axis] for axis, at in by_lane.items() if at.indices is not None]
        indices = reduce(operator.add, gathered) if gathered else None
        stride += _times(time or 0, self.row_size)
        return replace(point.vectors[0], offset=offset, stride=stride, indices=indices)

    def _locate(
        self, symbol: Symbol, indices: Sequence[Operand], lengths: Sequence[Operand]
    ) -> tuple[Any, Any]:
        """An entry's offset within its table or its row, and the time of that row, if any."""
        (_, start, strides), storage, coordinates = self._tables[symbol], self._storage[symbol], list(indices)
        times = time_by_sequence(self._program.order, symbol, indices, lengths) if storage.is_in_rows else []
        if storage.indexing is Indexing.BY_ANTIDIAGONAL:
            coordinates[storage.positions[0]] = minimum(times[1], lengths[0] - times[0])
        elif start is not None:
            for axis in set(symbol.position_axes) - {start}:
                coordinates[axis] = 0 if indices[axis] is indices[start] else indices[axis] - indices[start]
        offset = sum(_times(coordinates[axis], stride) for axis, stride in strides.items())
        return offset, sum(times) if times else None

    def _allocate(self, symbols: list[Symbol]) -> Any:
        """Place these tables one after another from 0, and return their size."""
        total: Any = 0
        for symbol in symbols:
            storage, shape, strides = self._storage[symbol], self._program.shape(symbol), dict[int, Operand]()
            block: Any = self._group  # The number of entries at one position.
            for axis in storage.inner_labels:
                strides[axis], block = block, _aligned(block * shape[axis])
            is_skewed = storage.positions and storage.indexing is Indexing.SKEWED
            table, size = (self._skewed if is_skewed else self._dense)(symbol, storage, block)
            for axis in storage.outer_labels:
                strides[axis], size = size, size * shape[axis]
            base = _named(total + table.base, symbol.name)
            self._tables[symbol] = _Table(base, table.start, table.strides | strides)
            total += size
        return total

    def _dense(self, symbol: Symbol, storage: Storage, block: Any) -> tuple[_Table, Operand]:
        """A table at offset 0 that has a block for each point, and its size."""
        strides, size = dict[int, Operand](), block if storage.positions else _aligned(block)
        for axis in storage.positions:
            last = self._lengths[sequence_of(symbol.kinds[axis])]
            if storage.indexing is Indexing.BY_ANTIDIAGONAL:
                last = minimum(*self._lengths)
            elif (bound := _max_difference(symbol, storage, axis, None)) is not None:
                last = bound
            strides[axis], size = size, _aligned((last + 1) * size)
        return _Table(0, None, strides), size

    def _skewed(self, symbol: Symbol, storage: Storage, block: Any) -> tuple[_Table, Operand]:
        """The same, for only the points of the region."""
        (n,), (start, *others) = self._lengths, storage.positions
        max_difference = partial(_max_difference, symbol, storage)
        first = -(max_difference(None, start) or 0)
        # A row is an odd number of vectors: it stays aligned, and rows fall into different cache sets.
        size = stride = (
            (maximum(n - first + _ALIGNMENT, 0) & -_ALIGNMENT) | _ALIGNMENT
            if isinstance(block, int) and block == 1
            else (maximum(n - first + 1, 0) | int(self._group > 1)) * block
        )
        base: Operand = _times(-first, block)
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


def _max_difference(symbol: Symbol, storage: Storage, high: int | None, low: int | None) -> int | None:
    """Of the indices on two axes, where the axis None stands for 0. It is None if unbounded."""
    if storage.region is None:
        return None
    names = dict(zip((None, *symbol.position_axes), (ORIGIN, *storage.region.variables), strict=True))
    bound = storage.region.bounds[names[high], names[low]]
    return None if bound == math.inf else int(bound)


def _aligned(size: Any) -> Any:
    return (size + (_ALIGNMENT - 1)) & -_ALIGNMENT


def _times(index: Operand, stride: Operand) -> Operand:
    return 0 if isinstance(index, int) and index == 0 else index * stride  # For tidier printed IR.


def _named(operand: Operand, name: str) -> Operand:
    return operand.named(name) if isinstance(operand, Value) else operand


class Addresses(Protocol):
    """What a chart needs of its layout."""

    size: Any

    def offset(self, symbol: Symbol, indices: Sequence[Operand]) -> Operand: ...
    def address(self, atom: Atom, point: LoopPoint) -> Operand | Lanes: ...


AnyLayout = TypeVar("AnyLayout", bound=Addresses)


class Chart(Generic[AnyLayout]):
    """Scratch memory with a layout, and a buffer for each component. Index it by `[atom, point]`.

    If its size depends on the lengths, the caller passes the largest, as the integer that `size` names.
    """

    def __init__(
        self,
        b: Builder,
        name: str,
        layout: AnyLayout,
        dtypes: Sequence[DType],
        size: str = "chart_size",
        is_shared: bool = False,
    ) -> None:
        self._b, self.layout, self.components = b, layout, len(dtypes)
        entries = layout.size if isinstance(layout.size, int) else size
        self._buffers = [
            b.scratch(f"{name}{k}", x, entries, is_shared=is_shared) for k, x in enumerate(dtypes)
        ]

    def fill(self, numbers: Sequence[float], start: Operand = 0, count: Operand | None = None) -> None:
        """Set `count` entries, or else the whole chart."""
        for entry in self._vectors(self.layout.size if count is None else count):
            self._store(entry + start, numbers)

    def copy(self, start: Operand, source: Chart, source_start: Operand, count: Operand) -> None:
        for entry in self._vectors(count):
            self._store(entry + start, source._load(entry + source_start))

    def __getitem__(self, where: tuple[Atom, LoopPoint]) -> Element:
        return self._load(self.layout.address(*where))

    def __setitem__(self, where: tuple[Atom, LoopPoint], values: Sequence[Operand]) -> None:
        self._store(self.layout.address(*where), values)

    def accumulate(self, atom: Atom, point: LoopPoint, amounts: Sequence[Value]) -> None:
        address = self.layout.address(atom, point)
        for buffer, amount in zip(self._buffers, amounts, strict=True):
            buffer.accumulate(address, amount)

    def entry(self, item: Symbol, indices: Sequence[Operand], slot: Operand) -> Element:
        return self._load(self.layout.offset(item, indices) + slot)

    def _vectors(self, count: Operand) -> Iterator[Lanes]:
        """A loop over some entries, whose number is aligned."""
        b, last = self._b, count - 1
        with b.loop("chunk", 0, last, _FILL_CHUNK) as chunk:
            b.poll_interrupt()
            with b.loop("entry", chunk, minimum(chunk + _FILL_CHUNK - 1, last), b.lanes) as entry:
                yield Lanes(b, 0, b.lanes - 1) + entry
        b.barrier()

    def _load(self, address: Operand | Lanes) -> Element:
        return tuple(buffer[address] for buffer in self._buffers)

    def _store(self, address: Operand | Lanes, values: Sequence[Operand]) -> None:
        for buffer, value in zip(self._buffers, values, strict=True):
            buffer[address] = value
