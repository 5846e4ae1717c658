"""Source for the inside and the outside pass over one sentence's chart.

A variable in the generated code holds its value in lane 0. Lane m is the same rule m words to the
right, and only the lanes first..last are at work.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce

from semiparse.backends.compiled.layout import LANES, Layout, code
from semiparse.backends.compiled.source import Source, extreme, length_conditions
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.schedule import Step
from semiparse.deduction.zones import ENDS


@dataclass(frozen=True)
class Algebra:
    """A semiring, as the names of its operations in `lanes`. A sum is started, included in and finished."""

    zero: float
    one: float
    times: str
    include: str
    start: str = "zero"
    finish: str = "{}"

    def product(self, factors: list[str]) -> str:
        return reduce(lambda a, b: f"{self.times}({a}, {b})", factors or ["one"])


MAX = Algebra(-math.inf, 0.0, times="add", include="maximum")
LOG = Algebra(
    -math.inf, 0.0, times="add", include="log_include", start="log_start(one)", finish="log_finish({})"
)
REAL = Algebra(0.0, 1.0, times="multiply", include="add")

ActiveLanes = tuple[str, str]  # first, last


def inside(layout: Layout, algebra: Algebra) -> str:
    """`inside(sentence)` fills a chart that holds the semiring's zero."""
    sweep = Sweep(layout, algebra, Source(layout, "inside"))
    sweep.over_chart(sweep.derive, backward=False)
    return str(sweep.source)


def outside(layout: Layout) -> str:
    """`outside(sentence, flow, gradients)` passes the goal's probability in `flow` down to the parts."""
    sweep = Sweep(layout, LOG, Source(layout, "outside", "flow", "gradients"))
    sweep.over_chart(sweep.distribute, backward=True)
    return str(sweep.source)


