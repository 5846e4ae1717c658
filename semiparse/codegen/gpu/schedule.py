"""The schedule of a GPU's kernel: which threads compute which entries, and where the barriers are.

All the work is *gathers*. An entry belongs to a few neighbouring threads, which share its terms, combine
their sums by shuffles, and store it once. In the inside pass, the terms come from the steps that conclude the
entry. In the outside pass, they come from the steps that read it. So no two threads ever add to one entry.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import NamedTuple

from semiparse.codegen.products import MatMul, product_in_blas
from semiparse.deduction.indices import ORIGIN, Index, Inequality
from semiparse.deduction.language import GOAL, Atom, Symbol
from semiparse.deduction.order import max_time_difference
from semiparse.deduction.program import Order, Program, Step
from semiparse.deduction.zones import Zone
from semiparse.ir import WARP


@dataclass(frozen=True, eq=False)
class Source:
    """The terms of a step in which one of its atoms is a given entry."""

    step: Step
    atom: Atom
    open_axes: Collection[int] = ()  # The atom's axes that the entry leaves open.
    is_whole_cell: bool = False  # The atom is in all of a cell's terms, so the step stands for their sum.
    product: Step | None = None  # Of this step, in which BLAS sums over the labels that `step` lacks.

    @cached_property
    def extents(self) -> dict[str, float]:
        """The variables that the terms range over, in the order of the loops, and their numbers of values."""
        indices = (index for axis, index in enumerate(self.atom.indices) if axis not in self.open_axes)
        step, given = self.step, {index.ends[0].name for index in indices}
        positions = step.zone.over(sorted(step.zone.variables, key=lambda x: x not in given)).extents()
        extents = positions | {x: label.size for x, label in step.labels.items()}
        return {x: extent for x, extent in extents.items() if x not in given}

    @property
    def split(self) -> str | None:
        """The variable whose values the entry's threads take in turn."""
        most = max(reversed(self.extents), key=lambda x: min(self.extents[x], WARP), default=None)
        return most if most and self.extents[most] > 1 else None


@dataclass(frozen=True, eq=False)
class Gather:
    entries: Step  # It has no premises, and concludes each entry to compute.
    order: Order | None  # With one, only the entries of the current time step are computed.
    sources: tuple[Source, ...]
    open_axes: Collection[int] = ()  # The same threads have all the entries along these axes of labels.
    prepares: bool = False  # It writes an operand for BLAS, or the adjoints of the entries' terms.
    is_serial: bool = False  # One thread has all of an entry's terms.

    @property
    def table(self) -> Symbol:
        return self.entries.conclusion.symbol

    @property
    def most_threads(self) -> int:
        """For one entry: a power of two that leaves each at least two terms."""
        terms = max((each.extents[each.split] for each in self.sources if each.split), default=1)
        return 1 if self.is_serial else 2 ** int(math.log2(min(max(terms / 2, 1), WARP)))

    def __str__(self) -> str:
        splits = dict.fromkeys(each.split for each in self.sources if each.split)
        shared = f", up to {self.most_threads} threads over {' and '.join(splits)}"
        steps = ", ".join(dict.fromkeys(each.step.name for each in self.sources))
        return f"{'prepare ' * self.prepares}{self.table!r} from {steps}{shared * (self.most_threads > 1)}"


Phase = tuple[Gather, ...]  # They run side by side, and a barrier follows.


class Pass(NamedTuple):
    before: list[Phase]
    wavefront: list[Phase]  # For each time step.
    after: list[Phase]

    def lines(self) -> Iterator[str]:
        for heading, phases in zip(("once", "in each time step", "once"), self, strict=True):
            yield from [f"  {heading}:"] * bool(phases)
            for phase in phases:
                yield from (f"    {each}" for each in (*phase, "barrier"))


@dataclass(frozen=True, eq=False)
class GpuSchedule:
    program: Program
    inside: Pass
    outside: Pass  # Its last phase has the parts.
    products: dict[Step, MatMul]  # Those that are left to BLAS.

    def __str__(self) -> str:
        return "\n".join(["inside:", *self.inside.lines(), "outside:", *self.outside.lines()])


