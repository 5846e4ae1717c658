"""Writing indented Python, and the pieces that all generated functions share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from semiparse.backends.compiled.layout import Layout
from semiparse.deduction.indices import LENGTH, ORIGIN
from semiparse.deduction.zones import Zone


class Source:
    """One function of a `sentence`, and of further parameters."""

    def __init__(self, layout: Layout, name: str, *parameters: str) -> None:
        self._lines = [f"def {name}({', '.join(['sentence', *parameters])}):"]
        self._depth = 1
        self.add(
            "n, size, scores, chart, charged, costs, marks, marks_per_part = sentence", *layout.bases_code()
        )

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    def open(self, header: str) -> None:
        """Start a block, which lasts until the enclosing `scope` ends."""
        self.add(f"{header}:")
        self._depth += 1

    def guard(self, conditions: Iterable[str]) -> None:
        if condition := " and ".join(conditions):
            self.open(f"if {condition}")

    @contextmanager
    def scope(self) -> Iterator[None]:
        depth = self._depth
        yield
        self._depth = depth

    def __str__(self) -> str:
        return "\n".join(self._lines) + "\n"


def extreme(function: str, values: Iterable[str]) -> str:
    first, *rest = dict.fromkeys(values)
    return f"{function}({first}, {extreme(function, rest)})" if rest else first


def length_conditions(zone: Zone) -> Iterator[str]:
    if zone.bounds[ORIGIN, LENGTH] < -1:
        yield f"n >= {-int(zone.bounds[ORIGIN, LENGTH])}"
    if zone.bounds[LENGTH, ORIGIN] < math.inf:
        yield f"n <= {int(zone.bounds[LENGTH, ORIGIN])}"
