"""The schedule: how a program runs, as opposed to what it computes.

It fixes the order in time of the chart's cells, the order and the kind of every loop, the memory layout
of every table, and which steps are matrix products. `choose_schedule` derives
these choices from the program and the algebra, never from a structure's name.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from typing import NamedTuple

from semiparse.deduction.indices import Distance
from semiparse.deduction.language import Atom, Item, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.deduction.zones import Zone
from semiparse.semirings.algebra import Algebra

VECTOR_BYTES = 32
MANY_LABELS = 5  # This many fill more than half a vector of float32.
_ACCUMULATORS = 8  # Enough independent sums to hide the latency of an addition, and few enough for registers.


class LoopKind(StrEnum):
    SERIAL = auto()
    VECTOR = auto()  # One iteration in each lane.
    THREADS = auto()


class Loop(NamedTuple):
    variable: str
    kind: LoopKind = LoopKind.SERIAL

    def __str__(self) -> str:
        return self.variable if self.kind is LoopKind.SERIAL else f"{self.variable}:{self.kind}"


class MatMul(NamedTuple):
    """The two premises of a sum Σₓ vector[..., x] × matrix[x, y], where the matrix has no position."""

    vector: Atom
    matrix: Atom


@dataclass(frozen=True, eq=False)
class LoopNest:
    """The loops of one step, from the outermost in: `positions`, `labels`, `terms`.

    At most one loop is a vector loop. Over a position, lane m holds the same rule shifted m words to
    the right: all its positions grow by m. Over a label, lane m holds that label plus m.
    """

    step: Step
    time: Distance | None  # The cells at which this equals t run in time step t. None: all run at once.
    positions: tuple[Loop, ...]  # Over the conclusion's positions, except the one that `time` determines.
    labels: tuple[Loop, ...]  # Over the conclusion's labels.
    terms: tuple[Loop, ...]  # Over the summed variables.
    by_diagonals: bool  # The last of `positions` is the span's start, and the others are offsets from it.
    unroll: int = 1  # How many vectors of labels are summed side by side.
    matmul: MatMul | None = None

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
            f"time = {self.time}" if self.time else "",
            f"for {cells}" if cells else "",
            f"sum over {terms}" if terms else "",
            f"unroll {self.unroll}" if self.unroll > 1 else "",
            f"as a product with the matrix {self.matmul.matrix}" if self.matmul else "",
        ]
        return f"{self.step.name}: {'; '.join(filter(None, clauses)) or 'one cell'}"


class Storage(NamedTuple):
    """The layout of one table. It lists the table's axes from the fastest in memory to the slowest."""

    inner_labels: tuple[int, ...]
    positions: tuple[int, ...]  # The first is the start. The others are stored as offsets from it.
    outer_labels: tuple[int, ...]
    region: Zone | None  # The positions that need memory, or None for all.


@dataclass(frozen=True, eq=False)
class Schedule:
    """For each sentence: `prologue` once, `wavefront` for time = 0..n, and `epilogue` once."""

    program: Program
    batch: LoopKind  # The loop over the sentences.
    lanes: int
    prologue: tuple[LoopNest, ...]
    wavefront: tuple[LoopNest, ...]
    epilogue: tuple[LoopNest, ...]
    storage: Mapping[Symbol, Storage]  # For each item, in scratch memory that is private to a thread.

    @property
    def nests(self) -> tuple[LoopNest, ...]:
        return self.prologue + self.wavefront + self.epilogue

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        yield f"for {Loop('sentence', self.batch)}, with {self.lanes} lanes:"
        yield from (f"  {nest}" for nest in self.prologue)
        if self.wavefront:
            yield "  for time from 0 to n:"
        yield from (f"    {nest}" for nest in self.wavefront)
        yield from (f"  {nest}" for nest in self.epilogue)
        yield "tables, with the fastest axis last:"
        for item, (inner_labels, positions, outer_labels, _) in self.storage.items():
            names = dict(enumerate(item.axes))
            names |= {axis: f"{names[axis]}-{names[positions[0]]}" for axis in positions[1:]}
            axes = reversed(inner_labels + positions + outer_labels)
            yield f"  {item.name}[{', '.join(names[axis] for axis in axes)}]"


