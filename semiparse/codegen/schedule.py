"""The schedule: how a program runs, as opposed to what it computes.

It fixes the order in time of the chart's cells, the order and the kind of every loop, the memory layout
of every table, and which steps are matrix products. `choose_schedule` derives
these choices from the program and the algebra, never from a structure's name.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property, reduce
from itertools import groupby, permutations, takewhile
from typing import Any, NamedTuple

from semiparse.codegen.storage import MANY_LABELS, Indexing, Storage, chart_storage
from semiparse.deduction.factoring import TYPICAL_LENGTH
from semiparse.deduction.indices import LENGTHS, Distance, Index
from semiparse.deduction.language import Atom, Item, Part, Symbol, Table
from semiparse.deduction.order import lookback, time_by_sequence
from semiparse.deduction.program import Order, Program, Step
from semiparse.deduction.rewrites import is_fusible
from semiparse.deduction.zones import Zone
from semiparse.semirings.algebra import Algebra

VECTOR_BYTES = 32
_ACCUMULATORS = 8  # Enough independent sums to hide the latency of an addition, and few enough for registers.
_LEAST_MATRIX = 100  # The entries that repay a vector's conversion to plain floats, for each position.
_CELLS_UNROLLED = {1: 4, 2: 2}  # By the number of components. More would only lengthen the code.


class LoopKind(StrEnum):
    SERIAL = auto()
    VECTOR = auto()  # One iteration in each lane.
    THREADS = auto()


class Variant(StrEnum):
    """The kinds of schedule. The solver chooses among them by the lengths."""

    PLAIN = auto()
    GROUPED = auto()  # Each lane has a sentence of its own. It needs `can_group`.
    CHECKPOINTED = auto()  # The chart holds only some time steps at once. The program must have a `lookback`.


class Traversal(StrEnum):
    """How a nest visits its cells."""

    ROWS = auto()  # A plain loop over each position.
    DIAGONALS = auto()  # The last of `positions` is the span's start, and the others are offsets from it.
    LINES = auto()  # Over two sequences. The last of `positions` and the `timed` one move together.


class Loop(NamedTuple):
    variable: str
    kind: LoopKind = LoopKind.SERIAL

    def __str__(self) -> str:
        return self.variable if self.kind is LoopKind.SERIAL else f"{self.variable}:{self.kind}"


class MatMul(NamedTuple):
    """The two premises of a sum Σₓ vector[..., x] × matrix[x, y]. Many cells read one matrix."""

    vector: Atom
    matrix: Atom

    def axes(self, step: Step) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The labels x and y, in the orders of the vector and of the conclusion."""
        summed = tuple(x for x in self.vector.variables if x in step.summed_labels)
        return summed, tuple(x for x in step.cell_labels if x in self.matrix.variables)