def choose_gpu_schedule(program: Program, staged: Collection[str] = (), divides: bool = True) -> GpuSchedule:
    """Products with the parts that are `staged` are left to BLAS.

    Unless the algebra `divides`, each level of the outside pass goes on to find the adjoint of every term.
    """
    products = {step: x for step in program.all_steps if (x := product_in_blas(program, step, staged))}
    sections = (program.prologue, None), (program.steps, program.order), (program.epilogue, None)

    def steps_of(items: Collection[Symbol]) -> list[Step]:
        return [step for step in program.all_steps if step.conclusion.symbol in items]

    def sums(items: Sequence[Symbol], order: Order | None) -> Phase:
        sources = (tuple(_conclusion(step, step in products) for step in steps_of([x])) for x in items)
        return tuple(Gather(_every_entry(program, x), order, y) for x, y in zip(items, sources, strict=True))

    def adjoints(tables: Iterable[Symbol], order: Order | None) -> Phase:
        uses = ((x, list(_uses(program, x, products, divides))) for x in tables if x is not GOAL.symbol)
        return tuple(_adjoints(program, x, some, order) for x, some in uses if some or x in program.regions)

    def inside(items: list[Symbol], order: Order | None) -> Iterator[Phase]:
        yield tuple(_vectors(program, x, products[x], order) for x in steps_of(items) if x in products)
        yield sums(items, order)

    def outside(items: list[Symbol], order: Order | None) -> Iterator[Phase]:
        yield adjoints(items, order)
        cells = [replace(each, prepares=True, is_serial=True) for each in sums(items, order)]
        ratios = (replace(each, sources=(x,)) for each in cells for x in each.sources if x.product)
        yield tuple(ratios if divides else cells)

    levels = [(_levels(steps, order), order) for steps, order in sections]
    forward = Pass(*([x for items in some for x in inside(items, order) if x] for some, order in levels))
    backward = Pass(
        *([x for items in some[::-1] for x in outside(items, order) if x] for some, order in levels[::-1])
    )
    backward.after.extend(filter(None, [adjoints(program.parts.values(), None)]))
    return GpuSchedule(program, forward, backward, products)


def _levels(steps: Sequence[Step], order: Order | None) -> list[list[Symbol]]:
    """The items that these steps conclude. Each is in a later level than those that it reads in its time."""
    levels: dict[Symbol, int] = {}
    for step in steps:
        read = (
            levels[atom.symbol]
            for atom in step.premises
            if atom.symbol in levels and not (order and max_time_difference(order, step, atom) < 0)
        )
        item = step.conclusion.symbol
        levels[item] = max(levels.get(item, 0), max(read, default=-1) + 1)
    return [[x for x in levels if levels[x] == level] for level in sorted(set(levels.values()))]


def _conclusion(step: Step, is_product: bool) -> Source:
    if is_product:
        return Source(_without(step, step.summed), step.conclusion, product=step)
    return Source(step, step.conclusion)


def _vectors(program: Program, step: Step, product: MatMul, order: Order | None) -> Gather:
    entry, (_, columns) = step.conclusion, product.axes(step)
    axes = [axis for axis, index in enumerate(entry.indices) if index.ends[0].name in columns]
    source = Source(_without(step, columns), entry, axes, product=step)
    return Gather(_every_entry(program, entry.symbol), order, (source,), axes, prepares=True)


def _adjoints(program: Program, table: Symbol, uses: Sequence[Source], order: Order | None) -> Gather:
    computed = {axis for use in uses for axis in use.atom.computed}
    sources = tuple(replace(use, open_axes=computed) for use in uses)
    return Gather(_every_entry(program, table, uses), order, sources, computed, is_serial=bool(computed))


def _uses(
    program: Program, table: Symbol, products: Mapping[Step, MatMul], divides: bool
) -> Iterator[Source]:
    for step, atom in ((x, y) for x in program.all_steps for y in x.premises if y.symbol is table):
        if divides and atom in step.outer and step.conclusion.symbol not in program.accumulated_items:
            yield Source(_without(step, step.summed), atom, is_whole_cell=True)
        elif step not in products:
            yield Source(step, atom)
        elif atom != products[step].matrix:
            yield Source(_without(step, products[step].axes(step)[1]), atom, product=step)


def _without(step: Step, variables: Collection[str]) -> Step:
    """The step with no loops over some variables."""
    if not variables:
        return step
    zone = step.zone.over(x for x in step.zone.variables if x not in variables)
    return replace(step, zone=zone, labels={x: y for x, y in step.labels.items() if x not in variables})


def _every_entry(program: Program, table: Symbol, uses: Sequence[Source] = ()) -> Step:
    region = program.regions.get(table)
    if region is None:
        region = reduce(Zone.hull, (use.step.zone.project(use.atom.positions) for use in uses))
    elif table is GOAL.symbol:  # It is read even if the sentence is too short for a tree.
        at_origin = (Inequality(Index(x), Index(ORIGIN)) for x in region.variables)
        region = Zone.of(region.variables, at_origin, len(program.order)) or region
    return replace(program, regions={table: region}).every_entry(table)
