"""Emit the loops that a schedule describes, with bounds from each step's zone.

`sweep`, `cells` and `nested` are generators that hold IR loops open while they yield. So the body of a Python
`for` over one is emitted inside those loops, once for each point: a vector loop yields again for the rest.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from operator import sub
from typing import Any

from semiparse.codegen.lines import moved, range_in, vectors_along
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import Loop, LoopKind, LoopNest, Traversal
from semiparse.deduction.indices import LENGTHS, ORIGIN, Index
from semiparse.deduction.kinds import Label
from semiparse.deduction.language import Atom
from semiparse.deduction.order import time_by_sequence
from semiparse.deduction.program import Step
from semiparse.deduction.zones import Zone
from semiparse.ir import Builder, Lanes, Operand, Value, maximum, minimum, where


class LoopEmitter:
    """Emits loops up to these lengths, around a point that has no variable yet."""

    def __init__(self, b: Builder, lengths: Sequence[Value], outermost: LoopPoint) -> None:
        self._b, self.lengths, self._n, self._outermost = b, lengths, lengths[0], outermost
        self._ends: dict[str, Operand] = {ORIGIN: 0, **dict(zip(LENGTHS, lengths, strict=False))}
        self.share: tuple[Value, Value] | None = None  # In a team: which share of the starts, of how many.

    def point(self, values: Mapping[str, Operand]) -> LoopPoint:
        return replace(self._outermost, values={**self._ends, **values})

    def cells(self, nest: LoopNest, time: Value | None = None) -> Iterator[LoopPoint]:
        """The loops `nest.positions`, in one time step if the nest has an `order`."""
        if nest.traversal is Traversal.LINES:
            yield from self._by_lines(nest, time)
            return
        conditions, zone, width = self.length_conditions(nest.step.zone), nest.step.zone, None
        if nest.order and time is not None:
            (start, end), width = nest.step.conclusion.span, time if nest.order[0] > 0 else self._n - time
            narrowest, widest = -zone.max_difference(start, end), zone.max_difference(end, start)
            conditions += [width >= int(narrowest)] if narrowest > 0 else []
            conditions += [width <= int(widest)] if widest < math.inf else []
        traverse = self._by_diagonals if nest.traversal is Traversal.DIAGONALS else self._by_rows
        with self._b.if_(*conditions):
            yield from traverse(nest, width)

    def fused_steps(self, nest: LoopNest, cell: LoopPoint) -> Iterator[tuple[Step, LoopPoint]]:
        """Each of `nest.fused`, inside a block that runs if it applies in some lane."""
        if not cell.fused:
            yield from ((step, cell) for step in nest.fused)
        for step, lanes in zip(nest.fused, cell.fused, strict=False):
            with self._b.if_(self._b.value(lanes.first) <= lanes.last):
                yield step, replace(cell, vectors=(lanes,))

    def nested(
        self, step: Step, loops: Sequence[Loop], point: LoopPoint, unroll: int = 1
    ) -> Iterator[LoopPoint]:
        """Loops over labels and summed positions, such as `nest.labels` or `nest.terms`."""
        with ExitStack() as blocks:
            for x, kind in loops:
                if kind is LoopKind.VECTOR:
                    yield from self._vector_of_labels(x, step.labels[x], point, unroll)
                    return
                if label := step.labels.get(x):
                    loop = self._b.loop(x, 0, point.sizes.count(label.kind) - 1, iterations=label.size)
                    point = point.bind(x, blocks.enter_context(loop))
                    continue
                if x != loops[-1].variable:
                    self._b.poll_interrupt()
                point = blocks.enter_context(self._position_loop(x, *step.limits(x), point))
            yield point

    def as_planned(self, atom: Atom, indices: Sequence[Any]) -> list[Any]:
        """An entry's indices, such that subtracting the atom's offsets gives its variables."""
        return list(map(sub, indices, self._outermost.sizes.corrections(atom)))

    @contextmanager
    def at_entry(self, step: Step, atom: Atom, indices: Sequence[Operand | None]) -> Iterator[LoopPoint]:
        """A block that runs if the step's atom can be this entry. An index that is None is left open."""
        conditions, values = self.length_conditions(step.zone), dict(self._ends)
        axes = zip(
            atom.indices, indices, self._outermost.sizes.corrections(atom), atom.symbol.kinds, strict=True
        )
        for index, given, correction, kind in axes:
            if given is None:
                continue
            assert isinstance(index, Index)
            value = self._b.value(given - correction - index.offset)
            if index.name in values:
                conditions.append(value == values[index.name])
            elif not (label := step.labels.get(index.name)):
                conditions += self.within_limits(step, index.name, value, values)
            elif label.kind != kind:
                conditions += [value >= 0, value < self._outermost.sizes.count(label.kind)]
            values.setdefault(index.name, value)
        with self._b.if_(*conditions):
            yield self.point(values)

    def _by_diagonals(self, nest: LoopNest, width: Value | None) -> Iterator[LoopPoint]:
        """Loop over the offsets of the other positions from the start, and then over the start."""
        b, zone, (*others, (start, kind)) = self._b, nest.step.zone, nest.positions
        offsets: dict[str, Operand] = {start: 0}
        if width is not None:
            left, right = nest.step.conclusion.span
            offsets.setdefault(right.name, width + (left.offset - right.offset))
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
            first, last = self._own_starts(nest, width, maximum(*lower), minimum(*upper))

            def cell(position: Value) -> LoopPoint:
                return self.point({x: position + offset for x, offset in offsets.items()})

            if kind is LoopKind.VECTOR:
                with b.lane_loop(start, first, last) as (position, lanes):
                    yield replace(cell(position), vectors=(lanes,), shifts=nest.shifts)
                return
            if (copies := nest.cells_unrolled) > 1:
                with b.loop(start, first, last - (copies - 1), copies) as position:
                    yield replace(cell(position), copies=copies, moving=zone.variables)
                first = first + (maximum(b.value(last - first) + 1, 0) & -copies)
            with b.loop(start, first, last) as position:
                yield cell(position)

    def own_share(self, count: Any) -> tuple[Any, Any]:
        """The first and the last of 0..count - 1 that fall to this task."""
        if self.share is None:
            return 0, count - 1
        member, size = self.share
        return member * count // size, (member + 1) * count // size - 1

    def _own_starts(self, nest: LoopNest, width: Value | None, first: Any, last: Any) -> tuple[Any, Any]:
        """The shares depend only on the width, so all the nests of a time step agree on them."""
        if self.share is None:
            return first, last
        (member, size), lanes = self.share, self._b.lanes
        vectors = self.own_share((self._n - (0 if width is None else width) + lanes - 1) // lanes)
        low, high = (each * lanes + 1 - nest.step.conclusion.span[0].offset for each in vectors)
        return where(member == 0, first, maximum(low, first)), where(
            member == size - 1, last, minimum(high + lanes - 1, last)
        )

    def _by_rows(self, nest: LoopNest, width: Value | None) -> Iterator[LoopPoint]:
        """Loop over each position in turn. If a `width` is given, the span starts at 0."""
        step, point, conditions = nest.step, self.point({}), []
        if width is not None and (end := step.conclusion.span[1]).is_variable:
            conditions = self.within_limits(step, end.name, width - end.offset, self._ends)
            point = point.bind(end.name, width - end.offset)
        with self._b.if_(*conditions), self._serially(step, nest.positions, point) as cell:
            yield cell

    def _by_lines(self, nest: LoopNest, time: Value | None) -> Iterator[LoopPoint]:
        """The positions in `nest.shifts` lie on a line, and loops over any others surround it."""
        b, step, conclusion = self._b, nest.step, nest.step.conclusion
        outer = [loop for loop in nest.positions if loop.variable not in nest.shifts]
        with self._serially(step, outer, self.point({})) as point:
            at_zero = {**point.values, **dict.fromkeys(nest.shifts, 0)}
            base = replace(point, values=at_zero, shifts=nest.shifts)
            conditions = []
            if nest.order and time is not None:
                entry = conclusion.at(at_zero | dict.fromkeys(step.labels, 0))
                rest = time - sum(time_by_sequence(nest.order, conclusion.symbol, entry, self.lengths))
                if nest.timed:
                    base = base.bind(nest.timed, rest * nest.weight_in_time(nest.timed))
                else:
                    conditions = [rest == 0]
            with b.if_(*conditions):
                ranges = [range_in(b, each.zone, list(nest.shifts), base) for each in nest.fused or [step]]
                if nest.has_vector_of_cells:
                    yield from vectors_along(b, base, ranges)
                elif any(nest.shifts.values()):
                    with b.loop("v", *ranges[0]) as v:
                        yield replace(moved(base, v), shifts={})
                else:
                    with b.if_(ranges[0].first == 0):
                        yield base

    @contextmanager
    def _serially(self, step: Step, loops: Sequence[Loop], point: LoopPoint) -> Iterator[LoopPoint]:
        with ExitStack() as blocks:
            for x, _ in loops:
                lower, upper = step.zone.limits(x, list(point.values))
                point = blocks.enter_context(self._position_loop(x, lower, upper, point))
            self._b.poll_interrupt()
            yield point

    @contextmanager
    def _position_loop(
        self, x: str, lower: list[Index], upper: list[Index], point: LoopPoint
    ) -> Iterator[LoopPoint]:
        """A limit that does not shift from lane to lane as x does, such as 0 or n, masks some lanes."""
        b, own = self._b, point.shift(Index(x))
        first, last = (point.vectors[0].first, point.vectors[0].last) if point.vectors else (0, 0)
        # Each limit, and what it gains on x from lane to lane.
        below, above = ([(point.at(i), point.shift(i) - own) for i in side] for side in (lower, upper))
        lowest = maximum(*(at - last if gain < 0 else at + first if gain else at for at, gain in below))
        highest = minimum(*(at - first if gain < 0 else at + last if gain else at for at, gain in above))
        with b.loop(x, lowest, highest) as value:
            firsts = [at - value for at, gain in below if gain < 0]
            firsts += [value - at for at, gain in above if gain > 0]
            lasts = [at - value for at, gain in above if gain < 0]
            lasts += [value - at for at, gain in below if gain > 0]
            conditions = []
            if firsts or lasts:
                active = Lanes(b, maximum(first, *firsts), minimum(last, *lasts))
                point = replace(point, vectors=(active,))
                if any(gain > 0 for _, gain in below + above):  # Limits that cross may leave no lane.
                    conditions = [b.value(active.first) <= active.last]
            with b.if_(*conditions):
                yield point.bind(x, value)

    def _vector_of_labels(self, x: str, label: Label, point: LoopPoint, unroll: int) -> Iterator[LoopPoint]:
        b, size = self._b, point.sizes.count(label.kind)

        def block(first: Operand, count: int) -> LoopPoint:
            lanes = (Lanes(b, 0, min(count - at, b.lanes) - 1, at) for at in range(0, count, b.lanes))
            return replace(point.bind(x, first), vectors=tuple(lanes), shifts={x: 1})

        if isinstance(size, Value):
            stride = b.lanes * unroll
            with b.loop(x, 0, size - stride, stride, iterations=label.size // stride) as first:
                yield block(first, stride)
            with b.loop(x, size - size % stride, size - 1, b.lanes, iterations=1) as first:
                yield replace(block(first, 1), vectors=(Lanes(b, 0, minimum(size - first, b.lanes) - 1),))
            return
        vectors = math.ceil(size / b.lanes)
        stride = b.lanes * math.ceil(vectors / math.ceil(vectors / unroll))  # Blocks of about equal size.
        if whole := size - size % stride:
            with b.loop(x, 0, whole - 1, stride) as first:
                yield block(first, stride)
        if whole < size:
            yield block(whole, size - whole)

    def within_limits(self, step: Step, x: str, value: Value, known: Mapping[str, Operand]) -> list[Value]:
        lower, upper = step.zone.limits(x, [name for name in known if name not in step.labels])
        return [
            *(value >= limit.at(known) for limit in lower),
            *(value <= limit.at(known) for limit in upper),
        ]

    def length_conditions(self, zone: Zone) -> list[Value]:
        return [each.lower.at(self._ends) <= each.upper.at(self._ends) for each in zone.length_limits()]
