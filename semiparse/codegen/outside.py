"""The outside pass: reverse-mode differentiation of the inside pass.

An entry's adjoint is the expected number of times that a derivation uses it, so those of the parts are the
marginals. The goal's is 1. The steps run in reverse, and each term of a sum adds

    adjoint(conclusion) × term / conclusion

to the adjoint of each of its premises.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations

from semiparse.codegen.context import KernelContext
from semiparse.codegen.inside import emit_wavefront
from semiparse.codegen.layout import Chart
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest, Traversal, across_sentences
from semiparse.codegen.transpose import RowBuffer
from semiparse.deduction.indices import Index
from semiparse.deduction.language import GOAL, Atom, Comparison, Part, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.ir import Buffer, DType, Operand, Value, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint, LogAlgebra


def emit_outside(context: KernelContext) -> None:
    """Write the last component of each part's adjoint to `gradient:name`, a contiguous (B, ...)."""
    algebra = context.algebra
    assert isinstance(algebra, LogAlgebra)
    parts = list[Symbol](context.program.parts.values())
    with context.each_sentence():
        gradients = {part: _zeroed_gradient(context, part, algebra.adjoint_dtypes[-1]) for part in parts}
    adjoints = Chart(context.b, "adjoint", context.chart.layout, algebra.adjoint_dtypes)
    backward = _Backward(context, algebra, adjoints, gradients)
    backward.clear_adjoints()
    adjoints[GOAL, context.loops.point({})] = algebra.seed(context.goal)
    for matmul in context.matmuls.values():
        matmul.prepare_backward()
    context.b.barrier()

    if context.checkpoints:
        for first, last in context.checkpoints.backward(adjoints, partial(emit_wavefront, context)):
            with context.b.if_(last == context.last_time):
                backward.emit_nests(context.schedule.epilogue)
            backward.emit_wavefront(first, last)
            for matmul in context.matmuls.values():
                matmul.flush_pending()
    else:
        backward.emit_nests(context.schedule.epilogue)
        backward.emit_wavefront(0, context.last_time)
    backward.emit_nests(context.schedule.prologue)


def _zeroed_gradient(context: KernelContext, part: Symbol, dtype: DType) -> Buffer:
    b, (rows, *others) = context.b, context.program.shape(part, context.padded) or [1]
    gradient = b.array(f"gradient:{part.name}", dtype, part.rank + 1, contiguous=True)
    with b.loop("row", 0, rows - 1 if others else 0) as row:
        b.poll_interrupt()
        start: tuple[Operand, ...] = (context.sentence, row, *[0] * len(others))
        gradient.clear(start[: part.rank + 1], math.prod(others or [rows]))
    return gradient


