"""The outside pass of a traced semiring, by the chain rule through each ⊕ and ⊗.

A semiring need not have a division, so a term's adjoint cannot be read off the cell's value. Instead each
sum is folded again, with its terms and partial sums on a stack, and the stack is then unwound.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from semiparse.codegen.backward import Backward
from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest, Schedule
from semiparse.deduction.language import Atom
from semiparse.ir import Buffer, Lanes, Operand, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.tracing.algebra import TracedAlgebra


def term_stack_size(schedule: Schedule, longest: Sequence[int]) -> int:
    def most_terms(nest: LoopNest) -> int:
        step, labels = nest.step, (nest.step.labels[x].size for x in nest.step.summed_labels)
        extents = step.zone.over(step.cell_positions + step.summed_positions).extents()
        # A loop covers the ranges of all the lanes, which may move in opposite directions.
        positions = (
            int(min(extents[x], max(longest) + 1)) + 2 * schedule.lanes for x in step.summed_positions
        )
        return math.prod([*positions, *labels, nest.cells_unrolled])

    return schedule.lanes * max(map(most_terms, schedule.nests), default=0)


class ReverseMode(Backward):
    """It reads the goal's adjoint from `seed0`, `seed1`, ..., each (B)."""

    def __init__(self, context: CpuContext) -> None:
        assert isinstance(context.algebra, TracedAlgebra)
        self._algebra, dtypes = context.algebra, context.algebra.dtypes
        super().__init__(context, dtypes, outputs=range(len(dtypes)))
        self._terms, self._partial_sums = (
            [self._b.scratch(f"{name}{k}", dtype, "term_stack_size") for k, dtype in enumerate(dtypes)]
            for name in ("terms", "partial_sums")
        )

    def _seed(self) -> Element:
        dtypes, sentence = enumerate(self._algebra.dtypes), self._context.sentence
        return tuple(self._b.array(f"seed{number}", dtype, rank=1)[sentence] for number, dtype in dtypes)

    def _emit_nest(self, nest: LoopNest, cell: LoopPoint) -> None:
        step, algebra = nest.step, self._algebra
        for block in self._context.loops.nested(step, nest.labels, cell):
            cells, by_factor = block.each_vector(), []
            count, sums = self._fold(nest, block) if step.inner else (0, [])
            for number, point in enumerate(cells):
                factors = [*sums[number : number + 1], *self._values(step.outer, point)]
                adjoint = self._adjoints[step.conclusion, point]
                if nest.previous:  # The earlier steps get what is left of the cell's adjoint.
                    operands = self._context.chart[nest.previous, point], algebra.product(self._b, factors)
                    self._adjoints[step.conclusion, point], adjoint = algebra.plus_vjp(*operands, adjoint)
                by_factor.append(algebra.product_vjp(factors, adjoint))
            adjoints = list(zip(*by_factor, strict=True))
            for atom, own in zip(step.outer, adjoints[len(sums[:1]) :], strict=True):
                self.accumulate(atom, block, own)
            if step.inner:
                self._unwind(block, count, adjoints[0])
                self._emit_terms(nest, block)

    def _fold(self, nest: LoopNest, block: LoopPoint) -> tuple[Operand, list[Element]]:
        """Fill the stack. It returns the number of terms, and the sum for each vector of the block."""
        b, algebra, cells = self._b, self._algebra, block.each_vector()
        count, zero = b.variable("count", 0), algebra.constant(b, algebra.zero)
        sums = [Variables(b, "sum", zero, vector=bool(block.vectors)) for _ in cells]
        b.barrier()
        for terms in self._context.loops.nested(nest.step, nest.terms, block):
            for at, total, cell, point in zip(
                self._level(block, count.value), sums, cells, terms.each_vector(), strict=True
            ):
                product = self._context.product(nest.step.inner, point)
                term = tuple(point.masked(*pair, within=cell) for pair in zip(product, zero, strict=True))
                _store(self._terms, at, term)
                _store(self._partial_sums, at, total.values)
                total.values = algebra.plus(total.values, term)
            count.value += 1
        return count.value, [total.values for total in sums]

    def _unwind(self, block: LoopPoint, count: Operand, adjoints: Sequence[Element]) -> None:
        """Replace each term on the stack by its adjoint."""
        of_sums = [Variables(self._b, "adjoint", each, vector=bool(block.vectors)) for each in adjoints]
        with self._b.loop("term", count - 1, 0, -1) as term:
            for at, of_sum in zip(self._level(block, term), of_sums, strict=True):
                operands = _load(self._partial_sums, at), _load(self._terms, at)
                of_sum.values, of_term = self._algebra.plus_vjp(*operands, of_sum.values)
                _store(self._terms, at, of_term)

    def _emit_terms(self, nest: LoopNest, block: LoopPoint) -> None:
        step, count = nest.step, self._b.variable("count", 0)
        for terms in self._context.loops.nested(step, nest.terms, block):
            by_factor = [
                self._algebra.product_vjp(self._values(step.inner, point), _load(self._terms, at))
                for at, point in zip(self._level(block, count.value), terms.each_vector(), strict=True)
            ]
            for atom, adjoints in zip(step.inner, zip(*by_factor, strict=True), strict=True):
                self.accumulate(atom, terms, adjoints)
            count.value += 1

    def _values(self, atoms: Sequence[Atom], point: LoopPoint) -> list[Element]:
        return [self._context.product([atom], point) for atom in atoms]

    def _level(self, block: LoopPoint, term: Operand) -> list[Operand | Lanes]:
        """Where the stack has a term, for each vector of the block."""
        b, copies = self._b, block.copies
        starts = [(term * copies + copy) * b.lanes for copy in range(copies)]
        return [Lanes(b, 0, b.lanes - 1) + start if block.vectors else start for start in starts]


def _load(buffers: Sequence[Buffer], at: Operand | Lanes) -> Element:
    return tuple(buffer[at] for buffer in buffers)


def _store(buffers: Sequence[Buffer], at: Operand | Lanes, element: Element) -> None:
    for buffer, value in zip(buffers, element, strict=True):
        buffer[at] = value
