"""Source for the inside and the outside pass over one sentence's chart.

A variable in the generated code holds its value in lane 0. Lane m is the same rule m words to the
right, and only the lanes first..last are at work; `last` may lie past the end of the vector.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import reduce

from semiparse.backends.compiled.layout import FLOW, LANES, MARGIN, Layout
from semiparse.backends.compiled.source import Source, code, extreme, length_conditions, minus, plus
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.schedule import Step
from semiparse.deduction.zones import ENDS, Zone


@dataclass(frozen=True)
class Algebra:
    """A semiring, as the names of its operations in `lanes`. A sum is started, added to and finished."""

    zero: float
    one: float
    times: str
    include: str
    start: str = "zero"
    finish: str = "{}"
    charged: bool = False  # Parts that are not gold have a cost.

    def product(self, factors: list[str]) -> str:
        return reduce(lambda a, b: f"{self.times}({a}, {b})", factors or ["one"])


MAX = Algebra(-math.inf, 0.0, times="add", include="maximum")
CHARGED_MAX = replace(MAX, charged=True)
LOG = replace(MAX, include="log_include", start="log_start(one)", finish="log_finish({})")
REAL = Algebra(0.0, 1.0, times="multiply", include="add")

PREFETCHED_ENTRIES = 2**21  # A larger part would leave the cache again before it was read.

Active = tuple[str, str]  # The first and the last lane at work.


def inside(layout: Layout, algebra: Algebra) -> Source:
    """A function that fills the chart."""
    source = Source(layout, "inside", "upcoming", "costs", "bits")
    sweep = Sweep(source, algebra)
    source.add(f"fill(chart, {source.field(0, 1)}, zero)")
    sweep.over_chart(sweep.derive, backward=False)
    return source


def outside(layout: Layout) -> Source:
    """A function that passes the goal's probability down a filled log chart, to the items and the parts."""
    source = Source(layout, "outside", "flow", "size")
    source.add(f"clear(flow, {source.field(0, 1)})", f"flow[{MARGIN}] = chart[{MARGIN}] != -inf")
    for row in (layout.row(part, FLOW) for part in layout.parts):
        source.add(f"clear(reinterpret(chart, {source.field(row, 0)}), size * {source.field(row, 1)})")
    sweep = Sweep(source, LOG)
    sweep.over_chart(sweep.distribute, backward=True)
    return source