@dataclass(frozen=True, eq=False)
class LoopNest:
    """The loops of one step, from the outermost in: `positions`, `labels`, `terms`.

    At most one loop is a vector loop. Over a label, lane k holds that label plus k. Over a position, it holds
    the same rule moved by k × `shifts`: all positions by +1 over spans, (0, +1) along a row of two
    sequences, and (-1, +1) along an anti-diagonal.
    """

    step: Step
    order: Order | None  # It gives each cell its time step. None: all cells run at once.
    timed: str | None  # The position that the time determines.
    positions: tuple[Loop, ...]  # Over the conclusion's other positions.
    labels: tuple[Loop, ...]  # Over the conclusion's labels.
    terms: tuple[Loop, ...]  # Over the summed variables.
    traversal: Traversal
    shifts: Mapping[str, int] = field(default_factory=dict)
    unroll: int = 1  # How many vectors of labels are summed side by side.
    cells_unrolled: int = 1  # The same for neighbouring cells. It is a power of two.
    sentences: LoopKind | None = None  # The loop over a group of sentences, if a task has one.
    transposes: bool = False  # It copies a part row by row. The last of `positions` is the part's last axis.
    previous: Atom | None = None  # Where a step that accumulates keeps what the cell held before.
    matmul: MatMul | None = None
    fused: tuple[Step, ...] = ()  # Steps that share the loop. `step` then has their common premises.

    def own_premises(self, fused: Step) -> tuple[Atom, ...]:
        return fused.premises[: len(fused.premises) - len(self.step.premises)]

    def weight_in_time(self, variable: str) -> int:
        return _time_shift(self.order or (), self.step.conclusion, {variable: 1})

    @property
    def is_staged(self) -> bool:
        return bool(self.matmul and isinstance(self.matmul.matrix.symbol, Part))

    def split_at_labels(self) -> tuple[tuple[Loop, ...], LoopNest]:
        """The loops over summed positions, and a nest that adds the terms at one of those to the cell."""
        if not (count := len(self.step.summed_positions)):
            return (), self
        return self.terms[:count], replace(
            self, step=replace(self.step, accumulates=True), terms=self.terms[count:]
        )

    @property
    def has_vector_of_cells(self) -> bool:
        return any(loop.kind is LoopKind.VECTOR for loop in self.positions)

    @property
    def vector_label(self) -> str | None:
        loops = self.labels + self.terms
        return next((loop.variable for loop in loops if loop.kind is LoopKind.VECTOR), None)

    @property
    def reduces_lanes(self) -> bool:
        """Whether the lanes hold terms of one sum, and not separate cells."""
        return self.vector_label in self.step.summed_labels

    def __str__(self) -> str:
        cells, terms = (", ".join(map(str, loops)) for loops in (self.positions + self.labels, self.terms))
        clauses = [
            f"time = {_format_time(self.order, self.step.conclusion)}" if self.order else "",
            f"for {Loop('sentence', self.sentences)}" if self.sentences else "",
            f"for {cells}" if cells else "",
            f"sum over {terms}" if terms else "",
            f"{len(self.fused)} steps fused" if self.fused else "",
            f"unroll {self.unroll * self.cells_unrolled}" if self.unroll * self.cells_unrolled > 1 else "",
            "transposed" if self.transposes else "",
            f"as a product with the matrix {self.matmul.matrix}" if self.matmul else "",
            "in BLAS" if self.is_staged else "",
        ]
        return f"{self.step.name}: {'; '.join(filter(None, clauses)) or 'one cell'}"


@dataclass(frozen=True, eq=False)
class Schedule:
    """For each sentence: `prologue` once, `wavefront` for each time step, and `epilogue` once."""

    program: Program
    lanes: int
    prologue: tuple[LoopNest, ...]
    wavefront: tuple[LoopNest, ...]
    epilogue: tuple[LoopNest, ...]
    storage: Mapping[Symbol, Storage]  # For each item, in scratch memory that is private to a thread.
    lookback: int | None = None  # With checkpoints: how many earlier rows a time step needs.
    group: int = 1  # The sentences of one task. If there are several, each lane has one.

    @property
    def nests(self) -> tuple[LoopNest, ...]:
        return self.prologue + self.wavefront + self.epilogue

    @property
    def staged(self) -> list[LoopNest]:
        return [nest for nest in self.nests if nest.is_staged]

    @cached_property
    def parts_read(self) -> set[str]:
        """All but those that only BLAS reads."""
        own = (
            x
            for nest in self.nests
            for x in nest.step.premises
            if not (nest.is_staged and nest.matmul and x is nest.matmul.matrix)
        )
        staged = {nest.matmul.matrix.symbol.name for nest in self.staged if nest.matmul}
        return self.program.parts.keys() - (
            staged - {x.symbol.name for x in own if isinstance(x.symbol, Part)}
        )

    def with_sizes(self, sizes: Mapping[str, Any]) -> Schedule:
        """With the actual numbers of labels, which may be IR values, as the shapes of its tables."""
        return replace(self, program=replace(self.program, sizes=dict(sizes)))

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        tasks = Loop("sentence" if self.group == 1 else "group", LoopKind.THREADS)
        yield f"for {tasks}, with {self.lanes} lanes:"
        yield from (f"  {nest}" for nest in self.prologue)
        if self.wavefront:
            lengths = (
                str(Index(x)) for x, weight in zip(LENGTHS, self.program.order, strict=False) if weight
            )
            yield f"  for time from 0 to {'+'.join(lengths)}{', with checkpoints' * bool(self.lookback)}:"
        yield from (f"    {nest}" for nest in self.wavefront)
        yield from (f"  {nest}" for nest in self.epilogue)
        yield "tables, with the fastest axis last:"
        yield from (f"  {storage.format(item)}" for item, storage in self.storage.items())


