"""A step as loops: over the cells that it concludes, and over the terms of each cell's sum.

A loop over labels may be followed by code for the labels that are left over. So those loops are
generators, and the caller's code is written once for each place that they yield.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from semiparse.backends.compiled.place import LoopPoint, can_slide, label_in_lanes
from semiparse.deduction.indices import LENGTH, ORIGIN, Index
from semiparse.deduction.program import Program, Step
from semiparse.deduction.zones import Zone
from semiparse.ir import Builder, Lanes, Operand, Value, maximum, minimum


class Loops:
    """The loops over one sentence."""

    def __init__(self, b: Builder, n: Value, sums_in_lanes: bool) -> None:
        self.b, self.n, self._sums_in_lanes = b, n, sums_in_lanes
        self._ends: dict[str, Operand] = {ORIGIN: 0, LENGTH: n}

    def sweep(self, program: Program, backward: bool = False) -> Iterator[tuple[Step, LoopPoint]]:
        """Each step inside the loops over its cells, in the order of the inside pass or its reverse."""
        b, direction = self.b, -1 if backward else 1
        for steps in (program.first_steps, program.steps, program.goal_steps)[::direction]:
            with ExitStack() as blocks:
                width = None
                if steps and steps is program.steps:
                    first, last = (0, self.n)[::direction]
                    width = blocks.enter_context(b.loop("width", first, last, direction))
                for step in steps[::direction]:
                    b.comment(str(step))
                    with self.cells(step, width) as place:
                        yield step, place
                    b.barrier()

    @contextmanager
    def cells(self, step: Step, width: Value | None = None) -> Iterator[LoopPoint]:
        """Over the positions of the conclusion. Without `width`, at all widths."""
        conditions, along = self._length_conditions(step.zone), label_in_lanes(step, self._sums_in_lanes)
        if width is not None:
            least, greatest = step.widths
            conditions += [width >= least] if least > 0 else []
            conditions += [width <= int(greatest)] if greatest < math.inf else []
        by_shape = step.conclusion.span[0].is_variable and (width is not None or along is None)
        with (
            self.b.if_(*conditions),
            (self._by_shape if by_shape else self._by_position)(step, width, along) as place,
        ):
            yield place

    def labels(self, step: Step, cell: LoopPoint, vectors: int = 1) -> Iterator[LoopPoint]:
        """Over the labels of the conclusion, with up to so many vectors side by side."""
        return self.over_labels(step, step.cell_labels, cell, vectors)

    def terms(self, step: Step, cell: LoopPoint, but: str | None = None) -> Iterator[LoopPoint]:
        """Over the summed variables, or all of them `but` one label."""
        place = cell
        with ExitStack() as blocks:
            for x in step.summed_positions:
                if x != step.summed[-1]:
                    self.b.poll_interrupt()
                place = blocks.enter_context(self._summing(x, *step.limits(x), place))
            yield from self.over_labels(step, [x for x in step.summed_labels if x != but], place)

    def over_labels(
        self, step: Step, names: Sequence[str], place: LoopPoint, vectors: int = 1
    ) -> Iterator[LoopPoint]:
        with ExitStack() as blocks:
            for x in (x for x in names if x != place.along):
                place = place.binding(x, blocks.enter_context(self.b.loop(x, 0, step.labels[x].size - 1)))
            if place.along and place.along in names:
                yield from self._in_lanes(place.along, step.labels[place.along].size, place, vectors)
            else:
                yield place

    @contextmanager
    def cell(self, step: Step, indices: Sequence[Value]) -> Iterator[LoopPoint]:
        """One entry of the conclusion, if the step applies there."""
        conditions, values = self._length_conditions(step.zone), dict(self._ends)
        for index, given in zip((each.ends[0] for each in step.conclusion.indices), indices, strict=True):
            value = given - index.offset
            if index.name in values:
                conditions.append(value == values[index.name])
            elif index.name in step.labels:
                conditions += (
                    [] if step.writes_every_label else [value >= 0, value < step.labels[index.name].size]
                )
            else:
                conditions += self._within_limits(step, index.name, value, values)
            values.setdefault(index.name, value)
        with self.b.if_(*conditions):
            yield LoopPoint(values)

    @contextmanager
    def _by_shape(self, step: Step, width: Value | None, along: str | None) -> Iterator[LoopPoint]:
        """Over the distances of the other positions from the start, and then over the start."""
        b, zone, (start, end) = self.b, step.zone, step.conclusion.span
        distances: dict[str, Operand] = {start.name: 0}  # From the start's variable.
        if width is not None:
            distances.setdefault(end.name, width + (start.offset - end.offset))
        with ExitStack() as blocks:
            for x in (x for x in step.cell_positions if x not in distances):
                lower, upper = (
                    [*map(LoopPoint(distances).at, side)] for side in zone.limits(x, list(distances))
                )
                nearest, farthest = maximum(*lower or [-self.n]), minimum(*upper or [self.n])
                distances[x] = blocks.enter_context(b.loop(f"to_{x}", nearest, farthest))
            b.poll_interrupt()
            lower, upper = (
                [limit.at(self._ends) - distances[x] for x, limit in side]
                for side in zone.outer_limits(list(distances))
            )
            first, last, vectors = maximum(*lower), minimum(*upper), tuple[Lanes, ...]()
            if along is None and can_slide(step):
                position, lanes = blocks.enter_context(b.lane_loop(start.name, first, last))
                vectors = (lanes,)
            else:
                position = blocks.enter_context(b.loop(start.name, first, last))
            yield LoopPoint(
                self._ends | {x: position + distance for x, distance in distances.items()}, vectors, along
            )

    @contextmanager
    def _by_position(self, step: Step, width: Value | None, along: str | None) -> Iterator[LoopPoint]:
        """Over each position in turn, as a part lies in memory. With a `width`, the span starts at 0."""
        place, end, conditions = LoopPoint(self._ends, along=along), step.conclusion.span[1], []
        if width is not None and end.is_variable:
            conditions = self._within_limits(step, end.name, width - end.offset, self._ends)
            place = place.binding(end.name, width - end.offset)
        with self.b.if_(*conditions), ExitStack() as blocks:
            for x in (x for x in step.cell_positions if x not in place.values):
                lower, upper = step.zone.limits(x, list(place.values))
                place = blocks.enter_context(self._summing(x, lower, upper, place))
            self.b.poll_interrupt()
            yield place

    @contextmanager
    def _summing(
        self, x: str, lower: list[Index], upper: list[Index], place: LoopPoint
    ) -> Iterator[LoopPoint]:
        """A limit at 0 or n does not slide, so it differs from lane to lane, and leaves some idle."""
        sliding = place.vectors and place.along is None
        first, last = (place.vectors[0].first, place.vectors[0].last) if sliding else (0, 0)
        lowest = maximum(*(place.at(limit) - (0 if limit.is_variable else last) for limit in lower))
        highest = minimum(*(place.at(limit) - (0 if limit.is_variable else first) for limit in upper))
        with self.b.loop(x, lowest, highest) as value:
            below, above = (
                [place.at(i) - value for i in side if not i.is_variable] for side in (lower, upper)
            )
            if sliding and (below or above):
                place = replace(
                    place, vectors=(Lanes(self.b, maximum(first, *below), minimum(last, *above)),)
                )
            yield place.binding(x, value)

    def _in_lanes(self, x: str, size: int, place: LoopPoint, vectors: int) -> Iterator[LoopPoint]:
        b = self.b

        def block(first: Operand, count: int) -> LoopPoint:
            lanes = (Lanes(b, 0, min(count - at, b.lanes) - 1, at) for at in range(0, count, b.lanes))
            return replace(place.binding(x, first), vectors=tuple(lanes))

        needed = math.ceil(size / b.lanes)
        reach = b.lanes * math.ceil(needed / math.ceil(needed / vectors))  # The blocks are about equal.
        if whole := size - size % reach:
            with b.loop(x, 0, whole - 1, reach) as first:
                yield block(first, reach)
        if whole < size:
            yield block(whole, size - whole)

    def _within_limits(self, step: Step, x: str, value: Value, known: dict[str, Operand]) -> list[Value]:
        lower, upper = step.zone.limits(x, [name for name in known if name not in step.labels])
        return [
            *(value >= limit.at(known) for limit in lower),
            *(value <= limit.at(known) for limit in upper),
        ]

    def _length_conditions(self, zone: Zone) -> list[Value]:
        shortest, longest = -zone.bounds[ORIGIN, LENGTH], zone.bounds[LENGTH, ORIGIN]
        conditions = [self.n >= int(shortest)] if shortest > 1 else []
        return conditions + ([self.n <= int(longest)] if longest < math.inf else [])
