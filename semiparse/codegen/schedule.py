"""The schedule: how a program runs, as opposed to what it computes.

It fixes the order in time of the chart's cells, the order and the kind of every loop, the memory layout
of every table, and which steps are matrix products. `scheduler.py` makes those choices.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Any, NamedTuple

from semiparse.codegen.products import MatMul
from semiparse.codegen.storage import Storage
from semiparse.deduction.indices import LENGTHS, Distance, Index
from semiparse.deduction.language import Atom, Part, Symbol
from semiparse.deduction.order import time_by_sequence
from semiparse.deduction.program import Order, Program, Step


class LoopKind(StrEnum):
    SERIAL = auto()
    VECTOR = auto()  # One iteration in each lane.
    THREADS = auto()


class Variant(StrEnum):
    """The kinds of schedule. The solver chooses among them by the lengths."""

    PLAIN = auto()
    GROUPED = auto()  # Each lane has a sentence of its own.
    TEAM = auto()  # Several threads share the cells of one sentence.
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
        return time_shift(self.order or (), self.step.conclusion, {variable: 1})

    @property
    def is_staged(self) -> bool:
        return bool(self.matmul and isinstance(self.matmul.matrix.symbol, Part))

    def split_at_labels(self) -> tuple[tuple[Loop, ...], LoopNest]:
        """The loops over summed positions, and a nest that adds the terms at one of those to the cell."""
        if not (count := len(self.step.summed_positions)):
            return (), self
        adding = replace(self.step, accumulates=True)
        return self.terms[:count], replace(self, step=adding, terms=self.terms[count:])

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
    storage: Mapping[Symbol, Storage]  # For each item, in scratch memory.
    lookback: int | None = None  # With checkpoints: how many earlier rows a time step needs.
    group: int = 1  # The sentences of one task. If there are several, each lane has one.
    is_for_team: bool = False  # Whether several threads share each time step of one sentence.

    @property
    def nests(self) -> tuple[LoopNest, ...]:
        return self.prologue + self.wavefront + self.epilogue

    @property
    def staged(self) -> list[LoopNest]:
        return [nest for nest in self.nests if nest.is_staged]

    @cached_property
    def parts_read(self) -> set[str]:
        """All but those that only BLAS reads."""
        reads = Counter(atom.symbol for nest in self.nests for atom in nest.step.premises)
        staged = Counter(nest.matmul.matrix.symbol for nest in self.staged if nest.matmul)
        return {name for name, part in self.program.parts.items() if not 0 < staged[part] == reads[part]}

    def with_sizes(self, sizes: Mapping[str, Any]) -> Schedule:
        """With the actual numbers of labels, which may be IR values, as the shapes of its tables."""
        return replace(self, program=replace(self.program, sizes=dict(sizes)))

    def __str__(self) -> str:
        return "\n".join(self._lines())

    def _lines(self) -> Iterator[str]:
        tasks = Loop(
            "group" if self.group > 1 else "member" if self.is_for_team else "sentence", LoopKind.THREADS
        )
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


def loops_over(variables: Iterable[str], vectorised: str | None = None) -> tuple[Loop, ...]:
    """Serial loops, except that the one over `vectorised` is a vector loop, and innermost."""
    loops = (Loop(x, LoopKind.VECTOR if x == vectorised else LoopKind.SERIAL) for x in variables)
    return tuple(sorted(loops, key=lambda loop: loop.kind is LoopKind.VECTOR))


def time_shift(order: Order, atom: Atom, shifts: Mapping[str, int]) -> int:
    """What the time of an item's entry gains if variables gain these shifts."""
    gains = [shifts.get(index.name, 0) if isinstance(index, Index) else 0 for index in atom.indices]
    return sum(time_by_sequence(order, atom.symbol, gains, lengths=(0, 0)))


def _format_time(order: Order, conclusion: Atom) -> str:
    widths = (Distance(end, start) for start, end in conclusion.spans)
    terms = zip(order, widths, LENGTHS, strict=False)
    return " + ".join(
        str(width) if w > 0 else f"{Index(length)}-({width})" for w, width, length in terms if w
    )
