"""Sets of positions described by bounds on differences, such as `i - k <= 0` and `k - j <= -1`.

Every constraint in the language has this form, so one closed matrix of bounds gives loop ranges,
table shapes and the order of evaluation.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product

from semiparse.deduction.indices import LENGTH, ORIGIN, Index, Inequality

ENDS = (ORIGIN, LENGTH)


@dataclass(frozen=True)
class Zone:
    variables: tuple[str, ...]
    bounds: dict[tuple[str, str], float]  # [x, y] is the most that x - y can be

    @staticmethod
    def of(variables: Iterable[str], constraints: Iterable[Inequality]) -> Zone | None:
        """The values in 0..n that meet the constraints, or None if there are none."""
        variables = tuple(variables)
        names = (*ENDS, *variables)
        bounds = {(x, y): 0 if x in (y, ORIGIN) or y == LENGTH else math.inf for x in names for y in names}
        bounds[ORIGIN, LENGTH] = -1
        for each in constraints:
            pair = each.lower.name, each.upper.name
            bounds[pair] = min(bounds[pair], each.upper.offset - each.lower.offset - each.strict)
        for via, x, y in product(names, repeat=3):  # Floyd-Warshall
            bounds[x, y] = min(bounds[x, y], bounds[x, via] + bounds[via, y])
        return None if any(bounds[x, x] < 0 for x in names) else Zone(variables, bounds)

    def gap(self, x: Index, y: Index) -> float:
        """The most that x - y can be."""
        return self.bounds[x.name, y.name] + x.offset - y.offset

    def project(self, indices: Sequence[Index]) -> Zone:
        """The entries that these indices reach, with one variable for each axis."""
        axes = {f"axis{number}": index for number, index in enumerate(indices)}
        named = {end: Index(end) for end in ENDS} | axes
        return Zone(tuple(axes), {(x, y): self.gap(named[x], named[y]) for x in named for y in named})

    def constraints_on(self, indices: Sequence[Index]) -> Iterator[Inequality]:
        """What keeps these indices, one for each variable, inside the zone."""
        named = {end: Index(end) for end in ENDS} | dict(zip(self.variables, indices, strict=True))
        for (x, y), bound in self.bounds.items():
            if x != y and bound < math.inf:
                yield Inequality(named[x], named[y] + int(bound))

    def hull(self, other: Zone) -> Zone:
        """The smallest zone that holds both."""
        return Zone(
            self.variables, {pair: max(bound, other.bounds[pair]) for pair, bound in self.bounds.items()}
        )

    def widened(self, limit: int) -> Zone:
        """Without the bounds above `limit`, so that a zone cannot grow for ever."""
        return Zone(self.variables, {pair: b if b <= limit else math.inf for pair, b in self.bounds.items()})

    def limits(self, variable: str, known: Sequence[str]) -> tuple[list[Index], list[Index]]:
        """The lower and the upper limits of a variable, given values in the zone for `known`.

        A limit that follows from another is left out, and of two equal limits the later stays.
        """
        bounds = self.bounds
        lower = [x for x in known if bounds[x, variable] < math.inf]
        upper = [x for x in known if bounds[variable, x] < math.inf]
        for x in known:
            if x in lower and any(
                y != x and bounds[x, y] + bounds[y, variable] <= bounds[x, variable] for y in lower
            ):
                lower.remove(x)
            if x in upper and any(
                y != x and bounds[variable, y] + bounds[y, x] <= bounds[variable, x] for y in upper
            ):
                upper.remove(x)
        return (
            [Index(x, -int(bounds[x, variable])) for x in lower],
            [Index(x, int(bounds[variable, x])) for x in upper],
        )

    def points(self, given: dict[str, int]) -> Iterator[dict[str, int]]:
        """Every way to complete `given`, which holds n, to a point of the zone."""
        values = given | {ORIGIN: 0}
        if any(values[x] - values[y] > self.bounds[x, y] for x in values for y in values):
            return
        variable = next((name for name in self.variables if name not in values), None)
        if variable is None:
            yield given
            return
        lowest = max(value - self.bounds[name, variable] for name, value in values.items())
        highest = min(value + self.bounds[variable, name] for name, value in values.items())
        for value in range(int(lowest), int(highest) + 1):
            yield from self.points(given | {variable: value})
