"""Divide the entries of a gather, and the terms of each, among a task's threads."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

from semiparse.codegen.gpu.schedule import Gather, Source
from semiparse.codegen.loops import LoopEmitter
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import time_shift
from semiparse.deduction.order import time_by_sequence
from semiparse.deduction.program import Order, Step
from semiparse.ir import WARP, Builder, Operand, Value, Variables, maximum, minimum, where
from semiparse.semirings.algebra import Element
from semiparse.utils.arrays import unravel_index


class Share(NamedTuple):
    """One thread's share of an entry. Whole warps take part, so the entry may not exist."""

    point: LoopPoint
    indices: list[Operand | None]  # None on an axis that is open.
    exists: Value
    lane: Operand  # The thread's number among the entry's `lanes` threads.
    lanes: Operand

    @property
    def stores(self) -> Value:
        return self.exists & (self.lane == 0) if isinstance(self.lane, Value) else self.exists


class _Range(NamedTuple):
    first: Any
    count: Any
    anchor: str | None = None  # The variable that it is counted from.


class _Line(NamedTuple):
    """If just two positions make up the time: the timed one, as slope × the other + intercept."""

    timed: str
    slope: int
    intercept: Value


class ThreadLoops:
    """The argument `threads` is their number in a task, which is a power of two and at least a warp."""

    def __init__(self, b: Builder, loops: LoopEmitter) -> None:
        self._b, self._loops, self.count = b, loops, b.integer("threads")

    @contextmanager
    def each(self, name: str, count: Operand, busy: Operand = 0) -> Iterator[Value]:
        """0..count - 1, in turn. It starts with the thread after those that are `busy`."""
        first = (self._b.thread - busy) & (self.count - 1) if isinstance(busy, Value) else self._b.thread
        with self._b.loop(name, first, count - 1, self.count) as number:
            yield number

    def shares(self, phase: Sequence[Gather], time: Value | None) -> Iterator[tuple[Gather, Share]]:
        """Each gather starts with the warps that the earlier ones have left idle."""
        b, busy = self._b, self._b.constant(0)
        available = self.count >> (len(phase) - 1).bit_length()
        for gather in phase:
            b.comment(str(gather))
            box = _Box(b, self._loops, gather, time)
            doublings = range(1, gather.most_threads.bit_length())
            shift: Any = sum((box.size <= available >> x).to(b.index) for x in doublings)
            slots = ((box.size << shift) + (WARP - 1)) & -WARP
            with self.each("slot", slots, busy) as slot:
                point, exists = box.entry(slot >> shift)
                lanes = b.constant(1) << shift if doublings else 1
                indices = point.indices(gather.entries.conclusion)
                given = [None if axis in gather.open_axes else at for axis, at in enumerate(indices)]
                yield gather, Share(point, given, exists, slot & (lanes - 1) if doublings else 0, lanes)
            busy += slots

    @contextmanager
    def terms(self, source: Source, share: Share, descends: bool = False) -> Iterator[LoopPoint]:
        """The loops over the source's terms that fall to this thread. Only one that has all may descend."""
        b, step = self._b, source.step
        with ExitStack() as blocks:
            blocks.enter_context(b.if_(share.exists if source.split else share.stores))
            point = blocks.enter_context(self._loops.at_entry(step, source.atom, share.indices))
            for x, extent in source.extents.items():
                first, last = limits(step, x, point)
                own = (first + share.lane, last, share.lanes) if x == source.split else (first, last, 1)
                loop = b.loop(x, last, first, -1) if descends else b.loop(x, *own)
                point = point.bind(x, first if extent == 1 else blocks.enter_context(loop))
            yield point

    def combine(self, total: Variables, lanes: Operand, plus: Callable[[Element, Element], Element]) -> None:
        """Reduce a value over each group of so many neighbouring threads. All of them get the result."""
        if isinstance(lanes, int) and lanes == 1:
            return
        mask = self._b.variable("mask", 1)
        with self._b.while_(lambda: mask.value < lanes):
            own = total.values
            total.values = plus(own, tuple(each.shuffle_xor(mask.value) for each in own))
            mask.value <<= 1