class Sweep:
    def __init__(self, source: Source, algebra: Algebra) -> None:
        self.source, self.algebra, self.layout = source, algebra, source.layout
        source.add(f"zero, one = splat(chart, {algebra.zero}), splat(chart, {algebra.one})")

    def over_chart(self, visit: Callable[[Step, Active], None], backward: bool) -> None:
        layout, order = self.layout, slice(None, None, -1 if backward else 1)
        phases = [(layout.staging, False), (layout.steps, True), (list(layout.program.goal_steps), False)]
        for steps, by_width in phases[order]:
            with self.source.scope():
                if by_width and steps:
                    self.source.open(f"for width in {'range(n, -1, -1)' if backward else 'range(n + 1)'}")
                sums = [step for step in steps if step.inner and by_width and not backward]
                for step in steps[order]:
                    if step in sums:
                        _prefetch_upcoming(self.source, sums.index(step), len(sums))
                    with self.source.scope():
                        self.source.add(f"# {step.name}")
                        visit(step, self._open_cells(step, by_width))
        self.source.add("return 0")

    def derive(self, step: Step, lanes: Active) -> None:
        source, algebra, cell = self.source, self.algebra, self.source.value(step.conclusion)
        factors = [self._read(atom, lanes) for atom in step.outer]
        if step.inner:
            source.add(f"running = {algebra.start}")
            with source.scope():
                inner_lanes = self._open_terms(step, lanes)
                term = algebra.product([self._read(atom, inner_lanes) for atom in step.inner])
                if inner_lanes != lanes:
                    term = f"only({term}, {', '.join(inner_lanes)}, zero)"
                source.add(f"running = {algebra.include}(running, {term})")
            factors = [algebra.finish.format("running"), *([algebra.product(factors)] if factors else [])]
        value = algebra.product(factors)
        if step.accumulates:
            so_far = f"{algebra.include}({algebra.start}, load({cell}))"
            value = algebra.finish.format(f"{algebra.include}({so_far}, {value})")
        source.add(f"store({cell}, {', '.join(lanes)}, {value})")

    def distribute(self, step: Step, lanes: Active) -> None:
        source, nothing = self.source, "one"  # The log semiring's one is the number 0.
        source.add(f"weight = only(load({source.flow(step.conclusion)}), {', '.join(lanes)}, {nothing})")
        shared = {other.conclusion.symbol for other in self.layout.program.all_steps if other.accumulates}
        if not step.inner and step.conclusion.symbol not in shared:  # The only term takes it all.
            source.add("passed = weight")
        else:
            source.add(
                f"total = load({source.value(step.conclusion)})",
                f"outer = {LOG.product([self._read(atom, lanes) for atom in step.outer])}",
                f"passed = {nothing}",
            )
            with source.scope():
                inner_lanes = self._open_terms(step, lanes)
                weight = (
                    "weight" if inner_lanes == lanes else f"only(weight, {', '.join(inner_lanes)}, {nothing})"
                )
                term = LOG.product([*(self._read(atom, inner_lanes) for atom in step.inner), "outer"])
                source.add(f"portion = share({weight}, {term}, total)", "passed = add(passed, portion)")
                source.add(*(self._credit(atom, "portion", inner_lanes) for atom in step.inner))
        source.add(*(self._credit(atom, "passed", lanes) for atom in step.outer))

    def _open_cells(self, step: Step, by_width: bool) -> Active:
        """Loop over the shapes of the conclusion, then over blocks of its start."""
        source, zone, (start, end) = self.source, step.zone, step.conclusion.span
        source.guard([*length_conditions(zone), *(_width_conditions(step) if by_width else [])])
        distance = {start.name: "0"}  # From the start's variable.
        if by_width and end.name != start.name:
            distance[end.name] = plus("width", start.offset - end.offset)
        for x in step.conclusion.variables:
            if x not in distance:
                lower, upper = (
                    [plus(distance[i.name], i.offset) for i in side]
                    for side in zone.limits(x, list(distance))
                )
                source.loop(f"to_{x}", lower or ["-n"], upper or ["n"])
                distance[x] = f"to_{x}"
        lower, upper = (
            [minus(code(i), distance[x]) for x, i in side] for side in zone.outer_limits(list(distance))
        )
        source.add(f"stop = {extreme('smaller', upper)}")
        source.loop(f"{start.name}_", lower, ["stop"], stride=LANES)
        source.add(*(f"{x}_ = {start.name}_ + {distance[x]}" for x in distance if x != start.name))
        source.add(f"last = stop - {start.name}_")
        return "0", "last"

    def _open_terms(self, step: Step, lanes: Active) -> Active:
        """Loop over the summed variables. A limit at 0 or n does not slide, so it narrows the lanes."""
        for x in step.summed:
            (first, last), (lower, upper), variable = lanes, step.limits(x), code(Index(x))
            last_lane = f"smaller({last}, {LANES - 1})"
            lowest = [code(i) if i.is_variable else minus(code(i), last_lane) for i in lower]
            highest = [code(i) if i.is_variable else minus(code(i), first) for i in upper]
            self.source.loop(variable, lowest, highest)
            below, above = (
                [minus(code(i), variable) for i in side if not i.is_variable] for side in (lower, upper)
            )
            lanes = extreme("larger", [first, *below]), extreme("smaller", [last, *above])
        return lanes

    def _read(self, atom: Atom, lanes: Active) -> str:
        if not isinstance(atom.symbol, Part):
            return f"load({self.source.value(atom)})"
        scores = f"gather({self.source.value(atom)}, {', '.join(lanes)})"
        return f"charge({scores}, {self.source.cost(atom)})" if self.algebra.charged else scores

    def _credit(self, atom: Atom, amount: str, lanes: Active) -> str:
        if isinstance(atom.symbol, Part):
            return f"scatter({self.source.flow(atom)}, {', '.join(lanes)}, {amount})"
        return f"increase({self.source.flow(atom)}, {amount})"


def _prefetch_upcoming(source: Source, turn: int, turns: int) -> None:
    """Ask for one slice of the next sentence's n³ scores, which then arrive while this one is parsed.

    A sweep hops about such a tensor, and would otherwise wait for each cache line in turn. The steps
    share out the slice's rows, since a processor stalls once it has a dozen requests open.
    """
    for step in source.layout.steps:
        for atom in step.premises:
            if isinstance(atom.symbol, Part) and atom.symbol.rank > 2:
                zone = step.zone.project(atom.indices)
                first, second, *middle, last = axes = tuple(map(Index, zone.variables))

                def limits(axis: Index, zone: Zone = zone) -> Iterator[Iterable[str]]:
                    earlier = zone.variables[: zone.variables.index(axis.name)]
                    return (map(code, side) for side in zone.limits(axis.name, (*ENDS, *earlier)))

                with source.scope():
                    source.open(f"if n <= {round(PREFETCHED_ENTRIES ** (1 / len(axes)))}")
                    source.add(f"{code(first)} = width")
                    lower, upper = limits(second)
                    source.loop(code(second), (plus(each, turn) for each in lower), upper, stride=turns)
                    for axis in middle:
                        source.loop(code(axis), *limits(axis))
                    lower, upper = limits(last)
                    source.add(f"{code(last)} = {extreme('larger', lower)}")
                    source.add(
                        f"prefetch({source.upcoming(Atom(atom.symbol, axes))}, {extreme('smaller', upper)})"
                    )


def _width_conditions(step: Step) -> Iterator[str]:
    least, greatest = step.widths
    if least > 0:
        yield f"width >= {least}"
    if greatest < math.inf:
        yield f"width <= {int(greatest)}"
