"""What the outside passes share: they run the steps in reverse, and add to the adjoints of the premises."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from functools import partial, reduce
from itertools import combinations

from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.inside import emit_wavefront
from semiparse.codegen.layout import Chart
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest
from semiparse.codegen.transpose import RowBuffer
from semiparse.deduction.language import GOAL, Atom, Comparison, Part, Symbol
from semiparse.deduction.program import Program
from semiparse.ir import DType, Operand, Value
from semiparse.semirings.log_algebra import Adjoint


def gradient_name(number: int, part: str) -> str:
    """The parameter for one of a part's gradients, (B, ...), whose rows must be contiguous."""
    return f"gradient{number or ''}:{part}"


class Backward(ABC):
    """An adjoint has these `dtypes`. Those of its components that are `outputs` are the parts' gradients."""

    def __init__(self, context: CpuContext, dtypes: Sequence[DType], outputs: Iterable[int]) -> None:
        b, program = context.b, context.program
        self._context, self._b, self._outputs = context, b, list(outputs)
        self._adjoints = Chart(b, "adjoint", context.chart.layout, dtypes)
        parts = list[Symbol](x for name, x in program.parts.items() if name in context.schedule.parts_read)
        numbered = list(enumerate(dtypes[k] for k in self._outputs))
        self._gradients = {
            part: [
                b.array(gradient_name(k, part.name), dtype, part.rank + 1, contiguous=True)
                for k, dtype in numbered
            ]
            for part in parts
        }
        self._read_once = {part for part in parts if _is_read_once(part, program)}
        self._read_once |= {item for item in program.regions if _is_copy_read_once(item, program)}
        if any(nest.transposes for nest in context.schedule.prologue):
            self._rows = [RowBuffer(b, f"gradient_row{k}", dtype, context.sentences) for k, dtype in numbered]

    def begin(self) -> None:
        context = self._context
        context.fill(self._adjoints, [0.0] * self._adjoints.components, skipped=self._read_once)
        with context.each_sentence():
            self._adjoints[GOAL, context.loops.point({})] = self._seed()
        self._b.barrier()

    def emit(self) -> None:
        context = self._context
        with context.each_sentence():
            self.clear_gradients()
        self.begin()
        if context.checkpoints:
            for first, last in context.checkpoints.backward(self._adjoints, partial(emit_wavefront, context)):
                with self._b.if_(last == context.last_time):
                    self.emit_nests(context.schedule.epilogue)
                self._emit_wavefront(first, last)
        else:
            self.emit_nests(context.schedule.epilogue)
            self._emit_wavefront(0, context.last_time)
        self.emit_nests(context.schedule.prologue)

    @abstractmethod
    def _seed(self) -> Adjoint:
        """The goal's adjoint."""

    @abstractmethod
    def _emit_nest(self, nest: LoopNest, cell: LoopPoint) -> None:
        """Pass the adjoints of a cell, with all its labels, on to its premises."""

    def clear_gradients(self) -> None:
        b, context = self._b, self._context
        for part, gradients in self._gradients.items():
            rows, *others = context.program.shape(part, context.padded) or [1]
            with b.loop("row", *context.loops.own_share(rows if others else 1)) as row:
                b.poll_interrupt()
                start: tuple[Operand, ...] = (context.sentence, row, *[0] * len(others))
                for gradient in gradients:
                    gradient.clear(start[: part.rank + 1], math.prod(others or [rows]))

    def _emit_wavefront(self, first: Operand, last: Operand) -> None:
        with self._b.loop("time", last, first, -1) as time:
            self.emit_nests(self._context.schedule.wavefront, time)

    def emit_nests(self, nests: Sequence[LoopNest], time: Value | None = None) -> None:
        """From the last to the first."""
        for nest, cell in self._context.sweep(nests[::-1], time):
            (self._emit_row if nest.transposes else self._emit_nest)(nest, cell)

    def _emit_row(self, nest: LoopNest, outer: LoopPoint) -> None:
        (part,), x, row = nest.step.premises, nest.positions[-1].variable, self._context.row_at(nest, outer)
        with self._b.loop(x, row.first, row.last) as at:
            adjoint = self._adjoints[nest.step.conclusion, outer.bind(x, at)]
            for buffer, component in zip(self._rows, self._outputs, strict=True):
                buffer[at] = adjoint[component]
        for buffer, gradient in zip(self._rows, self._gradients[part.symbol], strict=True):
            buffer.add_to(gradient, row)

    def accumulate(
        self, atom: Atom, block: LoopPoint, adjoints: Sequence[Adjoint], race_free: bool = False
    ) -> None:
        """Add to a premise's adjoint. Barriers order the lanes' updates, so results repeat bit for bit."""
        if isinstance(atom.symbol, Comparison):
            return
        if not race_free:
            self._b.barrier()
        updates = list(zip(block.each_vector(), adjoints, strict=True))
        if block.vectors and not block.varies(atom):  # Every lane has read the same entry.
            amounts = ([point.masked(amount, 0.0) for amount in adjoint] for point, adjoint in updates)
            components = zip(*amounts, strict=True)
            updates = [(block, tuple(reduce(operator.add, each).reduce_sum() for each in components))]
        for point, adjoint in updates:
            self._add(atom, point, adjoint)

    def _add(self, atom: Atom, point: LoopPoint, adjoint: Adjoint) -> None:
        """An entry that is read once gets a store, which unlike += need not wait for a cache miss."""
        stores = atom.symbol in self._read_once
        if not isinstance(atom.symbol, Part):
            if stores:
                self._adjoints[atom, point] = adjoint
            else:
                self._adjoints.accumulate(atom, point, adjoint)
            return
        entry = point.sentence, *point.subscripts(atom)
        for gradient, component in zip(self._gradients[atom.symbol], self._outputs, strict=True):
            if stores:
                gradient[entry] = adjoint[component]
            else:
                gradient.accumulate(entry, adjoint[component])


def _is_copy_read_once(item: Symbol, program: Program) -> bool:
    """Whether it is filled in the prologue, and each entry occurs in exactly one term of the wavefront."""
    reads = [(step, atom) for step in program.all_steps for atom in step.premises if atom.symbol is item]
    return (
        any(step.conclusion.symbol is item for step in program.prologue)
        and not item.label_axes
        and all(step in program.steps for step, _ in reads)
        and [step.zone.project(atom.positions) for step, atom in reads] == [program.regions[item]]
        and _is_read_once(item, program)
    )


def _is_read_once(part: Symbol, program: Program) -> bool:
    """Whether each entry of a part occurs in at most one term of one cell."""
    zones = []
    for step in program.all_steps:
        for atom in (atom for atom in step.premises if atom.symbol is part):
            loops = {*step.conclusion.variables, *(step.summed if atom in step.inner else ())}
            free = (
                x for x in loops.difference(atom.variables) if x in step.labels or not step.zone.is_pinned(x)
            )
            if atom.computed or any(free):
                return False
            zones.append(step.zone.project(atom.positions))
    return not any(first.intersects(second) for first, second in combinations(zones, 2))
