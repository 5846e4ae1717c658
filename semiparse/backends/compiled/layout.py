"""Where a kernel keeps each entry of one sentence's chart.

Sliding a rule along the sentence adds 1 to all of its indices. So an item is stored by the
distances of its other indices from its start, with the start as the fastest axis: the same rule on
neighbouring spans then reads neighbouring numbers, and fills the lanes of a SIMD vector.
"""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cache, lru_cache, reduce

import numpy as np

from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Item, Part, Symbol
from semiparse.deduction.schedule import Program, Step
from semiparse.deduction.zones import Zone
from semiparse.trees import Array

LANES = 8
MARGIN = LANES  # Idle lanes may touch this much on either side of the chart. The goal comes first.
GOLD, VALUE, FLOW = range(3)  # A part has three tables: its gold bits, its scores and their gradient.


class Layout:
    """A program as kernels run it."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.parts: list[Symbol] = list(program.parts.values())
        self.regions = dict(program.regions)
        # Scores are read with a stride, so those that are read many times are worth a copy in the chart.
        self.staging: list[Step] = []
        copies: dict[Symbol, Item] = {}
        for part in self.parts:
            reread = [(step, atom) for step in program.steps for atom in _reread(step) if atom.symbol is part]
            if reread:
                region = reduce(Zone.hull, (step.zone.project(atom.indices) for step, atom in reread))
                copy = copies[part] = Item(f"{part.name}__copy", " ".join(region.variables))
                axes = tuple(map(Index, region.variables))
                self.regions[copy] = region
                self.staging.append(Step(copy.name, Atom(copy, axes), (Atom(part, axes),), region))

        def from_copies(step: Step) -> Step:
            staged = {atom: Atom(copies[atom.symbol], atom.indices) for atom in _reread(step)}
            return replace(step, premises=tuple(staged.get(atom, atom) for atom in step.premises))

        self.steps = [from_copies(step) for step in program.steps]
        self.items = list(self.regions)
        self.columns = 1 + max(symbol.rank for symbol in (*self.items, *self.parts))

    def row(self, symbol: Symbol, role: int = VALUE) -> int:
        """Which row of a sentence's record describes this table."""
        if isinstance(symbol, Part):
            return 1 + len(self.items) + role * len(self.parts) + self.parts.index(symbol)
        return 1 + self.items.index(symbol)


layout_of = cache(Layout)


@lru_cache(maxsize=256)
def records(layout: Layout, longest: int) -> Array:
    """(longest + 1, rows, columns): what a kernel knows of a sentence of each length.

    Row 0 holds n, the size of the chart and the number of gold bits. Each other row is a table: a
    base and a stride for each index. The rows for the user's tensors are left to be filled in.
    """
    n = np.arange(longest + 1)
    record = np.zeros((len(n), 1 + len(layout.items) + 3 * len(layout.parts), layout.columns), np.int64)
    record[:, 0, 0] = n
    for column, symbols in enumerate([layout.items, layout.parts], start=1):
        end = np.full_like(n, MARGIN)
        for symbol in symbols:
            start = symbol.start if isinstance(symbol, Item) else 0
            table = record[:, layout.row(symbol, GOLD)]
            base, strides, size = table[:, 0], table[:, 1:], n + 1
            base[:], strides[:, start] = end, 1
            for axis in set(range(symbol.rank)) - {start}:
                low, high = _distances(layout.regions.get(symbol), start, axis, n)
                base -= low * size
                strides[:, axis] = size
                strides[:, start] -= size
                size = size * np.maximum(high - low + 1, 0)
            end += size
        record[:, 0, column] = end + MARGIN
    return record


def _distances(region: Zone | None, start: int, axis: int, n: Array) -> tuple[Array | int, Array | int]:
    """The least and the most by which an index may exceed the start."""
    if region is None:
        return -n, n
    anchor, other = region.variables[start], region.variables[axis]
    below, above = region.bounds[anchor, other], region.bounds[other, anchor]
    return -n if below == math.inf else -int(below), n if above == math.inf else int(above)


def _reread(step: Step) -> list[Atom]:
    """The parts under a step's sum of which each entry serves several cells."""
    parts = (atom for atom in step.inner if isinstance(atom.symbol, Part) and atom.symbol.rank > 1)
    return [atom for atom in parts if len(atom.variables) < len(step.zone.variables)]
