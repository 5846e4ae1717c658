"""The part of the schedule that says how each table is stored. `layout.py` turns it into addresses."""

from __future__ import annotations

from enum import StrEnum, auto
from functools import cache
from typing import NamedTuple

from semiparse.deduction.language import Item, Symbol
from semiparse.deduction.program import Program
from semiparse.deduction.zones import Zone

MANY_LABELS = 5  # This many fill more than half a vector of float32.


class Indexing(StrEnum):
    """How a table's positions become an address."""

    SKEWED = auto()  # The first is the start. The others are stored as offsets from it.
    DENSE = auto()
    BY_TIME = auto()  # The chart has a row for each time step, so one position is left out.
    BY_ANTIDIAGONAL = auto()  # The same, with the one position counted from the row's first cell.


class Storage(NamedTuple):
    """The layout of one table. It lists the table's axes from the fastest in memory to the slowest."""

    inner_labels: tuple[int, ...]
    positions: tuple[int, ...]
    outer_labels: tuple[int, ...]
    region: Zone | None  # The positions that need memory, or None for all.
    indexing: Indexing = Indexing.SKEWED

    @property
    def is_in_rows(self) -> bool:
        return self.indexing in (Indexing.BY_TIME, Indexing.BY_ANTIDIAGONAL)

    def format(self, table: Symbol) -> str:
        """The table's coordinates, with the fastest last."""
        names = dict(enumerate(table.axes))
        if self.indexing is Indexing.SKEWED:
            names |= {axis: f"{names[axis]}-{names[self.positions[0]]}" for axis in self.positions[1:]}
        axes = [names[axis] for axis in self.inner_labels + self.positions + self.outer_labels]
        return f"{table.name}[{', '.join(['time'] * self.is_in_rows + axes[::-1])}]"


@cache
def chart_storage(program: Program, checkpointed: bool = False) -> dict[Symbol, Storage]:
    in_rows = {step.conclusion.symbol for step in program.steps if checkpointed or program.has_two_sequences}
    storage = {item: choose_storage(program, item, region) for item, region in program.regions.items()}
    return {
        item: _in_rows(program, item, each) if item in in_rows else each for item, each in storage.items()
    }


def choose_storage(program: Program, symbol: Symbol, region: Zone | None = None) -> Storage:
    """Make the axis that the lanes run along the fastest: the last label, or else a position."""
    labels, axes, indexing = symbol.label_axes[::-1], symbol.position_axes, Indexing.SKEWED
    if program.has_two_sequences:
        axes = tuple(axis for _, axis in sorted(zip(symbol.sequences, axes, strict=True), reverse=True))
        has_lanes, indexing = len(axes) > 1, Indexing.DENSE
    elif has_lanes := isinstance(symbol, Item) and len(symbol.span_axes[0]) == 2:
        start, end = symbol.span_axes[0]
        axes = (start, *(axis for axis in axes if axis not in (start, end)), end)
    size = program.shape(symbol)[labels[0]] if labels else None  # If it is an IR value, it is large.
    if has_lanes and isinstance(size, int) and size < MANY_LABELS:
        return Storage((), axes, labels, region, indexing)
    return Storage(labels, axes, (), region, indexing)


def _in_rows(program: Program, item: Symbol, storage: Storage) -> Storage:
    """The time takes the place of the first end that it depends on."""
    assert isinstance(item, Item)
    ends = [axes[-1] for weight, axes in zip(program.order, item.span_axes, strict=False) if weight and axes]
    indexing = Indexing.BY_ANTIDIAGONAL if len(ends) == len(item.position_axes) == 2 else Indexing.BY_TIME
    return storage._replace(
        positions=tuple(x for x in storage.positions if x not in ends[:1]), indexing=indexing
    )
