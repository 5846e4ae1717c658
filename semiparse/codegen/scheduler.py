"""Choose a schedule from the program and the algebra, never from a structure's name."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from copy import copy
from dataclasses import replace
from functools import reduce
from itertools import groupby, takewhile

from semiparse.codegen.products import filler_of, product_in_blas, product_in_kernel
from semiparse.codegen.schedule import (
    Loop,
    LoopKind,
    LoopNest,
    Schedule,
    Traversal,
    Variant,
    loops_over,
    time_shift,
)
from semiparse.codegen.storage import MANY_LABELS, Indexing, chart_storage
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.order import lookback
from semiparse.deduction.program import Order, Program, Step
from semiparse.deduction.rewrites import is_fusible
from semiparse.deduction.zones import Zone
from semiparse.semirings.algebra import Algebra

VECTOR_BYTES = 32
_ACCUMULATORS = 8  # Enough independent sums to hide the latency of an addition, and few enough for registers.
_CELLS_UNROLLED = {1: 4, 2: 2}  # By the number of components. More would only lengthen the code.


def choose_schedule(
    program: Program, algebra: Algebra, variant: Variant = Variant.PLAIN, staged: Collection[str] = ()
) -> Schedule:
    """Products with the parts that are `staged` are left to BLAS."""
    lanes, checkpointed = count_lanes(algebra), variant is Variant.CHECKPOINTED

    def nest_for(step: Step) -> LoopNest:
        if variant is Variant.GROUPED:
            return _in_group(program, step, algebra)
        nest = loop_nest(program, step, algebra)
        if matmul := product_in_blas(program, step, staged):
            return replace(_with_serial_cells(nest), matmul=matmul)
        # A product has scratch memory that a team could not share.
        has_products = algebra.supports_matmul and variant is not Variant.TEAM
        return _with_matmul(nest, program, algebra, checkpointed) if has_products else nest

    schedule = Schedule(
        program,
        lanes,
        prologue=tuple(map(nest_for, program.prologue)),
        wavefront=tuple(map(nest_for, program.steps)),
        epilogue=tuple(map(nest_for, program.epilogue)),
        storage=chart_storage(program, checkpointed),
        lookback=lookback(program) if checkpointed else None,
        group=lanes if variant is Variant.GROUPED else 1,
        is_for_team=variant is Variant.TEAM,
    )
    if algebra.has_vjps:
        return _keeping_previous(schedule)
    return replace(schedule, wavefront=tuple(_fused(schedule.wavefront)))


def count_lanes(algebra: Algebra) -> int:
    return VECTOR_BYTES // max(dtype.itemsize for dtype in algebra.dtypes)


# One sentence at a time: the lanes hold neighbouring cells or labels.


def loop_nest(program: Program, step: Step, algebra: Algebra) -> LoopNest:
    is_timed = step in program.steps
    nest = _on_positions(program, step, program.order if is_timed else None)
    if not (vector_label := _label_to_vectorise(step, algebra.can_reduce_lanes, nest.has_vector_of_cells)):
        return nest
    if nest.traversal is Traversal.DIAGONALS and not is_timed:
        nest = replace(nest, traversal=Traversal.ROWS, positions=loops_over(step.cell_positions))
    unrolls = bool(step.inner) and vector_label in step.cell_labels
    return replace(
        _with_serial_cells(nest),
        labels=loops_over(step.cell_labels, vector_label),
        terms=loops_over(step.summed, vector_label),
        unroll=max(1, _ACCUMULATORS // len(algebra.dtypes) ** 2) if unrolls else 1,
    )


def _on_positions(program: Program, step: Step, order: Order | None) -> LoopNest:
    """The nest as it is if no label is vectorised."""
    return _on_lines(program, step, order) if program.has_two_sequences else _on_spans(step, order)


def _on_spans(step: Step, order: Order | None) -> LoopNest:
    """Over one sequence, the lanes hold neighbouring start positions, if the step has several."""
    start, end = step.conclusion.span
    timed = end.name if order else None
    positions, labels, terms = [x for x in step.cell_positions if x != timed], *_serial_loops(step)
    if not start.is_variable:
        return LoopNest(step, order, timed, loops_over(positions), labels, terms, Traversal.ROWS)
    kind = LoopKind.SERIAL if step.zone.is_pinned(start.name) else LoopKind.VECTOR
    loops = (*(Loop(x) for x in positions if x != start.name), Loop(start.name, kind))
    shifts = dict.fromkeys(step.zone.variables, 1)
    return LoopNest(step, order, timed, loops, labels, terms, Traversal.DIAGONALS, shifts)


def _on_lines(program: Program, step: Step, order: Order | None) -> LoopNest:
    """Over two sequences, the lanes run along the last free position. The timed one makes up for it."""
    conclusion, zone = step.conclusion, step.zone
    weights = {x: time_shift(order or (), conclusion, {x: 1}) for x in step.cell_positions}
    ends = (index.name for start, end in conclusion.spans for index in (end, start))
    timed = next((x for x in ends if weights.get(x)), None)
    positions = sorted(
        (x for x in step.cell_positions if x != timed),
        key=lambda x: (not zone.is_pinned(x), step.sequences[x]),
    )
    shifts, line = {timed: 0} if timed else {}, None
    if positions and not zone.is_pinned(positions[-1]):
        line = positions[-1]
        shifts = {x: -weights[x] * abs(weights[line]) for x in shifts} | {line: weights[line] or 1}
    moving, storage = [x for x, shift in shifts.items() if shift], chart_storage(program)
    is_vectorised = not any(zone.is_pinned(x, set(shifts) - {x}) for x in moving) and not any(
        storage[atom.symbol].indexing is Indexing.BY_ANTIDIAGONAL and time_shift(program.order, atom, shifts)
        for atom in (conclusion, *step.premises)
        if atom.symbol in storage
    )
    loops = loops_over(positions, line if moving and is_vectorised else None)
    return LoopNest(step, order, timed, loops, *_serial_loops(step), Traversal.LINES, shifts)


def _serial_loops(step: Step) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    return loops_over(step.cell_labels), loops_over(step.summed)


def _label_to_vectorise(step: Step, may_be_summed: bool, has_alternative: bool) -> str | None:
    """A label with many values, or any if no position can be. The conclusion's needs no reduction."""
    last_axes = {x.name for atom in step.inner for x in atom.indices[-1:] if isinstance(x, Index)}
    summed = sorted(step.summed_labels, key=lambda x: (x not in last_axes, -step.labels[x].size))
    candidates = [*step.cell_labels[-1:], *summed * may_be_summed]
    wide = [x for x in candidates if step.labels[x].size >= MANY_LABELS]
    return next(iter(wide if wide or has_alternative else candidates), None)