def choose_schedule(
    program: Program, algebra: Algebra, variant: Variant = Variant.PLAIN, staged: Collection[str] = ()
) -> Schedule:
    """Vectorise over neighbouring cells or labels, or else over sentences, and give threads sentences."""
    lanes, checkpointed = count_lanes(algebra), variant is Variant.CHECKPOINTED
    if variant is Variant.GROUPED:
        return _keeping_previous(
            algebra,
            Schedule(
                program,
                lanes,
                prologue=tuple(_in_prologue_of_group(program, step, algebra) for step in program.prologue),
                wavefront=tuple(
                    across_sentences(step, program.order, algebra)
                    if fits_lanes(step)
                    else _by_sentence(program, step, algebra, is_timed=True)
                    for step in program.steps
                ),
                epilogue=tuple(_by_sentence(program, step, algebra) for step in program.epilogue),
                storage=chart_storage(program),
                group=lanes,
            ),
        )

    def nests(steps: Iterable[Step], is_timed: bool) -> tuple[LoopNest, ...]:
        plain = (_with_stage(loop_nest(program, step, algebra, is_timed), program, staged) for step in steps)
        return tuple(
            _with_matmul(nest, program, algebra, checkpointed or program.has_two_sequences) for nest in plain
        )

    return _keeping_previous(
        algebra,
        Schedule(
            program,
            lanes=lanes,
            prologue=nests(program.prologue, is_timed=False),
            wavefront=tuple((iter if algebra.has_vjps else _fused)(nests(program.steps, is_timed=True))),
            epilogue=nests(program.epilogue, is_timed=False),
            storage=chart_storage(program, checkpointed),
            lookback=lookback(program) if checkpointed else None,
        ),
    )


def _keeping_previous(algebra: Algebra, schedule: Schedule) -> Schedule:
    """The chain rule needs both operands of each ⊕, so each step that accumulates gets a table."""
    if not algebra.has_vjps:
        return schedule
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


def count_lanes(algebra: Algebra) -> int:
    return VECTOR_BYTES // max(dtype.itemsize for dtype in algebra.dtypes)


def can_group(program: Program) -> bool:
    """Whether it is over spans, and nearly all its terms can have a sentence in each lane."""
    if program.has_two_sequences or program.inputs or all(step.growth[1][0] < 2 for step in program.steps):
        return False
    terms = {step: step.count_terms([TYPICAL_LENGTH]) for step in program.steps}
    return sum(count for step, count in terms.items() if fits_lanes(step)) > 0.9 * sum(terms.values())


def fits_lanes(step: Step) -> bool:
    """Whether a step of a group's wavefront runs across the sentences. Otherwise it takes them in turn."""
    has_few_labels = all(label.size < MANY_LABELS for label in step.labels.values())
    return has_few_labels and not any(atom.computed for atom in step.premises)


def across_sentences(step: Step, order: Order | None, algebra: Algebra) -> LoopNest:
    nest = _on_spans(step, order)
    limits = (limit for x in step.summed_positions for side in step.limits(x) for limit in side)
    unrolls = nest.has_vector_of_cells and step.inner and all(limit.is_variable for limit in limits)
    return replace(
        nest,
        sentences=LoopKind.VECTOR,
        positions=loops_over(loop.variable for loop in nest.positions),
        cells_unrolled=_CELLS_UNROLLED.get(len(algebra.dtypes), 1) if unrolls else 1,
    )


