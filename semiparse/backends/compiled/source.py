"""Writing indented Python, and the pieces that all generated functions share."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from semiparse.backends.compiled.layout import FLOW, GOLD, VALUE, Layout
from semiparse.deduction.indices import LENGTH, ORIGIN, Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.zones import Zone


class Source:
    """One generated function. Its names carry a suffix or a prefix, so that a user's cannot clash."""

    def __init__(self, layout: Layout, name: str, *parameters: str) -> None:
        self.layout, self.name, self.parameters = layout, name, ("record", "chart", *parameters)
        self._tables = {"n": self.field(0, 0)}
        self._lines = ["    keep_loops_rolled()"]
        self._depth = 1

    def add(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    def open(self, header: str) -> None:
        """Start a block, which lasts until the enclosing `scope` ends."""
        self.add(f"{header}:")
        self._depth += 1

    def guard(self, conditions: Iterable[str]) -> None:
        if condition := " & ".join(f"({each})" for each in conditions):
            self.open(f"if {condition}")

    def loop(self, variable: str, lower: Iterable[str], upper: Iterable[str], *, stride: int = 1) -> None:
        limits = f"{extreme('larger', lower)}, {extreme('smaller', upper)} + 1"
        self.open(f"for {variable} in range({limits}{f', {stride}' if stride > 1 else ''})")

    @contextmanager
    def scope(self) -> Iterator[None]:
        depth = self._depth
        yield
        self._depth = depth

    def value(self, atom: Atom) -> str:
        """The arguments `table, indices` that locate an atom's value."""
        return self._entry(atom, VALUE, "value", "advance(chart, {})")

    def flow(self, atom: Atom) -> str:
        """The same for its probability."""
        return self._entry(atom, FLOW, "flow", "advance(flow, {})")

    def upcoming(self, atom: Atom) -> str:
        """The same for a score of the sentence that is likely to come next."""
        return self._entry(atom, VALUE, "upcoming", "", record="upcoming")

    def cost(self, atom: Atom) -> str:
        """The arguments `cost, bits, table, indices` that say what an entry of a part is charged."""
        return f"costs[{self.layout.parts.index(atom.symbol)}], bits, {self._entry(atom, GOLD, 'gold', '{}')}"

    def field(self, row: int, column: int, record: str = "record") -> str:
        return f"{record}[{row * self.layout.columns + column}]"

    def _entry(self, atom: Atom, role: int, prefix: str, start: str, record: str = "record") -> str:
        symbol, name = atom.symbol, f"{prefix}_of_{atom.symbol.name}"
        if isinstance(symbol, Part) and role != GOLD:
            start = "reinterpret(chart, {})"  # The base is an address.
        base, *strides = (
            self.field(self.layout.row(symbol, role), column, record) for column in range(symbol.rank + 1)
        )
        self._tables[name] = ", ".join([start.format(base), *strides])
        return f"{name}, {indices(atom)}"

    def __str__(self) -> str:
        prologue = [f"    {name} = {table}" for name, table in self._tables.items()]
        return "\n".join([f"def {self.name}({', '.join(self.parameters)}):", *prologue, *self._lines, ""])


def code(index: Index) -> str:
    if index.name == ORIGIN:
        return str(index.offset)
    return plus(f"{index.name}_" if index.is_variable else index.name, index.offset)


def indices(atom: Atom) -> str:
    return f"({', '.join(map(code, atom.indices))},)"


def plus(term: str, offset: int) -> str:
    if term == "0":
        return str(offset)
    return f"({term} {'+' if offset > 0 else '-'} {abs(offset)})" if offset else term


def minus(term: str, other: str) -> str:
    return term if other == "0" else f"{term} - {other}"


def extreme(function: str, values: Iterable[str]) -> str:
    first, *rest = dict.fromkeys(values)
    return f"{function}({first}, {extreme(function, rest)})" if rest else first


def length_conditions(zone: Zone) -> Iterator[str]:
    if zone.bounds[ORIGIN, LENGTH] < -1:
        yield f"n >= {-int(zone.bounds[ORIGIN, LENGTH])}"
    if zone.bounds[LENGTH, ORIGIN] < math.inf:
        yield f"n <= {int(zone.bounds[LENGTH, ORIGIN])}"
