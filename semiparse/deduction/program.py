"""A `Program` is what the passes transform and the backends run: steps in order, with their ranges."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from semiparse.deduction.indices import LENGTH, ORIGIN, SECOND_LENGTH, Distance, Index, Inequality
from semiparse.deduction.kinds import Label, count_labels, format_kind, is_label, is_word, sequence_of
from semiparse.deduction.language import GOAL, Atom, Input, Item, Part, Rule, Sum, Symbol
from semiparse.deduction.zones import Zone

Regions = dict[Symbol, Zone]  # For each item, a zone over its positions.
Order = tuple[int, ...]  # For each sequence, the weight of an entry's width in its time: 1, 0 or -1.


@dataclass(frozen=True, eq=False)
class Step:
    """A rule, with the values that its variables take in derivations of the goal.

    A *cell* is one entry of the conclusion. A *term* is one value of the summed variables for a cell.
    """

    name: str
    conclusion: Atom  # It has no computed label.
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

    @cached_property
    def sequences(self) -> dict[str, int]:
        """The sequence of each position variable."""
        atoms = (self.conclusion, *self.premises)
        known = {index.name: sequence_of(kind) for atom in atoms for index, kind in atom.positions_with_kinds}
        return {x: known.get(x, 0) for x in self.zone.variables}

    @cached_property
    def growth(self) -> tuple[int, tuple[int, ...]]:
        """(c, (d, e)), where the step has about c × nᵈ × mᵉ terms. With one sequence there is no e."""
        extents = self.zone.extents()
        bounded = (int(count) for count in extents.values() if count < math.inf)
        unbounded = [self.sequences[x] for x, count in extents.items() if count == math.inf]
        degrees = tuple(map(unbounded.count, range(len(self.zone.lengths))))
        return math.prod([*bounded, *(label.size for label in self.labels.values())]), degrees

    def count_terms(self, padded: Sequence[int]) -> int:
        """An estimate. d positions in one sequence are usually ordered, and so take Nᵈ/d! values."""
        factor, degrees = self.growth
        return factor * math.prod(map(pow, padded, degrees)) // math.prod(map(math.factorial, degrees))

    @property
    def writes_every_label(self) -> bool:
        """Whether it writes every label at each position that it writes."""
        item = self.conclusion.symbol
        return [self.labels[name].kind for name in self.cell_labels] == [
            item.kinds[a] for a in item.label_axes
        ]

    def limits(self, variable: str) -> tuple[list[Index], list[Index]]:
        """The range of a summed position, given the conclusion and the summed positions before it."""
        earlier = self.summed[: self.summed.index(variable)]
        return self.zone.limits(variable, (*self.zone.ends, *self.cell_positions, *earlier))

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
        """The entries that one of its atoms reads or writes. A lookup may give any label."""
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
        labels = {new.name: self.labels[name] for name, new in renamed.items()}
        for axis, lookup in atom.lookups.items():
            indices[axis], labels[f"input{axis}"] = Index(f"input{axis}"), Label(lookup.input.kind, 0)
        return Access(Atom(atom.symbol, tuple(indices)), tuple(labels.items()), zone)

    def __str__(self) -> str:
        ranges = [
            str(self.zone),
            *(f"{name} in {format_kind(label.kind)}" for name, label in self.labels.items()),
        ]
        rule = Rule(self.conclusion, Sum((self.premises,)))
        return f"{self.name}: {rule}   for {'; '.join(filter(None, ranges))}"


@dataclass(frozen=True)
class Access:
    """A set of entries of one table. Equality ignores the zone."""

    atom: Atom  # With a variable of the zone for each position.
    labels: tuple[tuple[str, Label], ...]
    zone: Zone = field(compare=False)

    @property
    def positions(self) -> list[tuple[Index, int]]:
        """Each with its sequence."""
        return list(zip(self.atom.positions, self.atom.symbol.sequences, strict=True))


@dataclass(frozen=True, eq=False)
class Program:
    """The `prologue` runs once, then `steps` for each time step, and then the `epilogue` once."""

    rules: dict[str, Rule]
    parts: dict[str, Part]
    inputs: dict[str, Input]
    order: Order
    sizes: dict[str, int]  # The number of labels of each kind.
    regions: Regions  # The entries of each item that may take part in a tree.
    usable: tuple[Access, ...]  # The same for the parts.
    steps: tuple[Step, ...]
    epilogue: tuple[Step, ...]
    prologue: tuple[Step, ...] = ()  # They read only parts and each other's items.

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.prologue + self.steps + self.epilogue

    @property
    def has_two_sequences(self) -> bool:
        return len(self.order) == 2

    @property
    def has_hidden_dead_ends(self) -> bool:
        """Whether `usable` is expected to hold entries that no tree has.

        A zone can neither follow an input, nor say that too few frames remain, as in m - j ≤ n - i.
        """
        return self.has_two_sequences or bool(self.inputs)

    @property
    def least_lengths(self) -> tuple[int, ...]:
        """The second sequence may be empty if the rules allow that."""
        if not self.has_two_sequences:
            return (1,)
        return 1, int(self.regions[GOAL.symbol].bounds[ORIGIN, SECOND_LENGTH] < 0)

    def __str__(self) -> str:
        return "\n".join(map(str, self.all_steps))

    def map_steps(self, change: Callable[[Step], Step | None]) -> Program:
        """Replace each step by `change(step)`, and drop it if that is None."""

        def changed(steps: Iterable[Step]) -> tuple[Step, ...]:
            return tuple(filter(None, map(change, steps)))

        return replace(
            self, prologue=changed(self.prologue), steps=changed(self.steps), epilogue=changed(self.epilogue)
        )

    def shape(self, symbol: Symbol, padded: Sequence[Any] = (0, 0)) -> tuple[Any, ...]:
        """The shape of one sentence's table, if a position in each sequence has this many values."""
        if symbol is GOAL.symbol:
            return 1, 1
        return tuple(
            count_labels(kind, self.sizes)
            if is_label(kind)
            else padded[sequence_of(kind)] - int(is_word(kind))
            for kind in symbol.kinds
        )

    @lru_cache(maxsize=4096)  # noqa: B019 (programs are cached for good in any case)
    def part_shape(self, name: str, padded: tuple[int, ...]) -> tuple[int, ...]:
        return self.shape(self.parts[name], padded)

    def every_entry(self, item: Symbol) -> Step:
        """A step with no premises that concludes all of an item's region."""
        region, shape = self.regions[item], self.shape(item)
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
    def only_the_epilogue_needs_n(self) -> bool:
        """Whether a longer sentence's chart has the same values in all the entries of a shorter one's."""

        def ignores_n(step: Step) -> bool:
            region = self.regions[step.conclusion.symbol]
            only_grows = all(region.bounds[LENGTH, x] == math.inf for x in (ORIGIN, *region.variables))
            in_region = region.constraints_on(step.conclusion.positions)
            return only_grows and step.zone.at_any_length().restricted(in_region) == step.zone

        return self.order == (1,) and all(map(ignores_n, self.prologue + self.steps))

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
        goal = Zone.of([], [], len(self.order))
        assert goal is not None
        return not all(
            zone.project(atom.positions).is_covered_by(written[atom.symbol])
            for atom, zone in [(GOAL, goal), *reads]
        )


def auxiliary_item(
    name: str,
    positions: Iterable[tuple[Index, int]],
    labels: Mapping[str, Label],
    span: Sequence[int] = (2, 2),
) -> Atom:
    """A new item, indexed by these positions, each with its sequence, and by these labels.

    `span` says how many of the first positions in each sequence are its span there.
    """
    axes = {f"axis{number}" + "'" * sequence: index for number, (index, sequence) in enumerate(positions)}
    by_sequence = ([axis for axis in axes if axis.endswith("'") == primed] for primed in (False, True))
    ends = [axis for some, count in zip(by_sequence, span, strict=False) for axis in some[:count]]
    axes |= {f"label{number}:{format_kind(labels[x].kind)}": Index(x) for number, x in enumerate(labels)}
    return Item(name, " ".join(axes), " ".join(ends))[*axes.values()] if axes else Item(name, "only:1")[0]
