"""Optimisation passes from program to program. Each keeps the derivations of the goal, one for one."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import cache, reduce
from operator import and_

from semiparse.deduction.indices import LENGTH, Index
from semiparse.deduction.language import Atom, Item, Part
from semiparse.deduction.order import mark_overlaps, max_time_difference
from semiparse.deduction.program import Access, Program, Step, auxiliary_item
from semiparse.deduction.zones import Zone


@cache
def propagate_copies(program: Program) -> Program:
    """Remove each item that only copies another, as Eisner's `done_r` copies `open_r`."""
    copy = next((step for step in program.steps if _only_copies(step, program)), None)
    if copy is None:
        return program
    item = copy.conclusion.symbol

    def original(atom: Atom) -> Atom:
        if atom.symbol is not item:
            return atom
        return copy.premises[0].substituted(copy.conclusion.unify(atom.indices))

    def without_the_copy(step: Step) -> Step | None:
        return None if step is copy else replace(step, premises=tuple(map(original, step.premises)))

    regions = {other: region for other, region in program.regions.items() if other is not item}
    return propagate_copies(replace(program.map_steps(without_the_copy), regions=regions))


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


@cache
def share_sums(program: Program) -> Program:
    """Common subexpression elimination: a sum that several steps compute becomes an auxiliary item."""
    if program.has_two_sequences:  # Their rules seldom have sums. `align_steps` serves them instead.
        return program
    alike: defaultdict[object, dict[Step, Step]] = defaultdict(dict)
    for step in program.steps:
        earlier = all(
            isinstance(atom.symbol, Item) and max_time_difference(program.order, step, atom) < 0
            for atom in step.inner
        )
        has_start = step.conclusion.span[0].is_variable
        if step.inner and earlier and has_start and not _has_labels(step.conclusion, *step.inner):
            alone = _sum_alone(step)
            alike[alone.conclusion.indices, alone.conclusion.span, alone.premises][step] = alone
    regions, sums = dict(program.regions), []
    replacements: dict[Step, Step] = {}
    for group in (group for group in alike.values() if len(group) > 1):
        zone = reduce(Zone.hull, (alone.zone for alone in group.values()))
        first_step, reference = next(iter(group.items()))
        start, end = map(first_step.conclusion.indices.index, first_step.conclusion.span)
        if start != end and all(_can_share(zone, alone, reference) for alone in group.values()):
            name, region = (
                "_and_".join(step.name for step in group),
                zone.project(reference.conclusion.positions),
            )
            item = Item(name, " ".join(region.variables), span=f"axis{start} axis{end}")
            regions[item] = region
            renamed = zone.project([Index(x) for x in zone.variables], names=_in_order(first_step))
            sums.append(Step(name, Atom(item, first_step.conclusion.indices), first_step.inner, renamed))
            replacements |= {step: _reading_its_sum(step, item) for step in group}
    steps = (*sums, *(replacements.get(step, step) for step in program.steps))
    return replace(program, regions=regions, steps=steps)


def _in_order(step: Step) -> list[str]:
    return list(dict.fromkeys(name for atom in (step.conclusion, *step.inner) for name in atom.variables))


def _sum_alone(step: Step) -> Step:
    """The step's sum without its outer premises, and with canonical names for its variables."""
    variables = _in_order(step)
    zone = step.zone.project([Index(name) for name in variables])
    meanings = dict(zip(variables, map(Index, zone.variables), strict=True))
    conclusion, *premises = (atom.substituted(meanings) for atom in (step.conclusion, *step.inner))
    return Step(step.name, conclusion, tuple(premises), zone)


def _can_share(shared: Zone, alone: Step, reference: Step) -> bool:
    """Whether the merged zone `shared` gives `alone` the same terms, and its cells overlap `reference`'s."""
    indices = alone.conclusion.positions
    cells = list(alone.zone.project(indices).constraints_on(indices))
    return shared.restricted(cells) == alone.zone and reference.zone.restricted(cells) is not None


def _reading_its_sum(step: Step, item: Item) -> Step:
    premises = Atom(item, step.conclusion.indices), *step.outer
    return replace(step, premises=premises, zone=step.zone.over(step.cell_positions))


