"""Fitting a schedule to the numbers of labels that some scores have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

from semiparse.deduction.indices import Index, Inequality
from semiparse.deduction.kinds import Label, count_labels, kinds_before
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Access, Program, Step


def sized(program: Program, given: Mapping[str, int]) -> Program:
    """A label gets its range and its place on each axis, and a distance is bounded by its axis."""
    sizes = program.sizes | dict(given)

    def fitted(steps: Iterable[Step]) -> tuple[Step, ...]:
        return tuple(each for step in steps if (each := _sized_step(step, sizes)))

    uses = fitted(Step("", each.atom, (), each.zone, dict(each.labels)) for each in program.usable)
    return replace(
        program,
        sizes=sizes,
        usable=tuple(Access(use.conclusion, tuple(use.labels.items()), use.zone) for use in uses),
        steps=fitted(program.steps),
        goal_steps=fitted(program.goal_steps),
    )


def _sized_step(step: Step, sizes: Mapping[str, int]) -> Step | None:
    atoms = (step.conclusion, *step.premises)
    bounds = [
        Inequality(distance.end, distance.start + count_labels(atom.symbol.kinds[axis], sizes), strict=True)
        for atom in atoms
        for axis, distance in atom.distances.items()
    ]
    zone = step.zone.restricted(bounds) if bounds else step.zone
    if zone is None:
        return None
    labels = {name: Label(kind, count_labels(kind, sizes)) for name, (kind, _) in step.labels.items()}
    conclusion, *premises = (_placed(atom, labels, sizes) for atom in atoms)
    return replace(step, conclusion=conclusion, premises=tuple(premises), zone=zone, labels=labels)


def _placed(atom: Atom, labels: Mapping[str, Label], sizes: Mapping[str, int]) -> Atom:
    """On an axis of several kinds, a label lies after all those of the kinds before its own."""
    indices = list(atom.indices)
    for axis, index in enumerate(indices):
        if isinstance(index, Index) and index.name in labels:
            before = kinds_before(labels[index.name].kind, atom.symbol.kinds[axis])
            indices[axis] = index + count_labels(before or (), sizes)
    return Atom(atom.symbol, tuple(indices))