class _Backward:
    """Emits the backward code of one step at a time."""

    def __init__(
        self, context: KernelContext, algebra: LogAlgebra, adjoints: Chart, gradients: dict[Symbol, Buffer]
    ) -> None:
        self._context, self._b, self._algebra = context, context.b, algebra
        self._adjoints, self._gradients = adjoints, gradients
        program = context.program
        self._read_once = {part for part in gradients if _is_read_once(part, program)}
        self._read_once |= {item for item in program.regions if _is_copy_read_once(item, program)}
        if any(nest.transposes for nest in context.schedule.prologue):
            self._row = RowBuffer(self._b, "gradient_row", algebra.adjoint_dtypes[-1], context.sentences)

    def clear_adjoints(self) -> None:
        """A group's tables are mostly gaps, so there it pays to loop over their regions."""
        context, zero = self._context, [0.0] * self._adjoints.components
        if context.schedule.group == 1:
            self._adjoints.fill(zero)
            return
        for item in (item for item in context.program.regions if item not in self._read_once):
            nest = across_sentences(context.program.every_entry(item), None, self._algebra)
            for cell in context.loops.cells(nest):
                for point in context.loops.nested(nest.step, nest.labels, cell):
                    self._adjoints[nest.step.conclusion, point] = zero

    def emit_wavefront(self, first: Operand, last: Operand) -> None:
        with self._b.loop("time", last, first, -1) as time:
            self.emit_nests(self._context.schedule.wavefront, time)

    def emit_nests(self, nests: Sequence[LoopNest], time: Value | None = None) -> None:
        for nest, cell in self._context.sweep(nests[::-1], time):
            for matmul in self._context.matmuls_with(nest.step.conclusion.symbol):
                matmul.finish_matrix_adjoint(self._adjoints)
            if nest.transposes:
                self._emit_row(nest, cell)
            elif nest.matmul:
                self._emit_matmul(nest, cell)
            elif nest.fused:
                self._emit_fused(nest, cell)
            else:
                self._emit_step(nest, cell, nest.unroll)

    def _emit_step(self, nest: LoopNest, cell: LoopPoint, unroll: int) -> None:
        step = nest.step
        for block in self._context.loops.nested(step, nest.labels, cell, unroll):
            if step.inner or step.conclusion.symbol in self._context.program.accumulated_items:
                adjoints = self._emit_terms(nest, block)
            else:  # The cell has one term, which gets its whole adjoint.
                adjoints = [self._adjoints[step.conclusion, point] for point in block.each_vector()]
            for atom in step.outer:
                self._accumulate(atom, block, adjoints)

    def _emit_row(self, nest: LoopNest, outer: LoopPoint) -> None:
        (part,), x, row = nest.step.premises, nest.positions[-1].variable, self._context.row_at(nest, outer)
        with self._b.loop(x, row.first, row.last) as at:
            self._row[at] = self._adjoints[nest.step.conclusion, outer.bind(x, at)][-1]
        self._row.add_to(self._gradients[part.symbol], row)

    def _emit_fused(self, nest: LoopNest, cell: LoopPoint) -> None:
        context, algebra, ratio = self._context, self._algebra, self._ratio(nest.step, cell)
        zero = [self._b.constant(0.0, dtype) for dtype in algebra.adjoint_dtypes]
        total = Variables(self._b, "shares", zero, vector=True)
        for step, point in context.loops.fused_steps(nest, cell):
            share = algebra.share(ratio, context.product(nest.own_premises(step), point))
            for atom in nest.own_premises(step):
                self._accumulate(atom, point, [share])
            total.values = map(operator.add, total.values, [point.masked(amount, 0.0) for amount in share])
        for atom in nest.step.premises:
            self._accumulate(atom, cell, [total.values])

    def _emit_matmul(self, nest: LoopNest, cell: LoopPoint) -> None:
        step, matmul = nest.step, self._context.matmuls[nest]
        is_accurate = matmul.load_ratios(cell, partial(self._ratio, step))
        with self._b.if_(is_accurate):
            matmul.backward(cell, self._adjoints)
            for point in self._context.loops.nested(step, nest.labels, cell):
                for atom in step.outer:
                    self._accumulate(atom, point, [self._adjoints[step.conclusion, point]])
        with self._b.if_(~is_accurate, unlikely=True):
            self._emit_step(nest, cell, unroll=1)

    def _ratio(self, step: Step, cell: LoopPoint) -> Element:
        """adjoint(conclusion) × outer premises / conclusion: all that is constant over the terms."""
        context, algebra = self._context, self._algebra
        ratio = algebra.ratio(self._adjoints[step.conclusion, cell], context.chart[step.conclusion, cell])
        return algebra.times(ratio, context.product(step.outer, cell)) if step.outer else ratio

    def _emit_terms(self, nest: LoopNest, block: LoopPoint) -> list[Adjoint]:
        """Add each term's share to its inner premises, and return their sums, which outer premises get."""
        context, algebra, step, cells = self._context, self._algebra, nest.step, block.each_vector()
        ratios = [self._ratio(step, cell) for cell in cells]
        zero = [self._b.constant(0.0, dtype) for dtype in algebra.adjoint_dtypes]
        is_vector = nest.reduces_lanes or bool(block.vectors)
        sums = [Variables(self._b, "shares", zero, vector=is_vector) for _ in cells if step.outer]
        self._b.barrier()
        for terms in context.loops.nested(step, nest.terms, block):
            points = terms.each_vector()
            pairs = zip(ratios, points, strict=True)
            shares = [algebra.share(ratio, context.product(step.inner, term)) for ratio, term in pairs]
            for atom in step.inner:
                self._accumulate(atom, terms, shares, race_free=_is_race_free(nest, atom))
            for total, cell, term, share in zip(sums, cells, points, shares, strict=False):
                amounts = [term.masked(amount, 0.0, within=cell) for amount in share]
                total.values = map(operator.add, total.values, amounts)
        return [tuple(x.reduce_sum() if nest.reduces_lanes else x for x in total.values) for total in sums]

    def _accumulate(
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
            if not isinstance(atom.symbol, Part) and atom.symbol in self._read_once:
                self._adjoints[atom, point] = adjoint
                continue
            if not isinstance(atom.symbol, Part):
                self._adjoints.accumulate(atom, point, adjoint)
                continue
            gradient, entry = self._gradients[atom.symbol], (point.sentence, *point.subscripts(atom))
            if atom.symbol in self._read_once:
                gradient[entry] = adjoint[-1]  # Unlike +=, a store need not wait for a cache miss.
            else:
                gradient.accumulate(entry, adjoint[-1])


def _is_race_free(nest: LoopNest, atom: Atom) -> bool:
    """Whether all the terms that update one entry of this premise are in the same lane."""
    if sum(other.symbol is atom.symbol for other in nest.step.inner) > 1 or atom.lookups:
        return False
    if nest.traversal is Traversal.LINES and nest.has_vector_of_cells:
        return False
    vectorised = {nest.vector_label} if nest.vector_label else nest.step.cell_positions
    return any(index.name in vectorised for index in atom.indices if isinstance(index, Index))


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
