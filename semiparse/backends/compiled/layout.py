"""Where a kernel keeps each entry of one sentence's chart.

An entry is found by its start, and by the distances of its other indices from that start. The start
is the fastest axis, so one rule on neighbouring spans reads neighbouring numbers: one vector.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from semiparse.backends.compiled.loops import Place
from semiparse.deduction.indices import ORIGIN
from semiparse.deduction.language import GOAL, Atom, Item, Symbol
from semiparse.deduction.rewrites import with_shared_sums, with_staged_parts, without_copies
from semiparse.deduction.schedule import Program
from semiparse.deduction.zones import Zone
from semiparse.kernels import Array, Builder, DType, Lanes, Operand, Value, larger, smaller
from semiparse.semirings.algebra import Element

_VECTOR = 8  # Entries. No kernel has more lanes.
_FILLED_AT_ONCE = 2**20  # Between two checkpoints.


def layout_of(program: Program) -> Program:
    """The program as kernels run it: with the tables that are worth keeping, and no others."""
    return with_staged_parts(with_shared_sums(without_copies(program)))


class _Table(NamedTuple):
    base: Operand
    start: int  # The axis.
    strides: dict[int, Operand]  # For the distance on each other axis.


class Layout:
    """Tables one after another. `n` may be a kernel's value, or a number to learn the size beforehand."""

    def __init__(self, regions: Mapping[Symbol, Zone | None], n: Operand) -> None:
        self.size: Operand = 0
        self._tables = {symbol: self._add(symbol, region, n) for symbol, region in regions.items()}

    def offset(self, symbol: Symbol, indices: Sequence[Operand]) -> Operand:
        base, start, strides = self._tables[symbol]
        distances = ((indices[axis] - indices[start]) * stride for axis, stride in strides.items())
        return sum(distances, base + indices[start])

    def _add(self, symbol: Symbol, region: Zone | None, n: Operand) -> _Table:
        start, end = (symbol.start, symbol.end) if isinstance(symbol, Item) else (0, 0)
        first = 0 if region is None else -int(region.bounds[ORIGIN, region.variables[start]])
        # A row is an odd number of vectors: it stays aligned, and rows spread over the cache's sets.
        stride = (larger(n - first + _VECTOR, 0) & -_VECTOR) | _VECTOR
        base, strides = self.size - first, {}
        self.size += stride
        for axis in sorted(set(range(symbol.rank)) - {start}, key=lambda axis: axis == end):
            below, above = _reach(region, axis, start), _reach(region, start, axis)
            low, high = -n if below is None else -below, n if above is None else above
            span = larger(high - low, 0)
            strides[axis] = _named(stride, f"{symbol.name}.stride{axis}")
            base -= low * stride
            self.size += span * stride
            # For any one start an index has only n + 1 values, so rows may interleave and never meet.
            stride = stride * (smaller(span, n) + 1)
        return _Table(_named(base, symbol.name), start, strides)


def _named(operand: Operand, name: str) -> Operand:
    return operand.named(name) if isinstance(operand, Value) else operand


def _reach(region: Zone | None, near: int, far: int) -> int | None:
    """The most by which the index on one axis may exceed another, if there is a most."""
    bound = math.inf if region is None else region.bounds[region.variables[far], region.variables[near]]
    return None if bound == math.inf else int(bound)


@lru_cache(maxsize=1024)
def chart_size(program: Program, n: int) -> int:
    return Layout(program.regions, n).size  # type: ignore[return-value]


class Chart:
    """Scratch memory with a few numbers for each entry of each item. Its size is the integer `chart_size`."""

    def __init__(self, b: Builder, name: str, layout: Layout, dtypes: Sequence[DType]) -> None:
        self._b, self._layout = b, layout
        self._planes: list[Array] = [
            b.scratch(f"{name}{number}", dtype, size="chart_size") for number, dtype in enumerate(dtypes)
        ]

    def fill(self, numbers: Sequence[float]) -> None:
        b, last = self._b, self._layout.size - 1
        with b.loop("chunk", 0, last, _FILLED_AT_ONCE) as chunk:
            b.checkpoint()
            with b.loop("entry", chunk, smaller(chunk + _FILLED_AT_ONCE - 1, last), b.lanes) as entry:
                self._store(Lanes(b, 0, b.lanes - 1) + entry, numbers)
        b.barrier()

    def __getitem__(self, where: tuple[Atom, Place]) -> Element:
        position = self._position(*where)
        return tuple(plane[position] for plane in self._planes)

    def __setitem__(self, where: tuple[Atom, Place], values: Sequence[Operand]) -> None:
        self._store(self._position(*where), values)

    def add_to(self, atom: Atom, place: Place, amounts: Sequence[Value]) -> None:
        position = self._position(atom, place)
        for plane, amount in zip(self._planes, amounts, strict=True):
            plane.add_to(position, amount)

    def entry(self, item: Symbol, indices: Sequence[Operand]) -> Element:
        position = self._layout.offset(item, indices)
        return tuple(plane[position] for plane in self._planes)

    @property
    def goal(self) -> Element:
        return self.entry(GOAL.symbol, (0, 0))

    @goal.setter
    def goal(self, values: Sequence[Value]) -> None:
        self._store(self._layout.offset(GOAL.symbol, (0, 0)), values)

    def _position(self, atom: Atom, place: Place) -> Operand | Lanes:
        return place.slid(self._layout.offset(atom.symbol, place.indices(atom)))

    def _store(self, position: Operand | Lanes, values: Sequence[Operand]) -> None:
        for plane, value in zip(self._planes, values, strict=True):
            plane[position] = value