@cache
def pack_parts(
    program: Program, reads_no_part: Callable[[Step], bool] | None = None, kept: frozenset[Atom] = frozenset()
) -> Program:
    """Copy a part into the chart if several cells read each entry. It is then lifted once, and contiguous.

    All the parts of a step are copied if it depends on the time, and `reads_no_part` holds for it.
    The atoms that are `kept` never are.
    """
    copies: dict[tuple[Access, tuple[int, ...], tuple[str, ...]], Step] = {}

    def packed(step: Step, atom: Atom) -> Atom:
        read = step.access_of(atom)
        names = dict(zip((x for x in atom.variables if x in step.labels), dict(read.labels), strict=True))
        # In the order of the step's loops, so that they read memory sequentially.
        loops = (*step.cell_labels[:-1], *step.summed_labels, *step.cell_labels[-1:])
        order = [x for x in loops if x in names]
        labels = {names[x]: step.labels[x] for x in order}
        axes = _span_first(step, atom) if reads_no_part else tuple(range(len(atom.positions)))
        copy = auxiliary_item(f"packed_{atom.symbol.name}", [read.positions[x] for x in axes], labels)
        key = read, axes, tuple(labels)
        known = copies.setdefault(key, Step(copy.symbol.name, copy, (read.atom,), read.zone, labels))
        copies[key] = replace(known, zone=known.zone.hull(read.zone))
        indices = *(atom.positions[x] for x in axes), *map(Index, order)
        return Atom(known.conclusion.symbol, indices or copy.indices)

    def reading_copies(step: Step) -> Step:
        is_forced = reads_no_part and step in program.steps and reads_no_part(step)
        premises = (
            packed(step, x)
            if isinstance(x.symbol, Part) and x not in kept and (is_forced or _is_reread(step, x))
            else x
            for x in step.premises
        )
        return replace(step, premises=tuple(premises))

    prologue, steps = (tuple(map(reading_copies, some)) for some in (program.prologue, program.steps))
    regions = program.regions | {
        step.conclusion.symbol: step.zone.project(step.conclusion.positions) for step in copies.values()
    }
    return replace(program, regions=regions, prologue=(*copies.values(), *prologue), steps=steps)


def _span_first(step: Step, atom: Atom) -> tuple[int, ...]:
    """An order of the atom's positions that starts like the conclusion's span, and so gets its layout."""
    span = [end.name for end in step.conclusion.span]
    ranks = [span.index(index.name) if index.name in span else len(span) for index in atom.positions]
    has_both_ends = {0, 1} <= set(ranks)
    return tuple(sorted(range(len(ranks)), key=lambda axis: ranks[axis] * has_both_ends))


def _is_reread(step: Step, atom: Atom) -> bool:
    if atom not in step.inner or atom.computed or atom.symbol.rank < 2:
        return False
    return any(x not in atom.variables for x in (*step.labels, *step.zone.variables))


@cache
def align_steps(program: Program) -> Program:
    """Prepare the steps of an item over two sequences for fusion into one loop, as in

        path[i,j] = (path[i-1,j] + path[i,j-1] + path[i-1,j-1]) × match[i,j]

    They get the same conclusion, end in the premises that they all have, and precede the item's other steps.
    """
    steps = list(program.steps)
    for item in dict.fromkeys(step.conclusion.symbol for step in steps):
        own = [step for step in steps if step.conclusion.symbol is item]
        if aligned := [_with_plain_conclusion(step) for step in own if is_fusible(step)]:
            common = reduce(and_, (Counter(step.premises) for step in aligned))
            aligned = [
                replace(step, premises=(*(Counter(step.premises) - common).elements(), *common.elements()))
                for step in aligned
            ]
            at, steps = steps.index(own[-1]) + 1 - len(own), [step for step in steps if step not in own]
            steps[at:at] = mark_overlaps([*aligned, *(step for step in own if not is_fusible(step))])
    return replace(program, steps=tuple(steps))


def is_fusible(step: Step) -> bool:
    """Whether it has no sum or label, and its cells fill an area, with one position in each sequence."""
    item, cells, zone = step.conclusion.symbol, step.cell_positions, step.zone
    if step.summed or item.label_axes or sorted(item.sequences) != [0, 1]:
        return False
    return not (zone.is_pinned(cells[0]) or zone.is_pinned(cells[1], cells[:1]))


def _with_plain_conclusion(step: Step) -> Step:
    """The same step, with the item's axes as its variables."""
    names = [axis.rstrip("'") for axis in step.conclusion.symbol.axes]
    names = names if names[0] != names[1] and LENGTH not in names else ["i", "j"]
    meanings = step.conclusion.unify(list(map(Index, names)))
    conclusion, *premises = (atom.substituted(meanings) for atom in (step.conclusion, *step.premises))
    zone = step.zone.project(step.conclusion.positions, names)
    return replace(step, conclusion=conclusion, premises=tuple(premises), zone=zone)


def verify_program(program: Program) -> Program:
    """Check the invariants that the code generator relies on, and that a new pass could break."""
    for step in program.all_steps:
        items = {atom.symbol for atom in (step.conclusion, *step.premises) if isinstance(atom.symbol, Item)}
        variables = {name for atom in (step.conclusion, *step.premises) for name in atom.variables}
        assert items <= program.regions.keys(), f"an item has no region in {step}"
        assert variables <= {*step.zone.variables, *step.labels}, f"a variable has no range in {step}"
        assert step.inner or not step.summed, f"no premise has the summed variables of {step}"
    return program
