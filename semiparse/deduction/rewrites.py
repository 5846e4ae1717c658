"""Rewrites of a program. Each keeps the derivations of the goal, one for one, and saves some work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import reduce

from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Item, Part, Symbol
from semiparse.deduction.schedule import Program, Step
from semiparse.deduction.zones import Zone


def without_copies(program: Program) -> Program:
    """Where an item only copies another, as Eisner's `done_r` copies `open_r`, read the original."""
    copy = next((step for step in program.steps if _only_copies(step, program)), None)
    if copy is None:
        return program
    item = copy.conclusion.symbol

    def original(atom: Atom) -> Atom:
        if atom.symbol is not item:
            return atom
        pairs = zip(copy.conclusion.indices, atom.indices, strict=True)
        return copy.premises[0].substituted({own.name: index - own.offset for own, index in pairs})

    steps, goal_steps = (
        tuple(
            replace(step, premises=tuple(map(original, step.premises))) for step in some if step is not copy
        )
        for some in (program.steps, program.goal_steps)
    )
    regions = {other: region for other, region in program.regions.items() if other is not item}
    return without_copies(replace(program, regions=regions, steps=steps, goal_steps=goal_steps))


def _only_copies(step: Step, program: Program) -> bool:
    item = step.conclusion.symbol
    return (
        len(step.premises) == 1
        and isinstance(step.premises[0].symbol, Item)
        and set(step.premises[0].variables) == set(step.conclusion.variables)
        and sum(other.conclusion.symbol is item for other in program.steps) == 1
        and step.zone.project(step.conclusion.indices).covers(program.regions[item])
    )


def with_shared_sums(program: Program) -> Program:
    """Where steps add up the same products, as Eisner's two links do, give the sum an item of its own."""
    alike: defaultdict[object, dict[Step, Step]] = defaultdict(dict)
    for step in program.steps:
        if step.inner and all(isinstance(atom.symbol, Item) and step.excess(atom) < 0 for atom in step.inner):
            alone = _sum_alone(step)
            alike[alone.conclusion.indices, alone.conclusion.span, alone.premises][step] = alone
    regions, sums = dict(program.regions), []
    replacements: dict[Step, Step] = {}
    for group in (group for group in alike.values() if len(group) > 1):
        zone = reduce(Zone.hull, (alone.zone for alone in group.values()))
        model, rival = next(iter(group.items()))
        start, end = map(model.conclusion.indices.index, model.conclusion.span)
        if start != end and all(_serves(zone, alone, rival) for alone in group.values()):
            name, region = "_and_".join(step.name for step in group), zone.project(rival.conclusion.indices)
            item = Item(name, " ".join(region.variables), span=f"axis{start} axis{end}")
            regions[item] = region
            renamed = zone.project([Index(x) for x in zone.variables], names=_in_order(model))
            sums.append(Step(name, Atom(item, model.conclusion.indices), model.inner, renamed))
            replacements |= {step: _reading_its_sum(step, item) for step in group}
    steps = (*sums, *(replacements.get(step, step) for step in program.steps))
    return replace(program, regions=regions, steps=steps)


def _in_order(step: Step) -> list[str]:
    return list(dict.fromkeys(name for atom in (step.conclusion, *step.inner) for name in atom.variables))


def _sum_alone(step: Step) -> Step:
    """Without the outer premises, and with variables named by their order of appearance."""
    variables = _in_order(step)
    zone = step.zone.project([Index(name) for name in variables])
    meanings = dict(zip(variables, map(Index, zone.variables), strict=True))
    conclusion, *premises = (atom.substituted(meanings) for atom in (step.conclusion, *step.inner))
    return Step(step.name, conclusion, tuple(premises), zone)


def _serves(shared: Zone, alone: Step, rival: Step) -> bool:
    """Whether `shared` has the same terms as `alone` in each of its cells, and `rival` needs some of them."""
    indices = alone.conclusion.indices
    cells = list(alone.zone.project(indices).constraints_on(indices))
    return shared.restricted(cells) == alone.zone and rival.zone.restricted(cells) is not None


def _reading_its_sum(step: Step, item: Item) -> Step:
    indices = step.conclusion.indices
    cells = Zone.of(step.conclusion.variables, step.zone.project(indices).constraints_on(indices))
    assert cells is not None
    return replace(step, premises=(Atom(item, indices), *step.outer), zone=cells)


def with_staged_parts(program: Program) -> Program:
    """Copy into the chart the parts whose entries serve several cells, as items are the faster to read."""
    zones: defaultdict[Symbol, list[Zone]] = defaultdict(list)
    for step in program.steps:
        for atom in _reread(step):
            zones[atom.symbol].append(step.zone.project(atom.indices))
    regions, stages, first_steps = dict(program.regions), {}, []
    for part, read in zones.items():
        region = reduce(Zone.hull, read)
        stage = stages[part] = Item(f"staged_{part.name}", " ".join(region.variables))
        regions[stage], axes = region, tuple(map(Index, region.variables))
        first_steps.append(Step(stage.name, Atom(stage, axes), (Atom(part, axes),), region))

    def from_stages(step: Step) -> Step:
        staged = {atom: Atom(stages[atom.symbol], atom.indices) for atom in _reread(step)}
        return replace(step, premises=tuple(staged.get(atom, atom) for atom in step.premises))

    steps = tuple(map(from_stages, program.steps))
    return replace(program, regions=regions, first_steps=tuple(first_steps), steps=steps)


def _reread(step: Step) -> list[Atom]:
    parts = (atom for atom in step.inner if isinstance(atom.symbol, Part) and atom.symbol.rank > 1)
    return [atom for atom in parts if len(atom.variables) < len(step.zone.variables)]
