"""A step as loops: over the cells that it concludes, and over the terms of each cell's sum.

Sliding a rule along the sentence adds 1 to all of its variables. Lane m holds the same rule m words
to the right of lane 0.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from semiparse.deduction.indices import LENGTH, ORIGIN, Index
from semiparse.deduction.language import Atom
from semiparse.deduction.schedule import Program, Step
from semiparse.deduction.zones import Zone
from semiparse.kernels import Builder, Lanes, Operand, Value, larger, smaller


@dataclass(frozen=True, eq=False)
class Place:
    """Where in a step's loops the kernel is."""

    values: Mapping[str, Operand]  # Of 0, n and each variable so far, in lane 0.
    lanes: Lanes | None = None  # None in scalar code.

    def at(self, index: Index) -> Operand:
        return self.values[index.name] + index.offset

    def indices(self, atom: Atom) -> list[Operand]:
        return [self.at(index) for index in atom.indices]

    def slid(self, position: Operand) -> Operand | Lanes:
        """As each lane sees it."""
        return position if self.lanes is None else self.lanes + position

    def subscripts(self, atom: Atom) -> list[Operand | Lanes]:
        """Of each lane's entry, in an array that is indexed as in the rules."""
        return [self.slid(index) for index in self.indices(atom)]

    def only_at_work(self, value: Value, otherwise: Operand, among: Place) -> Value:
        """`otherwise` in the lanes that are at work in an outer place, but idle here."""
        if self.lanes is None or self.lanes is among.lanes:
            return value
        return value.where(self.lanes.at_work(), otherwise)


class Loops:
    """The loops over one sentence."""

    def __init__(self, b: Builder, n: Value) -> None:
        self.b, self.n = b, n
        self._ends: dict[str, Operand] = {ORIGIN: 0, LENGTH: n}

    def sweep(self, program: Program, backward: bool = False) -> Iterator[tuple[Step, Place]]:
        """Each step inside the loops over its cells, in the order of the inside pass or its reverse."""
        b, direction = self.b, -1 if backward else 1
        for steps in (program.first_steps, program.steps, program.goal_steps)[::direction]:
            with ExitStack() as blocks:
                width = None
                if steps and steps is program.steps:
                    first, last = (0, self.n)[::direction]
                    width = blocks.enter_context(b.loop("width", first, last, direction))
                for step in steps[::direction]:
                    b.note(str(step))
                    with self.cells(step, width) as place:
                        yield step, place
                    b.barrier()

    @contextmanager
    def cells(self, step: Step, width: Value | None = None) -> Iterator[Place]:
        """Over the shapes of the conclusion, and then over its start. Without `width`, over all widths."""
        b, zone, (start, end) = self.b, step.zone, step.conclusion.span
        conditions = self._length_conditions(zone)
        distances: dict[str, Operand] = {start.name: 0}  # From the start's variable.
        if width is not None:
            least, greatest = step.widths
            conditions += [width >= least] if least > 0 else []
            conditions += [width <= int(greatest)] if greatest < math.inf else []
            distances.setdefault(end.name, width + (start.offset - end.offset))
        with b.when(*conditions), ExitStack() as blocks:
            for x in (x for x in step.conclusion.variables if x not in distances):
                lower, upper = ([*map(Place(distances).at, side)] for side in zone.limits(x, list(distances)))
                nearest, farthest = larger(*lower or [-self.n]), smaller(*upper or [self.n])
                distances[x] = blocks.enter_context(b.loop(f"to_{x}", nearest, farthest))
            b.checkpoint()
            lower, upper = (
                [Place(self._ends).at(limit) - distances[x] for x, limit in side]
                for side in zone.outer_limits(list(distances))
            )
            first, last, lanes = larger(*lower), smaller(*upper), None
            if zone.is_pinned(start.name):  # There is nothing to slide.
                position = blocks.enter_context(b.loop(start.name, first, last))
            else:
                position, lanes = blocks.enter_context(b.lane_loop(start.name, first, last))
            yield Place(self._ends | {x: position + distance for x, distance in distances.items()}, lanes)

    @contextmanager
    def cell(self, step: Step, indices: Sequence[Value]) -> Iterator[Place]:
        """One entry of the conclusion, if the step applies there."""
        conditions, values = self._length_conditions(step.zone), dict(self._ends)
        for index, given in zip(step.conclusion.indices, indices, strict=False):
            value = given - index.offset
            if index.name in values:
                conditions.append(value == values[index.name])
            else:
                lower, upper = step.zone.limits(index.name, list(values))
                conditions += [value >= Place(values).at(limit) for limit in lower]
                conditions += [value <= Place(values).at(limit) for limit in upper]
                values[index.name] = value
        with self.b.when(*conditions):
            yield Place(values)

    @contextmanager
    def terms(self, step: Step, cell: Place) -> Iterator[Place]:
        """Over the summed variables."""
        place = cell
        with ExitStack() as blocks:
            for x in step.summed:
                if x != step.summed[-1]:
                    self.b.checkpoint()
                place = blocks.enter_context(self._summing(x, *step.limits(x), place))
            yield place

    @contextmanager
    def _summing(self, x: str, lower: list[Index], upper: list[Index], place: Place) -> Iterator[Place]:
        """A limit at 0 or n does not slide, so it differs from lane to lane, and leaves some idle."""
        lanes = place.lanes
        first, last = (0, 0) if lanes is None else (lanes.first, lanes.last)
        lowest = larger(*(place.at(limit) - (0 if limit.is_variable else last) for limit in lower))
        highest = smaller(*(place.at(limit) - (0 if limit.is_variable else first) for limit in upper))
        with self.b.loop(x, lowest, highest) as value:
            below, above = (
                [place.at(i) - value for i in side if not i.is_variable] for side in (lower, upper)
            )
            if lanes is not None and (below or above):
                lanes = Lanes(self.b, larger(first, *below), smaller(last, *above))
            yield Place({**place.values, x: value}, lanes)

    def _length_conditions(self, zone: Zone) -> list[Value]:
        shortest, longest = -zone.bounds[ORIGIN, LENGTH], zone.bounds[LENGTH, ORIGIN]
        conditions = [self.n >= int(shortest)] if shortest > 1 else []
        return conditions + ([self.n <= int(longest)] if longest < math.inf else [])