def choose_schedule(program: Program, algebra: Algebra) -> Schedule:
    """Fill the chart by width, vectorise over neighbouring spans or labels, and give threads sentences."""

    def nests(steps: Iterable[Step], by_width: bool) -> tuple[LoopNest, ...]:
        return tuple(_with_matmul(loop_nest(step, algebra, by_width), program, algebra) for step in steps)

    return Schedule(
        program,
        batch=LoopKind.THREADS,
        lanes=VECTOR_BYTES // max(dtype.itemsize for dtype in algebra.dtypes),
        prologue=nests(program.prologue, by_width=False),
        wavefront=nests(program.steps, by_width=True),
        epilogue=nests(program.epilogue, by_width=False),
        storage={item: choose_storage(program, item, region) for item, region in program.regions.items()},
    )


def loop_nest(step: Step, algebra: Algebra, by_width: bool = False) -> LoopNest:
    start, end = step.conclusion.span
    vector_label = _label_to_vectorise(step, algebra.can_reduce_lanes)
    by_diagonals = start.is_variable and (by_width or vector_label is None)
    positions = [x for x in step.cell_positions if not (by_width and x == end.name)]
    if by_diagonals:
        kind = LoopKind.VECTOR if vector_label is None and _can_vectorise_start(step) else LoopKind.SERIAL
        position_loops = (*(Loop(x) for x in positions if x != start.name), Loop(start.name, kind))
    else:
        position_loops = loops_over(positions)
    unrolls = bool(step.inner) and vector_label in step.cell_labels
    return LoopNest(
        step,
        time=Distance(end, start) if by_width else None,
        positions=position_loops,
        labels=loops_over(step.cell_labels, vector_label),
        terms=loops_over(step.summed, vector_label),
        by_diagonals=by_diagonals,
        unroll=max(1, _ACCUMULATORS // len(algebra.dtypes) ** 2) if unrolls else 1,
    )


def loops_over(variables: Iterable[str], vectorised: str | None = None) -> tuple[Loop, ...]:
    """Serial loops, except that the one over `vectorised` is a vector loop, and innermost."""
    loops = (Loop(x, LoopKind.VECTOR if x == vectorised else LoopKind.SERIAL) for x in variables)
    return tuple(sorted(loops, key=lambda loop: loop.kind is LoopKind.VECTOR))


def choose_storage(program: Program, symbol: Symbol, region: Zone | None = None) -> Storage:
    """Make the axis that the lanes run along the fastest: the last label, or else the start of the span."""
    labels, axes = symbol.label_axes[::-1], symbol.position_axes
    is_span = isinstance(symbol, Item) and not symbol.is_anchored
    if isinstance(symbol, Item) and is_span:
        start, end = symbol.span_axes
        axes = (start, *(axis for axis in axes if axis not in (start, end)), end)
    if labels and is_span and program.shape(symbol, 0)[labels[0]] < MANY_LABELS:
        return Storage((), axes, labels, region)
    return Storage(labels, axes, (), region)


def _can_vectorise_start(step: Step) -> bool:
    """Whether the step applies at neighbouring start positions, which can then fill a vector."""
    start = step.conclusion.span[0]
    return start.is_variable and not step.zone.is_pinned(start.name)


def _label_to_vectorise(step: Step, may_be_summed: bool) -> str | None:
    """A label with many values, or any if the step cannot shift. The conclusion's needs no reduction."""
    last_axes = {atom.indices[-1].ends[0].name for atom in step.inner}
    summed = sorted(step.summed_labels, key=lambda x: (x not in last_axes, -step.labels[x].size))
    candidates = [*step.cell_labels[-1:], *summed * may_be_summed]
    wide = [x for x in candidates if step.labels[x].size >= MANY_LABELS]
    return next(iter(wide if wide or _can_vectorise_start(step) else candidates), None)


def _with_matmul(nest: LoopNest, program: Program, algebra: Algebra) -> LoopNest:
    step = nest.step
    if not (algebra.supports_matmul and len(step.inner) == 2 and len(step.summed) == 1):
        return nest
    constant = {each.conclusion.symbol for each in program.prologue if not each.conclusion.positions}
    (summed,), (vector, matrix) = step.summed, sorted(step.inner, key=lambda atom: atom.symbol in constant)
    is_matmul = (
        step.conclusion.symbol not in program.accumulated_items
        and matrix.symbol in constant
        and set(matrix.variables) == step.labels.keys()
        and isinstance(vector.symbol, Item)
        and step.labels.keys() & vector.variables == {summed}
        and step.labels[summed].size >= MANY_LABELS
        and _label_to_vectorise(step, may_be_summed=False)
    )
    return replace(nest, matmul=MatMul(vector, matrix)) if is_matmul else nest
