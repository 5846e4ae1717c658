"""The outside pass of the log semiring.

An entry's adjoint is the expected number of times that a derivation uses it, so those of the parts are the
marginals. The goal's is 1. The steps run in reverse, and each term of a sum adds

    adjoint(conclusion) × term / conclusion

to the adjoint of each of its premises.
"""

from __future__ import annotations

import operator
from functools import partial

from semiparse.codegen.backward import Backward
from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest, Traversal
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Step
from semiparse.ir import Operand, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint, LogAlgebra


class Outside(Backward):
    """The parts' gradients are the last component of their adjoints."""

    def __init__(self, context: CpuContext) -> None:
        assert isinstance(context.algebra, LogAlgebra)
        self._algebra = context.algebra
        super().__init__(context, self._algebra.adjoint_dtypes, outputs=[-1])
        self._batched = [matmul for matmul in context.matmuls.values() if not matmul.matrix.positions]
        for matmul in self._batched:
            matmul.declare_backward()

    def begin(self) -> None:
        super().begin()
        for matmul in self._batched:
            matmul.prepare_backward()
        self._b.barrier()

    def flush(self) -> None:
        """Leave no update of a matrix's adjoint pending."""
        for matmul in self._batched:
            matmul.flush_pending()

    def finish_matrices(self, step: Step) -> None:
        """Complete the adjoint of any matrix that the step has filled, before it passes that on."""
        for matmul in self._batched:
            if matmul.matrix.symbol is step.conclusion.symbol:
                matmul.finish_matrix_adjoint(self._adjoints)

    def pass_to_outer_premises(self, step: Step, point: LoopPoint) -> None:
        """For a step that has all the terms of its cell."""
        for atom in step.outer:
            self.accumulate(atom, point, [self._adjoints[step.conclusion, point]])

    def _seed(self) -> Adjoint:
        return self._algebra.seed(self._context.goal)

    def _emit_wavefront(self, first: Operand, last: Operand) -> None:
        super()._emit_wavefront(first, last)
        if self._context.checkpoints:
            self.flush()

    def _emit_nest(self, nest: LoopNest, cell: LoopPoint) -> None:
        self.finish_matrices(nest.step)
        if nest.matmul:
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
                self.accumulate(atom, block, adjoints)

    def _emit_fused(self, nest: LoopNest, cell: LoopPoint) -> None:
        context, algebra, ratio = self._context, self._algebra, self.ratio(nest.step, cell)
        zero = [self._b.constant(0.0, dtype) for dtype in algebra.adjoint_dtypes]
        total = Variables(self._b, "shares", zero, vector=True)
        for step, point in context.loops.fused_steps(nest, cell):
            share = algebra.share(ratio, context.product(nest.own_premises(step), point))
            for atom in nest.own_premises(step):
                self.accumulate(atom, point, [share])
            total.values = map(operator.add, total.values, [point.masked(amount, 0.0) for amount in share])
        for atom in nest.step.premises:
            self.accumulate(atom, cell, [total.values])

    def _emit_matmul(self, nest: LoopNest, cell: LoopPoint) -> None:
        step, matmul = nest.step, self._context.matmuls[nest]
        loops, (positions, at_one) = self._context.loops, nest.split_at_labels()
        for terms in loops.nested(step, positions, cell):
            is_accurate = matmul.load_ratios(terms, partial(self.ratio, step))
            with self._b.if_(is_accurate):
                matmul.backward(terms, self._adjoints)
                for point in loops.nested(step, nest.labels, terms) if step.outer else ():
                    self.pass_to_outer_premises(step, point)
            with self._b.if_(~is_accurate, unlikely=True):
                self._emit_step(at_one, terms, unroll=1)

    def ratio(self, step: Step, cell: LoopPoint) -> Element:
        """adjoint(conclusion) × outer premises / conclusion: all that is constant over the terms."""
        context, algebra = self._context, self._algebra
        ratio = algebra.ratio(self._adjoints[step.conclusion, cell], context.chart[step.conclusion, cell])
        return algebra.times(ratio, context.product(step.outer, cell)) if step.outer else ratio

    def _emit_terms(self, nest: LoopNest, block: LoopPoint) -> list[Adjoint]:
        """Add each term's share to its inner premises, and return their sums, which outer premises get."""
        context, algebra, step, cells = self._context, self._algebra, nest.step, block.each_vector()
        ratios = [self.ratio(step, cell) for cell in cells]
        zero = [self._b.constant(0.0, dtype) for dtype in algebra.adjoint_dtypes]
        is_vector = nest.reduces_lanes or bool(block.vectors)
        sums = [Variables(self._b, "shares", zero, vector=is_vector) for _ in cells if step.outer]
        self._b.barrier()
        for terms in context.loops.nested(step, nest.terms, block):
            points = terms.each_vector()
            pairs = zip(ratios, points, strict=True)
            shares = [algebra.share(ratio, context.product(step.inner, term)) for ratio, term in pairs]
            for atom in step.inner:
                self.accumulate(atom, terms, shares, race_free=_is_race_free(nest, atom))
            for total, cell, term, share in zip(sums, cells, points, shares, strict=False):
                amounts = [term.masked(amount, 0.0, within=cell) for amount in share]
                total.values = map(operator.add, total.values, amounts)
        return [tuple(x.reduce_sum() if nest.reduces_lanes else x for x in total.values) for total in sums]


def _is_race_free(nest: LoopNest, atom: Atom) -> bool:
    """Whether all the terms that update one entry of this premise are in the same lane."""
    if sum(other.symbol is atom.symbol for other in nest.step.inner) > 1 or atom.lookups:
        return False
    if nest.traversal is Traversal.LINES and nest.has_vector_of_cells:
        return False
    vectorised = {nest.vector_label} if nest.vector_label else nest.step.cell_positions
    return any(index.name in vectorised for index in atom.indices if isinstance(index, Index))