def _by_sentence(program: Program, step: Step, algebra: Algebra, is_timed: bool = False) -> LoopNest:
    """Neighbouring cells are not adjacent in a group's chart, so only a label may be vectorised."""
    nest = loop_nest(program, step, algebra, is_timed)
    return replace(nest, sentences=LoopKind.SERIAL, positions=loops_over(x for x, _ in nest.positions))


def _in_prologue_of_group(program: Program, step: Step, algebra: Algebra) -> LoopNest:
    """A plain copy of a part is transposed into the lanes. Other steps run for one sentence at a time."""
    is_auxiliary, plain = step.conclusion.symbol not in program.items, tuple(map(Index, step.zone.variables))
    if not (
        is_auxiliary and plain and [atom.indices for atom in step.premises] == [plain] and not step.summed
    ):
        return _by_sentence(program, step, algebra)
    if not isinstance(step.premises[0].symbol, Part):
        return _by_sentence(program, step, algebra)
    loops = loops_over(step.zone.variables)
    return LoopNest(
        step, None, None, loops, (), (), Traversal.ROWS, sentences=LoopKind.VECTOR, transposes=True
    )


def loop_nest(program: Program, step: Step, algebra: Algebra, is_timed: bool = False) -> LoopNest:
    nest = _on_positions(program, step, program.order if is_timed else None)
    if not (vector_label := _label_to_vectorise(step, algebra.can_reduce_lanes, nest.has_vector_of_cells)):
        return nest
    if nest.traversal is Traversal.DIAGONALS and not is_timed:
        nest = replace(nest, traversal=Traversal.ROWS, positions=loops_over(step.cell_positions))
    unrolls = bool(step.inner) and vector_label in step.cell_labels
    return replace(
        nest,
        positions=loops_over(loop.variable for loop in nest.positions),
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
    weights = {x: _time_shift(order or (), conclusion, {x: 1}) for x in step.cell_positions}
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
        storage[atom.symbol].indexing is Indexing.BY_ANTIDIAGONAL and _time_shift(program.order, atom, shifts)
        for atom in (conclusion, *step.premises)
        if atom.symbol in storage
    )
    loops = loops_over(positions, line if moving and is_vectorised else None)
    return LoopNest(step, order, timed, loops, *_serial_loops(step), Traversal.LINES, shifts)


def _serial_loops(step: Step) -> tuple[tuple[Loop, ...], tuple[Loop, ...]]:
    return loops_over(step.cell_labels), loops_over(step.summed)


def _time_shift(order: Order, atom: Atom, shifts: Mapping[str, int]) -> int:
    """What the time of an item's entry gains if variables gain these shifts."""
    gains = [shifts.get(index.name, 0) if isinstance(index, Index) else 0 for index in atom.indices]
    return sum(time_by_sequence(order, atom.symbol, gains, lengths=(0, 0)))


def _format_time(order: Order, conclusion: Atom) -> str:
    widths = (Distance(end, start) for start, end in conclusion.spans)
    terms = zip(order, widths, LENGTHS, strict=False)
    return " + ".join(
        str(width) if w > 0 else f"{Index(length)}-({width})" for w, width, length in terms if w
    )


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


def loops_over(variables: Iterable[str], vectorised: str | None = None) -> tuple[Loop, ...]:
    """Serial loops, except that the one over `vectorised` is a vector loop, and innermost."""
    loops = (Loop(x, LoopKind.VECTOR if x == vectorised else LoopKind.SERIAL) for x in variables)
    return tuple(sorted(loops, key=lambda loop: loop.kind is LoopKind.VECTOR))


