"""Derivations spelt out one by one, to show and to check. It is no way to parse."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import cache
from itertools import product
from typing import NamedTuple

from semiparse.deduction.indices import LENGTH
from semiparse.deduction.language import GOAL, Part, Symbol
from semiparse.deduction.program import Program, Step


class Entry(NamedTuple):
    symbol: Symbol
    indices: tuple[int, ...]

    def __str__(self) -> str:
        return (
            "goal"
            if self.symbol is GOAL.symbol
            else f"{self.symbol.name}[{','.join(map(str, self.indices))}]"
        )


GOAL_ENTRY = Entry(GOAL.symbol, (0, 0))


class Derivation(NamedTuple):
    rule: str
    conclusion: Entry
    premises: tuple[Entry, ...]
    children: tuple[Derivation, ...]  # One for each premise that is an item.

    def steps(self) -> Iterator[Derivation]:
        """Each after its children."""
        for child in self.children:
            yield from child.steps()
        yield self

    def parts(self) -> list[Entry]:
        return [entry for step in self.steps() for entry in step.premises if isinstance(entry.symbol, Part)]

    def __str__(self) -> str:
        return "\n".join(
            f"{s.rule}: {s.conclusion} = {' × '.join(map(str, s.premises)) or 1}" for s in self.steps()
        )


def ways_to_derive(
    program: Program, entry: Entry, n: int, allowed: Container[Entry] | None = None
) -> Iterator[tuple[str, tuple[Entry, ...]]]:
    """The name and the premises of each instance of a rule that concludes the entry, by `allowed` parts."""
    for step in program.all_steps:
        if step.conclusion.symbol is entry.symbol:
            given = step.conclusion.solved(entry.indices)
            labels = {name: given.pop(name) for name in step.cell_labels}
            in_range = all(0 <= value < step.labels[name].size for name, value in labels.items())
            if in_range and step.conclusion.at(given | labels) == entry.indices:  # A variable may repeat.
                for positions in step.zone.points(given | {LENGTH: n}):
                    for values in _with_summed_labels(step, positions | labels, allowed):
                        yield step.name, tuple(Entry(atom.symbol, atom.at(values)) for atom in step.premises)


def _with_summed_labels(
    step: Step, values: dict[str, int], allowed: Container[Entry] | None
) -> Iterator[dict[str, int]]:
    if allowed is not None:
        known = (a for a in step.premises if isinstance(a.symbol, Part) and values.keys() >= set(a.variables))
        if not all(Entry(atom.symbol, atom.at(values)) in allowed for atom in known):
            return
    name = next((name for name in step.summed_labels if name not in values), None)
    if name is None:
        yield values
        return
    for label in range(step.labels[name].size):
        yield from _with_summed_labels(step, values | {name: label}, allowed)


def all_derivations(program: Program, n: int) -> list[Derivation]:
    @cache
    def of(entry: Entry) -> list[Derivation]:
        return [
            Derivation(rule, entry, premises, children)
            for rule, premises in ways_to_derive(program, entry, n)
            for children in product(*(of(each) for each in premises if not isinstance(each.symbol, Part)))
        ]

    return of(GOAL_ENTRY)
