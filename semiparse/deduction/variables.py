"""Which of a rule's variables are positions and which are labels. The axes that they index decide."""

from __future__ import annotations

from collections.abc import Collection, Iterable

from semiparse.deduction.indices import LENGTH, ORIGIN, Distance, Index
from semiparse.deduction.kinds import Kind, is_fixed, kinds_before, spelt
from semiparse.deduction.language import Atom, Product, Rule


def measuring_kinds(rules: Iterable[Rule]) -> set[Kind]:
    """The kinds that some distance indexes."""
    atoms = (atom for rule in rules for atom in (rule.conclusion, *rule.premises))
    return {atom.symbol.kinds[axis] for atom in atoms for axis in atom.distances}


def with_distances_from_zero(rule: Rule, measuring: Collection[Kind]) -> Rule:
    """Python makes `j - 1` of the distance `j - 0 - 1`. On an axis that takes distances, it is one again."""
    positions = _positions(rule)

    def restored(atom: Atom) -> Atom:
        indices = (
            Distance(index, Index(ORIGIN))
            if kind in measuring and isinstance(index, Index) and index.name in positions
            else index
            for index, kind in zip(atom.indices, atom.symbol.kinds, strict=True)
        )
        return Atom(atom.symbol, tuple(indices))

    return Rule(restored(rule.conclusion), Product(tuple(map(restored, rule.premises))), rule.condition)


def label_kinds(rule: Rule) -> dict[str, Kind]:
    """For each variable that is a label, the narrowest kind that it indexes. A misuse is a `TypeError`."""
    positions, found = _positions(rule), dict[str, dict[Kind, Atom]]()
    for atom in (rule.conclusion, *rule.premises):
        for axis in atom.symbol.label_axes:
            index, kind = atom.indices[axis], atom.symbol.kinds[axis]
            if isinstance(index, Index):
                _check_label(index, kind, atom, positions)
                if index.is_variable:
                    found.setdefault(index.name, {}).setdefault(kind, atom)
    for link in rule.condition.links:
        if compared := sorted({link.lower.name, link.upper.name} & found.keys()):
            raise TypeError(
                f"{compared[0]} is a label, and a side condition compares positions: "
                "index by an integer to pick one label, or forbid labels with scores of -inf"
            )
    return {name: _narrowest(name, axes) for name, axes in found.items()}


def _positions(rule: Rule) -> set[str]:
    atoms = (rule.conclusion, *rule.premises)
    return {LENGTH, *(end.name for atom in atoms for end in atom.all_positions)} - {ORIGIN}


def _check_label(index: Index, kind: Kind, atom: Atom, positions: set[str]) -> None:
    if index.name in positions:
        raise TypeError(
            f"{index.name} is a position, but in {atom} it is a label of the kind {spelt(kind)}: "
            "check the order of the indices, or give the label a variable of its own"
        )
    if index.is_variable and index.offset:
        raise TypeError(f"{index} in {atom} adds to a label: index by the variable alone, or by an integer")
    if index.offset < 0 or (all(map(is_fixed, kind)) and index.offset >= sum(map(int, kind))):
        raise TypeError(f"{atom} has no label {index} of the kind {spelt(kind)}: labels count from 0")


def _narrowest(name: str, axes: dict[Kind, Atom]) -> Kind:
    own = min(axes, key=len)
    for kind, atom in axes.items():
        if kinds_before(own, kind) is None:
            raise TypeError(
                f"{name} is of the kind {spelt(own)} in {axes[own]}, but {spelt(kind)} in {atom}: "
                "use two variables, or declare both axes with one kind"
            )
    return own