def _with_serial_cells(nest: LoopNest) -> LoopNest:
    return replace(nest, positions=loops_over(loop.variable for loop in nest.positions))


def _with_matmul(nest: LoopNest, program: Program, algebra: Algebra, checkpointed: bool) -> LoopNest:
    """A product takes one cell at a time, and so must the step that fills its matrix."""
    step, plain = nest.step, _on_positions(program, nest.step, nest.order)
    matmul = product_in_kernel(program, step, has_rows=checkpointed or program.has_two_sequences)
    if not (matmul and _label_to_vectorise(step, False, plain.has_vector_of_cells)):
        return nest
    filler = filler_of(program, matmul.matrix)
    if not filler or loop_nest(program, filler, algebra).has_vector_of_cells:
        return nest
    return replace(nest, matmul=matmul)


def _fused(nests: Iterable[LoopNest]) -> Iterator[LoopNest]:
    """Merge the vector loops of the steps that `align_steps` has prepared, so that a cell is written once."""

    def key(nest: LoopNest) -> object:
        return nest.step.conclusion if nest.has_vector_of_cells and is_fusible(nest.step) else nest

    for _, (first, *others) in groupby(nests, key):
        if not others or first.step.accumulates:
            yield from (first, *others)
            continue
        steps = tuple(nest.step for nest in (first, *others))
        from_the_end = zip(*(reversed(step.premises) for step in steps), strict=False)
        common = [atoms[0] for atoms in takewhile(lambda atoms: len(set(atoms)) == 1, from_the_end)]
        zone = reduce(Zone.hull, (step.zone for step in steps))
        merged = Step(first.step.conclusion.symbol.name, first.step.conclusion, tuple(common[::-1]), zone)
        yield replace(first, step=merged, fused=steps)