class Sweep:
    def __init__(self, layout: Layout, algebra: Algebra, source: Source) -> None:
        self.layout, self.algebra, self.source = layout, algebra, source
        source.add(f"zero, one = splat(chart, {algebra.zero}), splat(chart, {algebra.one})")

    def over_chart(self, visit: Callable[[Step, ActiveLanes], None], backward: bool) -> None:
        widths = "range(n, -1, -1)" if backward else "range(n + 1)"
        phases = [
            (self.layout.staging, False),
            (self.layout.steps, True),
            (list(self.layout.program.goal_steps), False),
        ]
        order = slice(None, None, -1 if backward else 1)
        for steps, by_width in phases[order]:
            with self.source.scope():
                if by_width and steps:
                    self.source.open(f"for width in {widths}")
                for step in steps[order]:
                    with self.source.scope():
                        self.source.add(f"# {step.name}")
                        visit(step, self._open_cells(step, by_width))

    def derive(self, step: Step, lanes: ActiveLanes) -> None:
        source, algebra, cell = self.source, self.algebra, self.layout.address_code(step.conclusion)
        factors = [self._read(atom, lanes) for atom in step.outer]
        if step.inner:
            source.add(f"total = {algebra.start}")
            with source.scope():
                inner_lanes = self._open_terms(step, lanes)
                term = algebra.product([self._read(atom, inner_lanes) for atom in step.inner])
                if inner_lanes != lanes:
                    term = f"where({term}, between({', '.join(inner_lanes)}), zero)"
                source.add(f"total = {algebra.include}(total, {term})")
            factors = [algebra.finish.format("total"), *([algebra.product(factors)] if factors else [])]
        value = algebra.product(factors)
        if step.accumulates:
            so_far = f"{algebra.include}({algebra.start}, load(chart, {cell}))"
            value = algebra.finish.format(f"{algebra.include}({so_far}, {value})")
        source.add(f"store(chart, {cell}, {value}, between({', '.join(lanes)}))")

    def distribute(self, step: Step, lanes: ActiveLanes) -> None:
        source, cell = self.source, self.layout.address_code(step.conclusion)
        source.add(
            f"weight = where(load(flow, {cell}), between({', '.join(lanes)}), one)"
        )  # The log one is 0.
        if not step.inner and not step.accumulates and not self._is_overwritten(step):
            source.add("passed = weight")
        else:
            source.add(
                f"total = load(chart, {cell})",
                f"outer = {LOG.product([self._read(atom, lanes) for atom in step.outer])}",
                "passed = one",
            )
            with source.scope():
                inner_lanes = self._open_terms(step, lanes)
                weight = (
                    "weight"
                    if inner_lanes == lanes
                    else f"where(weight, between({', '.join(inner_lanes)}), one)"
                )
                term = LOG.product([*(self._read(atom, inner_lanes) for atom in step.inner), "outer"])
                source.add(f"portion = share({weight}, {term}, total)", "passed = add(passed, portion)")
                source.add(*(self._credit(atom, "portion", inner_lanes) for atom in step.inner))
        source.add(*(self._credit(atom, "passed", lanes) for atom in step.outer))

    def _is_overwritten(self, step: Step) -> bool:
        item = step.conclusion.symbol
        return any(
            other.accumulates and other.conclusion.symbol is item for other in self.layout.program.all_steps
        )

    def _open_cells(self, step: Step, by_width: bool) -> ActiveLanes:
        """Loop over the shapes of the conclusion, then over blocks of its start."""
        source, zone, (start, end) = self.source, step.zone, step.conclusion.span
        source.guard([*length_conditions(zone), *(_width_conditions(step) if by_width else [])])
        distance = {start.name: "0"}  # From the start's variable.
        if by_width and end.name != start.name:
            distance[end.name] = f"(width + {start.offset - end.offset})"
        for x in step.conclusion.variables:
            if x not in distance:
                lower, upper = (
                    [f"{distance[limit.name]} + {limit.offset}" for limit in side]
                    for side in zone.limits(x, list(distance))
                )
                source.open(
                    f"for to_{x} in range({extreme('max', lower or ['-n'])}, {extreme('min', upper or ['n'])} + 1)"
                )
                distance[x] = f"to_{x}"
        sides = [
            [f"{code(limit)} - {distance[x]}" for x in distance for limit in zone.limits(x, ENDS)[side]]
            for side in (0, 1)
        ]
        source.add(f"stop = {extreme('min', sides[1])}")
        source.open(f"for start in range({extreme('max', sides[0])}, stop + 1, {LANES})")
        source.add(
            *(f"{x}_ = start + {distance[x]}" for x in distance), f"last = min({LANES - 1}, stop - start)"
        )
        return "0", "last"

    def _open_terms(self, step: Step, lanes: ActiveLanes) -> ActiveLanes:
        """Loop over the summed variables. A limit at 0 or n does not slide, so it narrows the lanes."""
        for x in step.summed:
            (first, last), (lower, upper) = lanes, step.limits(x)
            lowest = [code(limit) if limit.is_variable else f"{code(limit)} - {last}" for limit in lower]
            highest = [code(limit) if limit.is_variable else f"{code(limit)} - {first}" for limit in upper]
            self.source.open(
                f"for {code(Index(x))} in range({extreme('max', lowest)}, {extreme('min', highest)} + 1)"
            )
            fixed = [
                [f"{code(limit)} - {x}_" for limit in side if not limit.is_variable]
                for side in (lower, upper)
            ]
            lanes = extreme("max", [first, *fixed[0]]), extreme("min", [last, *fixed[1]])
        return lanes

    def _read(self, atom: Atom, lanes: ActiveLanes) -> str:
        if not isinstance(atom.symbol, Part):
            return f"load(chart, {self.layout.address_code(atom)})"
        number = self.layout.part_number(atom)
        score = f"gather(scores[{number}], {self._strided(atom, lanes)})"
        if self.algebra is MAX:
            return f"charge({score}, charged, costs[{number}], marks, {self.layout.mark_code(atom)})"
        return score

    def _credit(self, atom: Atom, amount: str, lanes: ActiveLanes) -> str:
        if isinstance(atom.symbol, Part):
            return (
                f"scatter(gradients[{self.layout.part_number(atom)}], {self._strided(atom, lanes)}, {amount})"
            )
        return f"increase(flow, {self.layout.address_code(atom)}, {amount})"

    def _strided(self, atom: Atom, lanes: ActiveLanes) -> str:
        return ", ".join([self.layout.score_code(atom), self.layout.stride_code(atom), *lanes])


def _width_conditions(step: Step) -> Iterator[str]:
    least, greatest = step.widths
    if least > 0:
        yield f"width >= {least}"
    if greatest < math.inf:
        yield f"width <= {int(greatest)}"
