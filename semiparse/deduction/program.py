"""A `Program` is what the passes transform and the backends run: steps in order, with their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from semiparse.deduction.indices import Distance, Index, Inequality
from semiparse.deduction.kinds import POSITION, WORD, Label, count_labels, format_kind
from semiparse.deduction.language import GOAL, Atom, Item, Part, Product, Rule, Symbol
from semiparse.deduction.zones import ENDS, Zone

Regions = dict[Symbol, Zone]  # For each item, a zone over its positions.


@dataclass(frozen=True, eq=False)
class Step:
    """A rule, with the values that its variables take in derivations of the goal.

    A *cell* is one entry of the conclusion. A *term* is one value of the summed variables for a cell.
    """

    name: str
    conclusion: Atom  # It has no distance.
    premises: tuple[Atom, ...]
    zone: Zone  # The range of the position variables.
    labels: Mapping[str, Label] = field(default_factory=dict)  # The range of each label variable.
    accumulates: bool = False  # An earlier step may have written the same entries.

    @cached_property
    def cell_positions(self) -> tuple[str, ...]:
        return tuple(name for name in self.conclusion.variables if name not in self.labels)

    @cached_property
    def cell_labels(self) -> tuple[str, ...]:
        return tuple(name for name in self.conclusion.variables if name in self.labels)

    @cached_property
    def summed_positions(self) -> tuple[str, ...]:
        return tuple(name for name in self.zone.variables if name not in self.cell_positions)

    @cached_property
    def summed_labels(self) -> tuple[str, ...]:
        return tuple(name for name in self.labels if name not in self.cell_labels)

    @property
    def summed(self) -> tuple[str, ...]:
        return self.summed_positions + self.summed_labels

    @cached_property
    def inner(self) -> tuple[Atom, ...]:
        """The premises that depend on a summed variable."""
        return tuple(atom for atom in self.premises if set(atom.variables) & set(self.summed))

    @cached_property
    def outer(self) -> tuple[Atom, ...]:
        """The premises that factor out of the sum."""
        return tuple(atom for atom in self.premises if atom not in self.inner)

    @property
    def widths(self) -> tuple[int, float]:
        """The least and the greatest width of the conclusion."""
        start, end = self.conclusion.span
        return -int(self.zone.max_difference(start, end)), self.zone.max_difference(end, start)

    @cached_property
    def growth(self) -> tuple[int, int]:
        """(c, d), where the step has about c × nᵈ terms."""
        bounded = (int(count) for count in self.zone.extents().values() if count < math.inf)
        return math.prod([*bounded, *(label.size for label in self.labels.values())]), self.zone.degree

    @property
    def writes_every_label(self) -> bool:
        """Whether it writes every label at each position that it writes."""
        item = self.conclusion.symbol
        return [self.labels[name].kind for name in self.cell_labels] == [
            item.kinds[a] for a in item.label_axes
        ]

    def max_width_difference(self, premise: Atom) -> float:
        """An upper bound on the width of an item among the premises, minus that of the conclusion."""
        (first, last), (start, end), max_difference = (
            premise.span,
            self.conclusion.span,
            self.zone.max_difference,
        )
        return min(
            max_difference(last, end) + max_difference(start, first),
            max_difference(last, first) + max_difference(start, end),
        )

    def limits(self, variable: str) -> tuple[list[Index], list[Index]]:
        """The range of a summed position, given the conclusion and the summed positions before it."""
        earlier = self.summed[: self.summed.index(variable)]
        return self.zone.limits(variable, (*ENDS, *self.cell_positions, *earlier))

    def within(self, regions: Mapping[Symbol, Zone], atoms: Iterable[Atom]) -> Step | None:
        """The step restricted so that the items among `atoms` lie in their regions. None if it is empty."""
        constraints: list[Inequality] = []
        for atom in atoms:
            if isinstance(atom.symbol, Item):
                if atom.symbol not in regions:
                    return None
                constraints += regions[atom.symbol].constraints_on(atom.positions)
        zone = self.zone.restricted(constraints)
        return None if zone is None else replace(self, zone=zone)

    def access_of(self, atom: Atom) -> Access:
        """The entries that one of its atoms reads or writes."""
        # The offsets of a distance stay in the atom: with them, its ends need not lie in 0..n.
        ends = [Index(end.name) for distance in atom.distances.values() for end in distance.ends]
        zone = self.zone.project([*atom.positions, *ends])
        renamed = {
            name: Index(f"label{k}") for k, name in enumerate(x for x in atom.variables if x in self.labels)
        }
        variables, indices = map(Index, zone.variables), list(atom.substituted(renamed).indices)
        for axis in atom.symbol.position_axes:
            indices[axis] = next(variables)
        for axis, distance in atom.distances.items():
            indices[axis] = Distance(*(next(variables) + end.offset for end in distance.ends))
        labels = tuple((new.name, self.labels[name]) for name, new in renamed.items())
        return Access(Atom(atom.symbol, tuple(indices)), labels, zone)

    def __str__(self) -> str:
        ranges = [
            str(self.zone),
            *(f"{name} in {format_kind(label.kind)}" for name, label in self.labels.items()),
        ]
        rule = Rule(self.conclusion, Product(self.premises))
        return f"{self.name}: {rule}   for {'; '.join(filter(None, ranges))}"


@dataclass(frozen=True)
class Access:
    """A set of entries of one table. Equality ignores the zone."""

    atom: Atom  # With a variable of the zone for each position.
    labels: tuple[tuple[str, Label], ...]
    zone: Zone = field(compare=False)


@dataclass(frozen=True, eq=False)
class Program:
    """The `prologue` runs once, then `steps` for each width in increasing order, then the `epilogue` once."""

    rules: dict[str, Rule]
    parts: dict[str, Part]
    sizes: dict[str, int]  # The number of labels of each kind.
    regions: Regions  # The entries of each item that may take part in a tree.
    usable: tuple[Access, ...]  # The same for the parts.
    steps: tuple[Step, ...]
    epilogue: tuple[Step, ...]
    prologue: tuple[Step, ...] = ()  # They read only parts and each other's items.

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.prologue + self.steps + self.epilogue

    def __str__(self) -> str:
        return "\n".join(map(str, self.all_steps))

    def map_steps(self, change: Callable[[Step], Step | None]) -> Program:
        """Replace each step by `change(step)`, and drop it if that is None."""

        def changed(steps: Iterable[Step]) -> tuple[Step, ...]:
            return tuple(filter(None, map(change, steps)))

        return replace(
            self, prologue=changed(self.prologue), steps=changed(self.steps), epilogue=changed(self.epilogue)
        )

    def shape(self, symbol: Symbol, size: Any) -> tuple[Any, ...]:
        """The shape of one sentence's table, if a position has `size` values."""
        if symbol is GOAL.symbol:
            return 1, 1
        return tuple(
            size if kind == POSITION else size - 1 if kind == WORD else count_labels(kind, self.sizes)
            for kind in symbol.kinds
        )

    @lru_cache(maxsize=4096)  # noqa: B019 (programs are cached for good in any case)
    def part_shape(self, name: str, size: int) -> tuple[int, ...]:
        return self.shape(self.parts[name], size)

    def every_entry(self, item: Symbol) -> Step:
        """A step with no premises that concludes all of an item's region."""
        region, shape = self.regions[item], self.shape(item, 0)
        labels = {f"label{axis}": Label(item.kinds[axis], shape[axis]) for axis in item.label_axes}
        names = dict(zip(item.position_axes + item.label_axes, [*region.variables, *labels], strict=True))
        return Step(
            item.name, Atom(item, tuple(Index(names[axis]) for axis in sorted(names))), (), region, labels
        )

    @cached_property
    def items(self) -> list[Symbol]:
        """The items that the user's rules conclude, sorted by name, without the goal."""
        named = {rule.conclusion.symbol for rule in self.rules.values()} - {GOAL.symbol}
        return sorted(self.regions.keys() & named, key=lambda item: item.name)

    @cached_property
    def accumulated_items(self) -> set[Symbol]:
        """The items of which several steps may write one entry."""
        return {step.conclusion.symbol for step in self.all_steps if step.accumulates}

    @cached_property
    def needs_zero_fill(self) -> bool:
        """Whether a step may read an entry that no step has written."""
        written: dict[Symbol, list[Zone]] = {item: [] for item in self.regions}
        for step in self.all_steps:
            cells, earlier = step.zone.project(step.conclusion.positions), written[step.conclusion.symbol]
            if step.accumulates and not cells.is_covered_by(earlier):
                return True
            if step.writes_every_label:
                earlier.append(cells)
        reads = [
            (atom, step.zone) for step in self.all_steps for atom in step.premises if atom.symbol in written
        ]
        goal = Zone.of([], [])
        assert goal is not None
        return not all(
            zone.project(atom.positions).is_covered_by(written[atom.symbol])
            for atom, zone in [(GOAL, goal), *reads]
        )

    @cached_property
    def growth(self) -> dict[int, int]:
        """For each d, the largest c among its steps with c × nᵈ terms."""
        return {degree: factor for factor, degree in sorted(step.growth for step in self.all_steps)}


def auxiliary_item(name: str, positions: Iterable[Index], labels: Mapping[str, Label], span: int = 2) -> Atom:
    """A new item, indexed by these positions and labels. The first `span` positions are its span."""
    indices = [*positions, *map(Index, labels)]
    axes = [f"axis{number}" for number in range(len(indices) - len(labels))]
    ends = " ".join(axes[:span])
    axes += [f"label{number}:{format_kind(label.kind)}" for number, label in enumerate(labels.values())]
    return Item(name, " ".join(axes), ends)[tuple(indices)] if axes else Item(name, "only:1")[0]