def _keeping_previous(schedule: Schedule) -> Schedule:
    """The chain rule needs both operands of each ⊕, so each step that accumulates gets a table."""
    storage = dict(schedule.storage)

    def keeping(nest: LoopNest) -> LoopNest:
        if not nest.step.accumulates:
            return nest
        item, table = nest.step.conclusion.symbol, copy(nest.step.conclusion.symbol)
        table.name, storage[table] = f"before_{nest.step.name}", storage[item]
        return replace(nest, previous=Atom(table, nest.step.conclusion.indices))

    prologue, wavefront, epilogue = (
        tuple(map(keeping, x)) for x in (schedule.prologue, schedule.wavefront, schedule.epilogue)
    )
    return replace(schedule, prologue=prologue, wavefront=wavefront, epilogue=epilogue, storage=storage)


# A group of sentences: each lane holds one.


def has_few_labels(program: Program, n: int) -> bool:
    """Whether it is over spans, and at this length nearly all its terms are in steps that `fits_lanes`."""
    if program.has_two_sequences or program.inputs or all(step.growth[1][0] < 2 for step in program.steps):
        return False
    terms = {step: step.count_terms([n]) for step in program.prologue + program.steps}
    return sum(count for step, count in terms.items() if fits_lanes(step)) > 0.9 * sum(terms.values())


def fits_lanes(step: Step) -> bool:
    """Whether a step of a group's wavefront runs across the sentences. Otherwise it takes them in turn."""
    are_few = all(label.size < MANY_LABELS for label in step.labels.values())
    return are_few and not any(atom.computed for atom in step.premises)


def across_sentences(step: Step, order: Order | None, algebra: Algebra) -> LoopNest:
    nest = _on_spans(step, order)
    limits = (limit for x in step.summed_positions for side in step.limits(x) for limit in side)
    unrolls = nest.has_vector_of_cells and step.inner and all(limit.is_variable for limit in limits)
    copies = _CELLS_UNROLLED.get(len(algebra.dtypes), 1) if unrolls else 1
    return replace(_with_serial_cells(nest), sentences=LoopKind.VECTOR, cells_unrolled=copies)


def _in_group(program: Program, step: Step, algebra: Algebra) -> LoopNest:
    """A plain copy of a part is transposed into the lanes. What does not fit them takes sentences in turn."""
    if step in program.steps and fits_lanes(step):
        return across_sentences(step, program.order, algebra)
    axes = tuple(map(Index, step.zone.variables))
    is_copy = bool(axes) and [(isinstance(x.symbol, Part), x.indices) for x in step.premises] == [
        (True, axes)
    ]
    if is_copy and step in program.prologue and not step.summed and filler_of(program, step.conclusion):
        rows = LoopNest(step, None, None, loops_over(step.zone.variables), (), (), Traversal.ROWS)
        return replace(rows, sentences=LoopKind.VECTOR, transposes=True)
    # Neighbouring cells are not adjacent in a group's chart, so only a label may be vectorised.
    return replace(_with_serial_cells(loop_nest(program, step, algebra)), sentences=LoopKind.SERIAL)
