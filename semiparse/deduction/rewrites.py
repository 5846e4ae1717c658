"""Rewrites of a program. Each keeps the derivations of the goal, one for one, and saves some work."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace
from functools import reduce

from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Item, Part
from semiparse.deduction.program import Access, Program, Step, auxiliary_item
from semiparse.deduction.zones import Zone


def propagate_copies(program: Program) -> Program:
    """Where an item only copies another, as Eisner's `done_r` copies `open_r`, read the original."""
    copy = next((step for step in program.steps if _only_copies(step, program)), None)
    if copy is None:
        return program
    item = copy.conclusion.symbol

    def original(atom: Atom) -> Atom:
        if atom.symbol is not item:
            return atom
        return copy.premises[0].substituted(copy.conclusion.solved(atom.indices))

    steps, goal_steps = (
        tuple(
            replace(step, premises=tuple(map(original, step.premises))) for step in some if step is not copy
        )
        for some in (program.steps, program.goal_steps)
    )
    regions = {other: region for other, region in program.regions.items() if other is not item}
    return propagate_copies(replace(program, regions=regions, steps=steps, goal_steps=goal_steps))


def _only_copies(step: Step, program: Program) -> bool:
    item = step.conclusion.symbol
    return (
        len(step.premises) == 1
        and isinstance(step.premises[0].symbol, Item)
        and not _has_labels(step.conclusion, *step.premises)
        and set(step.premises[0].variables) == set(step.conclusion.variables)
        and sum(other.conclusion.symbol is item for other in program.steps) == 1
        and step.zone.project(step.conclusion.positions).contains(program.regions[item])
    )


def _has_labels(*atoms: Atom) -> bool:
    return any(atom.labels for atom in atoms)


def share_sums(program: Program) -> Program:
    """Where steps add up the same products, as Eisner's two links do, give the sum an item of its own."""
    alike: defaultdict[object, dict[Step, Step]] = defaultdict(dict)
    for step in program.steps:
        narrower = all(
            isinstance(atom.symbol, Item) and step.max_width_difference(atom) < 0 for atom in step.inner
        )
        has_start = step.conclusion.span[0].is_variable
        if step.inner and narrower and has_start and not _has_labels(step.conclusion, *step.inner):
            alone = _sum_alone(step)
            alike[alone.conclusion.indices, alone.conclusion.span, alone.premises][step] = alone
    regions, sums = dict(program.regions), []
    replacements: dict[Step, Step] = {}
    for group in (group for group in alike.values() if len(group) > 1):
        zone = reduce(Zone.hull, (alone.zone for alone in group.values()))
        model, rival = next(iter(group.items()))
        start, end = map(model.conclusion.indices.index, model.conclusion.span)
        if start != end and all(_serves(zone, alone, rival) for alone in group.values()):
            name, region = "_and_".join(step.name for step in group), zone.project(rival.conclusion.positions)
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
    indices = alone.conclusion.positions
    cells = list(alone.zone.project(indices).constraints_on(indices))
    return shared.restricted(cells) == alone.zone and rival.zone.restricted(cells) is not None


def _reading_its_sum(step: Step, item: Item) -> Step:
    premises = Atom(item, step.conclusion.indices), *step.outer
    return replace(step, premises=premises, zone=step.zone.over(step.cell_positions))


def stage_parts(program: Program) -> Program:
    """Copy into the chart the parts whose entries serve several cells, as items are the faster to read."""
    stages: dict[tuple[Access, tuple[str, ...]], Step] = {}

    def staged(step: Step, atom: Atom) -> Atom:
        read = step.access_of(atom)
        names = dict(zip((x for x in atom.variables if x in step.labels), dict(read.labels), strict=True))
        # As the step's loops run, so that they read on through memory.
        loops = (*step.cell_labels[:-1], *step.summed_labels, *step.cell_labels[-1:])
        order = [x for x in loops if x in names]
        labels = {names[x]: step.labels[x] for x in order}
        copy = auxiliary_item(f"staged_{atom.symbol.name}", read.atom.positions, labels)
        fresh = Step(copy.symbol.name, copy, (read.atom,), read.zone, labels)
        known = stages.setdefault((read, tuple(labels)), fresh)
        stages[read, tuple(labels)] = replace(known, zone=known.zone.hull(read.zone))
        return Atom(known.conclusion.symbol, (*atom.positions, *map(Index, order)))

    def from_stages(step: Step) -> Step:
        premises = (staged(step, atom) if _is_reread(step, atom) else atom for atom in step.premises)
        return replace(step, premises=tuple(premises))

    first_steps, steps = (tuple(map(from_stages, some)) for some in (program.first_steps, program.steps))
    regions = program.regions | {stage.conclusion.symbol: stage.zone for stage in stages.values()}
    return replace(program, regions=regions, first_steps=(*stages.values(), *first_steps), steps=steps)


def _is_reread(step: Step, atom: Atom) -> bool:
    if not isinstance(atom.symbol, Part) or atom not in step.inner or atom.distances or atom.symbol.rank < 2:
        return False
    return any(x not in atom.variables for x in (*step.labels, *step.zone.variables))
