"""From rules to a program: where each rule applies, and in what order."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from semiparse.deduction.indices import LENGTH, ORIGIN, Index, Inequality
from semiparse.deduction.language import GOAL, Atom, Item, Part, Product, Rule, RuleError, Symbol
from semiparse.deduction.reading import parts_of, per_class, rule_error, rules_of
from semiparse.deduction.zones import ENDS, Zone

# A constant or n in an atom becomes a variable tied to it, so that back ends meet only variables.
PINNED = {ORIGIN: "_origin", LENGTH: "_length"}
WIDEST_BOUND = 2  # Reachability forgets looser bounds. That costs dead work, never correctness.

Regions = dict[Symbol, Zone]


@dataclass(frozen=True, eq=False)
class Step:
    """A rule, with the values that its variables take in derivations of the goal."""

    name: str
    conclusion: Atom
    premises: tuple[Atom, ...]
    zone: Zone
    accumulates: bool = False  # An earlier step may have written the same entries.

    @cached_property
    def summed(self) -> tuple[str, ...]:
        return tuple(name for name in self.zone.variables if name not in self.conclusion.variables)

    @cached_property
    def inner(self) -> tuple[Atom, ...]:
        """The premises under the sum."""
        return tuple(atom for atom in self.premises if set(atom.variables) & set(self.summed))

    @cached_property
    def outer(self) -> tuple[Atom, ...]:
        """The premises that distribute out of the sum."""
        return tuple(atom for atom in self.premises if atom not in self.inner)

    @property
    def widths(self) -> tuple[int, float]:
        """The least and the greatest width of the conclusion."""
        start, end = self.conclusion.span
        return -int(self.zone.gap(start, end)), self.zone.gap(end, start)

    def excess(self, premise: Atom) -> float:
        """The most by which an item among the premises can be wider than the conclusion."""
        (first, last), (start, end), gap = premise.span, self.conclusion.span, self.zone.gap
        return min(gap(last, end) + gap(start, first), gap(last, first) + gap(start, end))

    def limits(self, variable: str) -> tuple[list[Index], list[Index]]:
        """The range of a summed variable, given the conclusion and the summed variables before it."""
        earlier = self.summed[: self.summed.index(variable)]
        return self.zone.limits(variable, (*ENDS, *self.conclusion.variables, *earlier))

    def within(self, regions: Mapping[Symbol, Zone], atoms: Iterable[Atom]) -> Step | None:
        """The step confined so that the items among `atoms` lie in their regions."""
        constraints: list[Inequality] = []
        for atom in atoms:
            if isinstance(atom.symbol, Item):
                if atom.symbol not in regions:
                    return None
                constraints += regions[atom.symbol].constraints_on(atom.indices)
        zone = self.zone.restricted(constraints)
        return None if zone is None else replace(self, zone=zone)

    def __str__(self) -> str:
        return f"{self.name}: {Rule(self.conclusion, Product(self.premises))}   for {self.zone}"


@dataclass(frozen=True, eq=False)
class Program:
    """What a back end runs: `first_steps` once, `steps` for each width in turn, then `goal_steps` once."""

    rules: dict[str, Rule]
    parts: dict[str, Part]
    regions: Regions  # The entries of each item that may take part in a tree.
    usable: dict[Symbol, list[Zone]]  # The same for each part.
    steps: tuple[Step, ...]
    goal_steps: tuple[Step, ...]
    first_steps: tuple[Step, ...] = ()  # Only a rewrite makes these.

    @property
    def all_steps(self) -> tuple[Step, ...]:
        return self.first_steps + self.steps + self.goal_steps

    def __str__(self) -> str:
        return "\n".join(map(str, self.all_steps))

    @cached_property
    def items(self) -> list[Symbol]:
        """In order of name, without the goal and what the first steps stage."""
        hidden = {GOAL.symbol, *(step.conclusion.symbol for step in self.first_steps)}
        return sorted(self.regions.keys() - hidden, key=lambda item: item.name)

    @cached_property
    def reads_underived(self) -> bool:
        """Whether an entry may be read that no step has written, so that the chart must start as zeros."""
        written: dict[Symbol, list[Zone]] = {item: [] for item in self.regions}
        for step in self.all_steps:
            cells, earlier = step.zone.project(step.conclusion.indices), written[step.conclusion.symbol]
            if step.accumulates and not cells.lies_in(earlier):
                return True
            earlier.append(cells)
        reads = [
            (atom, step.zone) for step in self.all_steps for atom in step.premises if atom.symbol in written
        ]
        goal = Zone.of([], [])
        assert goal is not None
        return not all(
            zone.project(atom.indices).lies_in(written[atom.symbol]) for atom, zone in [(GOAL, goal), *reads]
        )

    @cached_property
    def time_degree(self) -> int:
        """The d of O(n^d) time."""
        return max(degree(step.zone) for step in self.all_steps)

    @cached_property
    def space_degree(self) -> int:
        """The d of O(n^d) chart entries."""
        return max(map(degree, self.regions.values()))


def degree(zone: Zone) -> int:
    """How many variables can grow with n independently of each other."""
    free = list(ENDS)
    for x in zone.variables:
        if all(zone.bounds[x, y] + zone.bounds[y, x] == math.inf for y in free):
            free.append(x)
    return len(free) - len(ENDS)


@per_class
def program_of(owner: type, multiroot: bool) -> Program:
    """Check and schedule the rules of a class, for one root mode."""
    parts, rules = parts_of(owner), rules_of(owner, multiroot)
    if not any(rule.conclusion == GOAL for rule in rules.values()):
        raise RuleError(f"{owner.__name__} has no rule that concludes GOAL with multiroot={multiroot}")
    steps = [_step(owner, name, rule) for name, rule in rules.items()]
    derivable = _derivable(steps)
    steps = _confine_to_derivable(owner, steps, derivable)
    needed = _needed(steps, derivable[GOAL.symbol])
    regions: Regions = {
        item: reduce(Zone.hull, zones) for item, zones in needed.items() if isinstance(item, Item)
    }
    steps = [live for step in steps if (live := step.within(regions, (step.conclusion, *step.premises)))]
    steps = list(_mark_overlaps(_in_dependency_order(owner, steps)))
    return Program(
        rules,
        parts,
        regions,
        usable={part: needed.get(part, []) for part in parts.values()},
        steps=tuple(step for step in steps if step.conclusion.symbol is not GOAL.symbol),
        goal_steps=tuple(step for step in steps if step.conclusion.symbol is GOAL.symbol),
    )


def _step(owner: type, name: str, rule: Rule) -> Step:
    conclusion, *premises = atoms = [
        Atom(atom.symbol, tuple(Index(PINNED.get(i.name, i.name), i.offset) for i in atom.indices))
        for atom in (rule.conclusion, *rule.premises)
    ]
    variables = dict.fromkeys(variable for atom in atoms for variable in atom.variables)
    constraints = list(rule.condition.links)
    for end, variable in PINNED.items():
        if variable in variables:
            constraints += [Inequality(Index(end), Index(variable)), Inequality(Index(variable), Index(end))]
    for atom in atoms:
        constraints += [Inequality(Index(ORIGIN), index) for index in atom.indices]
        constraints += [Inequality(index, Index(LENGTH)) for index in atom.indices]
        if isinstance(atom.symbol, Item):
            constraints.append(Inequality(*atom.span))
    if any(atom.symbol is GOAL.symbol for atom in premises):
        raise rule_error(owner, name, "GOAL cannot be a premise")
    zone = Zone.of(variables, constraints)
    if zone is None:
        raise rule_error(owner, name, f"no indices meet its conditions: {rule}")
    return Step(name, conclusion, tuple(premises), zone)


def _derivable(steps: list[Step]) -> Regions:
    """Grow a region for each item from the axioms up, to a fixed point."""
    regions: Regions = {}
    while True:
        before = dict(regions)
        for step in steps:
            if live := step.within(regions, step.premises):
                reached = live.zone.project(step.conclusion.indices).widened(WIDEST_BOUND)
                regions[step.conclusion.symbol] = reached.hull(regions.get(step.conclusion.symbol, reached))
        if regions == before:
            return regions


def _needed(steps: list[Step], goal: Zone) -> dict[Symbol, list[Zone]]:
    """The entries of each item and part that lead to the goal, as a union of zones.

    One hull would not do: the root's items and the words' span entries that belong to neither.
    """
    needed: dict[Symbol, list[Zone]] = {}
    agenda = deque([(GOAL.symbol, goal)])
    while agenda:
        symbol, zone = agenda.popleft()
        known = needed.get(symbol, [])
        if not any(each.covers(zone) for each in known):
            needed[symbol] = [*(each for each in known if not zone.covers(each)), zone]
            for step in steps:
                if step.conclusion.symbol is symbol and (
                    live := step.within({symbol: zone}, [step.conclusion])
                ):
                    for atom in step.premises:
                        read = live.zone.project(atom.indices)
                        agenda.append(
                            (
                                atom.symbol,
                                read if isinstance(atom.symbol, Part) else read.widened(WIDEST_BOUND),
                            )
                        )
    return needed


def _confine_to_derivable(owner: type, steps: list[Step], derivable: Regions) -> list[Step]:
    confined = {step: step.within(derivable, step.premises) for step in steps}
    concluded, faults = {step.conclusion.symbol for step in steps}, []
    for step in (step for step in steps if confined[step] is None):
        # One fault starves the rules downstream, so rank them to blame the cause.
        missing = [
            a.symbol for a in step.premises if isinstance(a.symbol, Item) and a.symbol not in derivable
        ]
        faults += [
            (2 * (item in concluded), step.name, f"the item {item.name} is never derived") for item in missing
        ]
        if not missing:
            faults.append((1, step.name, "the entries that it reads are never derived"))
    if faults:
        raise rule_error(owner, *min(faults)[1:])
    return [step for step in confined.values() if step]


def _in_dependency_order(owner: type, steps: list[Step]) -> list[Step]:
    """Sort so that an item follows those that it reads at its own width."""
    order: TopologicalSorter[Symbol] = TopologicalSorter()
    culprits = {}
    for step in steps:
        item = step.conclusion.symbol
        order.add(item)
        for atom in step.premises:
            if isinstance(atom.symbol, Item) and item is not GOAL.symbol:
                excess = step.excess(atom)
                if excess > 0:
                    raise rule_error(owner, step.name, f"{atom.symbol.name} may be wider than the conclusion")
                if excess == 0:
                    order.add(item, atom.symbol)
                    culprits[atom.symbol, item] = step.name
    try:
        items = list(order.static_order())
    except CycleError as error:
        cycle = error.args[1]
        names = " and ".join(culprits[edge] for edge in pairwise(cycle))
        path = " → ".join(item.name for item in cycle)
        raise rule_error(owner, names, f"a cycle within one width: {path}") from None
    return sorted(steps, key=lambda step: items.index(step.conclusion.symbol))


def _mark_overlaps(steps: list[Step]) -> Iterator[Step]:
    """Sentences of several lengths share a batch, so two steps overlap even if never at one length."""
    for position, step in enumerate(steps):
        item = step.conclusion.symbol
        earlier = (each for each in steps[:position] if each.conclusion.symbol is item)
        written = (each.zone.project(each.conclusion.indices).at_any_length() for each in earlier)
        yield replace(step, accumulates=any(step.within({item: zone}, [step.conclusion]) for zone in written))
