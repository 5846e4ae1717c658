"""Where a kernel keeps each entry of one sentence's chart.

Sliding a rule along the sentence adds 1 to all of its indices. So an item is stored by the
distances of its other indices from its start, with the start as the fastest axis: the same rule on
neighbouring spans then reads neighbouring numbers, and fills the lanes of a SIMD vector.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from semiparse.deduction.indices import ORIGIN, Index
from semiparse.deduction.language import GOAL, Atom, Item, Part, Symbol
from semiparse.deduction.schedule import Program, Step
from semiparse.deduction.zones import Zone

LANES = 8
MARGIN = LANES  # Idle lanes may touch this much on either side of the chart. The goal comes first.


def code(index: Index) -> str:
    """An index as source text. The suffix keeps a rule's variables apart from the kernel's own."""
    if index.name == ORIGIN:
        return str(index.offset)
    name = f"{index.name}_" if index.is_variable else index.name
    return f"({name} {'+' if index.offset > 0 else '-'} {abs(index.offset)})" if index.offset else name


@dataclass(frozen=True)
class Table:
    """The storage of one item. Each axis but `start` holds distances from low to high; None is ∓n."""

    start: int
    distances: dict[int, tuple[int | None, int | None]]

    @staticmethod
    def of(region: Zone, start: int) -> Table:
        def bound(x: str, y: str, sign: int) -> int | None:
            return None if region.bounds[x, y] == math.inf else sign * int(region.bounds[x, y])

        anchor = region.variables[start]
        others = {axis: x for axis, x in enumerate(region.variables) if axis != start}
        return Table(start, {axis: (bound(anchor, x, -1), bound(x, anchor, 1)) for axis, x in others.items()})

    def size(self, n: int) -> int:
        ranges = (
            (-n if low is None else low, n if high is None else high) for low, high in self.distances.values()
        )
        return (n + 1) * math.prod(max(high - low + 1, 0) for low, high in ranges)

    def size_code(self) -> str:
        return " * ".join(["(n + 1)", *(f"max({self._range(axis)[1]}, 0)" for axis in self.distances)])

    def offset_code(self, indices: Sequence[Index]) -> str:
        start, row = code(indices[self.start]), ""
        for axis in self.distances:
            low, extent = self._range(axis)
            row = f"({row and f'{row} * ({extent}) + '}{code(indices[axis])} - {start} - {low})"
        return f"{row or 0} * (n + 1) + {start}"

    def _range(self, axis: int) -> tuple[str, str]:
        low, high = self.distances[axis]
        low_code = "(-n)" if low is None else f"({low})"
        return low_code, f"{'n' if high is None else high} - {low_code} + 1"


class Layout:
    """A program as kernels run it, with a table for each item."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self.parts = list(program.parts.values())
        regions = dict(program.regions)
        self.staging: list[Step] = []
        copies: dict[Symbol, Item] = {}
        for part in self.parts:
            # A score is read with a stride. One that is read many times is worth a copy in the chart.
            if zones := [
                s.zone.project(a.indices) for s in program.steps for a in _reread(s) if a.symbol is part
            ]:
                region = zones[0]
                for zone in zones[1:]:
                    region = region.hull(zone)
                copies[part] = copy = Item(f"{part.name}__copy", " ".join(region.variables))
                regions[copy] = region
                everywhere = tuple(map(Index, region.variables))
                self.staging.append(
                    Step(copy.name, Atom(copy, everywhere), (Atom(part, everywhere),), region)
                )

        def from_copies(step: Step) -> Step:
            staged = {atom: Atom(copies[atom.symbol], atom.indices) for atom in _reread(step)}
            return replace(step, premises=tuple(staged.get(atom, atom) for atom in step.premises))

        self.steps = [from_copies(step) for step in program.steps]
        self.tables = {
            item: Table.of(region, item.start) for item, region in regions.items() if isinstance(item, Item)
        }
        assert next(iter(self.tables)) is GOAL.symbol

    def chart_size(self, n: int) -> int:
        return sum(table.size(n) for table in self.tables.values()) + 2 * MARGIN

    def bases_code(self) -> Iterator[str]:
        base = str(MARGIN)
        for item, table in self.tables.items():
            yield f"at_{item.name} = {base}"
            base = f"at_{item.name} + {table.size_code()}"

    def address_code(self, atom: Atom) -> str:
        assert isinstance(atom.symbol, Item)
        return f"at_{atom.symbol.name} + {self.tables[atom.symbol].offset_code(atom.indices)}"

    def score_code(self, atom: Atom) -> str:
        """The position of a part's entry in the user's tensor."""
        flat = code(atom.indices[0])
        for index in atom.indices[1:]:
            flat = f"({flat} * size + {code(index)})"
        return flat

    def stride_code(self, atom: Atom) -> str:
        """How far that position moves when every index grows by 1."""
        return self.score_code(Atom(atom.symbol, (Index(ORIGIN, 1),) * atom.symbol.rank))

    def mark_code(self, atom: Atom) -> str:
        """The bit that says whether a part's entry is gold. `drivers.flip_marks` sets it."""
        table = Table(0, dict.fromkeys(range(1, atom.symbol.rank), (None, None)))
        return f"{MARGIN} + {self.part_number(atom)} * marks_per_part + {table.offset_code(atom.indices)}"

    def marks_per_part(self, n: int) -> int:
        return (n + 1) * (2 * n + 1) ** (max(part.rank for part in self.parts) - 1)

    def part_number(self, atom: Atom) -> int:
        assert isinstance(atom.symbol, Part)
        return self.parts.index(atom.symbol)


def _reread(step: Step) -> list[Atom]:
    """The parts under a step's sum of which each entry serves several cells."""
    return [
        atom
        for atom in step.inner
        if isinstance(atom.symbol, Part)
        and atom.symbol.rank > 1
        and len(atom.variables) < len(step.zone.variables)
    ]