def limits(step: Step, x: str, point: LoopPoint) -> tuple[Any, Any]:
    """The first and the last value of a variable, given those that the point has."""
    if label := step.labels.get(x):
        return 0, point.sizes.count(label.kind) - 1
    lower, upper = step.zone.limits(x, [name for name in point.values if name not in step.labels])
    return maximum(*map(point.at, lower)), minimum(*map(point.at, upper))


class _Box:
    """A box around a gather's entries in one time step. The time determines one of their positions."""

    def __init__(self, b: Builder, loops: LoopEmitter, gather: Gather, time: Value | None) -> None:
        self._b, self._loops, self._origin = b, loops, loops.point({})
        step = self._step = gather.entries
        conditions, self._weights = loops.length_conditions(step.zone), dict[str, int]()
        self._timed: str | None = None
        if gather.order and time is not None:
            conditions += self._solve_for_time(gather.order, time)
        self._ranges: dict[str, _Range] = {}
        for x in sorted(set(step.zone.variables) - {self._timed}, key=lambda x: (x not in self._weights, x)):
            self._ranges[x] = self._range_of(x)
        for axis, (x, label) in zip(gather.table.label_axes, step.labels.items(), strict=True):
            self._ranges[x] = _Range(
                0, 1 if axis in gather.open_axes else self._origin.sizes.count(label.kind)
            )
        size = b.value(math.prod(each.count for each in self._ranges.values()))
        self.size = where(reduce(and_, conditions), size, 0) if conditions else size

    def entry(self, number: Value) -> tuple[LoopPoint, Value]:
        """An entry of the box, and whether it is one of the gather's."""
        point, conditions = self._origin, [number < self.size]
        values: dict[str, Any] = {}
        offsets = unravel_index(number, [each.count for each in self._ranges.values()])
        for (x, (first, _, anchor)), offset in zip(self._ranges.items(), offsets, strict=True):
            values[x] = offset + first + (values[anchor] if anchor else 0)
        if self._timed:
            others = sum(values[x] * weight for x, weight in self._weights.items() if x != self._timed)
            values[self._timed] = (self._rest - others) * self._weights[self._timed]
        for x in self._step.zone.variables:
            conditions += self._loops.within_limits(self._step, x, values[x], point.values)
            point = point.bind(x, values[x])
        return self._loops.point(values), reduce(and_, conditions)

    def _solve_for_time(self, order: Order, time: Value) -> list[Value]:
        """Σ weight × position = `_rest`. It returns the conditions for the time step to have any entry."""
        atom, zone = self._step.conclusion, self._step.zone
        self._weights = {x: weight for x in zone.variables if (weight := time_shift(order, atom, {x: 1}))}
        self._rest = time - sum(
            time_by_sequence(order, atom.symbol, [0] * atom.symbol.rank, self._loops.lengths)
        )
        if not self._weights:
            return [self._rest == 0]
        self._timed = list(self._weights)[-1]
        if sorted(self._weights.values()) != [-1, 1]:
            return []
        low, high = sorted(self._weights, key=self._weights.__getitem__)
        bounds = (self._rest, zone.bounds[high, low]), (-self._rest, zone.bounds[low, high])
        return [difference <= int(bound) for difference, bound in bounds if bound < math.inf]

    def _range_of(self, x: str) -> _Range:
        zone, origin, line = self._step.zone, self._origin, self._line
        for anchor in self._ranges:
            offsets: dict[str, Operand] = {anchor: 0}
            if line and line.slope > 0 and anchor in self._weights:
                offsets[line.timed] = line.intercept
            lower, upper = ([i.at(offsets) for i in side] for side in zone.limits(x, list(offsets)))
            if lower and upper:
                return self._between(maximum(*lower), minimum(*upper), anchor)
        first, last = limits(self._step, x, origin)
        if line and x in self._weights:
            timed, slope, intercept = line
            low, high = ((each - intercept) * slope for each in limits(self._step, timed, origin)[::slope])
            first, last = maximum(first, low), minimum(last, high)
        return self._between(first, last)

    @property
    def _line(self) -> _Line | None:
        if len(self._weights) != 2 or not self._timed:
            return None
        return _Line(self._timed, -math.prod(self._weights.values()), self._rest * self._weights[self._timed])

    def _between(self, first: Any, last: Any, anchor: str | None = None) -> _Range:
        return _Range(first, maximum(last - first + 1, 0), anchor)
