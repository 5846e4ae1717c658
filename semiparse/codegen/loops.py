"""Emit the loops that a schedule describes, with bounds from each step's zone.

`sweep` and `nested` are generators that hold IR loops open while they yield. So the body of a Python `for`
over one is emitted inside those loops, once for each point: a vector loop yields again for its remainder.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace

from semiparse.codegen.schedule import Loop, LoopKind, LoopNest, Schedule
from semiparse.deduction.indices import LENGTH, ORIGIN, Index
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Step
from semiparse.deduction.zones import Zone
from semiparse.ir import Builder, Lanes, Operand, Value, maximum, minimum


@dataclass(frozen=True, eq=False)
class LoopPoint:
    """A point inside some loops: the values of their variables, and what the lanes hold."""

    values: Mapping[str, Operand]  # Of 0, n and each loop variable, in lane 0.
    vectors: tuple[Lanes, ...] = ()  # Empty in scalar code, and several in an unrolled loop.
    vector_label: str | None = None  # The label that the lanes run along. None if they run along positions.

    def at(self, index: Index) -> Operand:
        return index.at(self.values)

    def indices(self, atom: Atom) -> tuple[Operand, ...]:
        return atom.at(self.values)

    def bind(self, name: str, value: Operand) -> LoopPoint:
        return replace(self, values={**self.values, name: value})

    def each_vector(self) -> list[LoopPoint]:
        return [replace(self, vectors=(lanes,)) for lanes in self.vectors] or [self]

    def lane_axes(self, atom: Atom) -> tuple[int, ...]:
        """The axes whose index grows by 1 from lane to lane."""
        if not self.vectors:
            return ()
        if self.vector_label is None:
            return atom.symbol.position_axes
        axes = atom.symbol.label_axes
        return tuple(axis for axis in axes if atom.indices[axis].ends[0].name == self.vector_label)

    def subscripts(self, atom: Atom) -> list[Operand | Lanes]:
        """The index of each lane's entry in a dense array, such as a part's scores."""
        axes = self.lane_axes(atom)
        return [self.vectors[0] + at if axis in axes else at for axis, at in enumerate(self.indices(atom))]

    def masked(self, value: Value, otherwise: Operand, within: LoopPoint | None = None) -> Value:
        """`otherwise` in the inactive lanes. It is skipped if the outer point `within` has the same ones."""
        if not self.vectors or self.vectors[0].all_active or (within and self.vectors == within.vectors):
            return value
        return value.where(self.vectors[0].mask(), otherwise)


class LoopEmitter:
    """Emits loops over a sentence of n words."""

    def __init__(self, b: Builder, n: Value) -> None:
        self._b, self._n = b, n
        self._ends: dict[str, Operand] = {ORIGIN: 0, LENGTH: n}

    def sweep(self, schedule: Schedule, backward: bool = False) -> Iterator[tuple[LoopNest, LoopPoint]]:
        """Each nest inside its loops over time and positions, in the schedule's order or its reverse."""
        b, direction = self._b, -1 if backward else 1
        for nests in (schedule.prologue, schedule.wavefront, schedule.epilogue)[::direction]:
            with ExitStack() as blocks:
                time = None
                if nests and nests is schedule.wavefront:
                    first, last = (0, self._n)[::direction]
                    time = blocks.enter_context(b.loop("time", first, last, direction))
                for nest in nests[::direction]:
                    b.comment(str(nest.step))
                    with self.positions(nest, time) as cell:
                        yield nest, cell
                    b.barrier()

    @contextmanager
    def positions(self, nest: LoopNest, time: Value | None = None) -> Iterator[LoopPoint]:
        """The loops `nest.positions`, in one time step if the nest has a `time`."""
        conditions, zone = self._length_conditions(nest.step.zone), nest.step.zone
        if nest.time and time is not None:
            earliest = -zone.max_difference(nest.time.start, nest.time.end)
            latest = zone.max_difference(nest.time.end, nest.time.start)
            conditions += [time >= int(earliest)] if earliest > 0 else []
            conditions += [time <= int(latest)] if latest < math.inf else []
        traverse = self._by_diagonals if nest.by_diagonals else self._by_rows
        with self._b.if_(*conditions), traverse(nest, time) as cell:
            yield cell

    def nested(
        self, step: Step, loops: Sequence[Loop], point: LoopPoint, unroll: int = 1
    ) -> Iterator[LoopPoint]:
        """Loops over labels and summed positions, such as `nest.labels` or `nest.terms`."""
        with ExitStack() as blocks:
            for x, kind in loops:
                if kind is LoopKind.VECTOR:
                    yield from self._vector_of_labels(x, step.labels[x].size, point, unroll)
                    return
                if x in step.labels:
                    point = point.bind(x, blocks.enter_context(self._b.loop(x, 0, step.labels[x].size - 1)))
                    continue
                if x != loops[-1].variable:
                    self._b.poll_interrupt()
                point = blocks.enter_context(self._position_loop(x, *step.limits(x), point))
            yield point

    @contextmanager
    def at_entry(self, step: Step, indices: Sequence[Value]) -> Iterator[LoopPoint]:
        """A block that runs if the step concludes this entry."""
        conditions, values = self._length_conditions(step.zone), dict(self._ends)
        for index, given in zip((each.ends[0] for each in step.conclusion.indices), indices, strict=True):
            value = given - index.offset
            if index.name in values:
                conditions.append(value == values[index.name])
            elif index.name not in step.labels:
                conditions += self._within_limits(step, index.name, value, values)
            elif not step.writes_every_label:
                conditions += [value >= 0, value < step.labels[index.name].size]
            values.setdefault(index.name, value)
        with self._b.if_(*conditions):
            yield LoopPoint(values)

    @contextmanager
    def _by_diagonals(self, nest: LoopNest, time: Value | None) -> Iterator[LoopPoint]:
        """Loop over the offsets of the other positions from the start, and then over the start."""
        b, zone, (*others, (start, kind)) = self._b, nest.step.zone, nest.positions
        offsets: dict[str, Operand] = {start: 0}
        if nest.time and time is not None:
            offsets.setdefault(nest.time.end.name, time + (nest.time.start.offset - nest.time.end.offset))
        with ExitStack() as blocks:
            for x, _ in others:
                lower, upper = ([i.at(offsets) for i in side] for side in zone.limits(x, list(offsets)))
                nearest, farthest = maximum(*lower or [-self._n]), minimum(*upper or [self._n])
                offsets[x] = blocks.enter_context(b.loop(f"to_{x}", nearest, farthest))
            b.poll_interrupt()
            lower, upper = (
                [limit.at(self._ends) - offsets[x] for x, limit in side]
                for side in zone.outer_limits(list(offsets))
            )
            first, last, vectors = maximum(*lower), minimum(*upper), tuple[Lanes, ...]()
            if kind is LoopKind.VECTOR:
                position, lanes = blocks.enter_context(b.lane_loop(start, first, last))
                vectors = (lanes,)
            else:
                position = blocks.enter_context(b.loop(start, first, last))
            yield LoopPoint(self._ends | {x: position + offset for x, offset in offsets.items()}, vectors)

    @contextmanager
    def _by_rows(self, nest: LoopNest, time: Value | None) -> Iterator[LoopPoint]:
        """Loop over each position in turn. If the nest has a `time`, its span starts at 0."""
        step, point, conditions = nest.step, LoopPoint(self._ends), []
        if nest.time and time is not None and (end := nest.time.end).is_variable:
            conditions = self._within_limits(step, end.name, time - end.offset, self._ends)
            point = point.bind(end.name, time - end.offset)
        with self._b.if_(*conditions), ExitStack() as blocks:
            for x, _ in nest.positions:
                lower, upper = step.zone.limits(x, list(point.values))
                point = blocks.enter_context(self._position_loop(x, lower, upper, point))
            self._b.poll_interrupt()
            yield point

    @contextmanager
    def _position_loop(
        self, x: str, lower: list[Index], upper: list[Index], point: LoopPoint
    ) -> Iterator[LoopPoint]:
        """If the lanes run along positions, a limit at 0 or n does not shift with them, and masks some."""
        shifts = point.vectors and point.vector_label is None
        first, last = (point.vectors[0].first, point.vectors[0].last) if shifts else (0, 0)
        lowest = maximum(*(point.at(limit) - (0 if limit.is_variable else last) for limit in lower))
        highest = minimum(*(point.at(limit) - (0 if limit.is_variable else first) for limit in upper))
        with self._b.loop(x, lowest, highest) as value:
            below, above = (
                [point.at(i) - value for i in side if not i.is_variable] for side in (lower, upper)
            )
            if shifts and (below or above):
                active = Lanes(self._b, maximum(first, *below), minimum(last, *above))
                point = replace(point, vectors=(active,))
            yield point.bind(x, value)

    def _vector_of_labels(self, x: str, size: int, point: LoopPoint, unroll: int) -> Iterator[LoopPoint]:
        b = self._b

        def block(first: Operand, count: int) -> LoopPoint:
            lanes = (Lanes(b, 0, min(count - at, b.lanes) - 1, at) for at in range(0, count, b.lanes))
            return replace(point.bind(x, first), vectors=tuple(lanes), vector_label=x)

        vectors = math.ceil(size / b.lanes)
        stride = b.lanes * math.ceil(vectors / math.ceil(vectors / unroll))  # Blocks of about equal size.
        if whole := size - size % stride:
            with b.loop(x, 0, whole - 1, stride) as first:
                yield block(first, stride)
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
        conditions = [self._n >= int(shortest)] if shortest > 1 else []
        return conditions + ([self._n <= int(longest)] if longest < math.inf else [])