def _label_to_vectorise(step: Step, may_be_summed: bool, has_alternative: bool) -> str | None:
    """A label with many values, or any if no position can be. The conclusion's needs no reduction."""
    last_axes = {x.name for atom in step.inner for x in atom.indices[-1:] if isinstance(x, Index)}
    summed = sorted(step.summed_labels, key=lambda x: (x not in last_axes, -step.labels[x].size))
    candidates = [*step.cell_labels[-1:], *summed * may_be_summed]
    wide = [x for x in candidates if step.labels[x].size >= MANY_LABELS]
    return next(iter(wide if wide or has_alternative else candidates), None)


def _with_matmul(nest: LoopNest, program: Program, algebra: Algebra, has_rows: bool) -> LoopNest:
    step = nest.step
    if nest.matmul or not (algebra.supports_matmul and len(step.inner) == 2 and step.summed_labels):
        return nest
    matrix, vector = sorted(step.inner, key=lambda atom: not step.labels.keys() <= set(atom.variables))
    # Only an auxiliary item is sure to be filled whole, by one step.
    fillers = [each for each in program.all_steps if each.conclusion.symbol is matrix.symbol]
    is_matmul = bool(
        len(fillers) == 1
        and matrix.symbol not in program.items
        and is_matrix_product(program, step, vector, matrix)
        and isinstance(vector.symbol, Item)
        and step.labels.keys() & vector.variables == set(step.summed_labels)
        and math.prod(step.labels[x].size for x in step.summed_labels) >= MANY_LABELS
        and _label_to_vectorise(step, False, _on_positions(program, step, nest.order).has_vector_of_cells)
    )
    if is_matmul and matrix.positions:
        is_matmul = (
            not has_rows
            and math.prod(label.size for label in step.labels.values()) >= _LEAST_MATRIX
            and any(
                not step.zone.is_pinned(x, [x.name for x in matrix.positions]) for x in step.cell_positions
            )
            and not loop_nest(program, fillers[0], algebra, fillers[0] in program.steps).has_vector_of_cells
        )
    return replace(nest, matmul=MatMul(vector, matrix)) if is_matmul else nest


def staged_product(program: Program, step: Step, parts: Collection[str]) -> MatMul | None:
    """The step as a product with one of these parts, if BLAS could compute it for a whole batch."""
    if len(step.inner) == 2 and not step.summed_positions and not program.has_two_sequences:
        for vector, matrix in permutations(step.inner):
            is_matrix = (
                isinstance(matrix.symbol, Part) and matrix.symbol.name in parts and not matrix.positions
            )
            if (
                is_matrix
                and isinstance(vector.symbol, Table)
                and is_matrix_product(program, step, vector, matrix)
            ):
                return MatMul(vector, matrix)
    return None


def staged_matrices(program: Program, parts: Collection[str]) -> frozenset[Atom]:
    return frozenset(x.matrix for step in program.all_steps if (x := staged_product(program, step, parts)))


def _with_stage(nest: LoopNest, program: Program, parts: Collection[str]) -> LoopNest:
    matmul = staged_product(program, nest.step, parts)
    return (
        replace(nest, matmul=matmul, positions=loops_over(x for x, _ in nest.positions)) if matmul else nest
    )


def is_matrix_product(program: Program, step: Step, vector: Atom, matrix: Atom) -> bool:
    """Whether Σ vector × matrix is the step's sum, and the outside pass can do without its value."""
    labels = [index.ends[0].name for index in matrix.labels if isinstance(index, Index) and index.is_variable]
    is_whole_cell = step.conclusion.symbol not in program.accumulated_items and not step.summed_positions
    return (
        len(labels) == len(set(labels)) == len(matrix.labels)
        and set(step.summed_labels) <= set(labels) & set(vector.variables)
        and step.labels.keys() - set(vector.variables) == set(labels) - set(step.summed_labels) != set()
        and not vector.lookups
        and (is_whole_cell or not step.outer)
    )
