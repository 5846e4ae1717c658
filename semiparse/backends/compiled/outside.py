"""The outside pass: the goal's probability flows down the chart, to the items and then to the parts."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from functools import partial, reduce
from itertools import combinations

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.layout import Chart
from semiparse.backends.compiled.place import LoopPoint
from semiparse.backends.compiled.products import MatrixProduct
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.program import Program, Step
from semiparse.ir import Kernel, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint, ExtendedFloat


def gradient_kernel(program: Program, algebra: ExtendedFloat, lanes: int | None = None) -> Kernel:
    """It writes the total, and the last component of each part's flow to `gradient:name`, (B, ...).

    Those arrays must be contiguous.
    """
    inside = Inside("gradient", program, algebra, lanes)
    inside.write_total()
    Outside(inside, algebra)
    return inside.b.finish()


class Outside:
    def __init__(self, inside: Inside, algebra: ExtendedFloat) -> None:
        b, program = inside.b, inside.program
        self._b, self._inside, self._algebra = b, inside, algebra
        self._contested = {step.conclusion.symbol for step in program.all_steps if step.accumulates}
        self._credited_once = {part for part in program.parts.values() if _credited_once(part, program)}
        self._gradients = {}
        for name, part in program.parts.items():
            gradient = b.array(f"gradient:{name}", algebra.dtype, part.rank + 1, contiguous=True)
            self._gradients[part], (rows, *others) = gradient, program.shape(part, inside.size)
            with b.loop("row", 0, rows - 1 if others else 0) as row:
                b.poll_interrupt()
                gradient.clear((b.task, row, *[0] * len(others)), math.prod(others or [rows]))
        self._flows = Chart(b, "flow", inside.layout, algebra.flows)
        self._flows.fill([0.0] * len(algebra.flows))
        self._flows.goal = algebra.seed(inside.chart.goal)
        for product in inside.matrix_products.values():
            product.start_outside()
        b.barrier()
        for step, cell in inside.loops.sweep(program, backward=True):
            for product in inside.products_with(step.conclusion.symbol):
                product.settle(self._flows)
            if step in inside.matrix_products:
                self._multiply(inside.matrix_products[step], cell)
            else:
                self._distribute(step, cell, inside.vectors_at_once if step.inner else 1)

    def _multiply(self, product: MatrixProduct, cell: LoopPoint) -> None:
        step = product.step
        sure = product.divide(cell, partial(self._ratio, step))
        with self._b.if_(sure):
            product.distribute(cell, self._flows)
            for place in self._inside.loops.labels(step, cell):
                for atom in step.outer:
                    self._credit(atom, place, [self._flows[step.conclusion, place]])
        with self._b.if_(~sure, unlikely=True):
            self._distribute(step, cell, vectors=1)

    def _distribute(self, step: Step, cell: LoopPoint, vectors: int) -> None:
        for block in self._inside.loops.labels(step, cell, vectors):
            if step.inner or step.conclusion.symbol in self._contested:
                flows = self._share_among_terms(step, block)
            else:  # The only term takes it all.
                flows = [self._flows[step.conclusion, place] for place in block.each_vector()]
            for atom in step.outer:
                self._credit(atom, block, flows)

    def _ratio(self, step: Step, cell: LoopPoint) -> Element:
        """What turns a product of the inner premises into its share of the cell's flow."""
        inside, algebra = self._inside, self._algebra
        ratio = algebra.ratio(self._flows[step.conclusion, cell], inside.chart[step.conclusion, cell])
        return algebra.times(ratio, inside.product(step.outer, cell)) if step.outer else ratio

    def _share_among_terms(self, step: Step, block: LoopPoint) -> list[Adjoint]:
        """Credit the inner premises, and return how much of each vector's flow came this step's way."""
        inside, algebra, cells = self._inside, self._algebra, block.each_vector()
        ratios, in_lanes = [self._ratio(step, cell) for cell in cells], block.along in step.summed_labels
        nothing = [self._b.constant(0.0, dtype) for dtype in algebra.flows]
        totals = [
            Variables(self._b, "passed", nothing, vector=in_lanes or bool(block.vectors)) for _ in cells
        ]
        self._b.barrier()
        for terms in inside.loops.terms(step, block):
            places = terms.each_vector()
            pairs = zip(ratios, places, strict=True)
            shares = [algebra.share(ratio, inside.product(step.inner, term)) for ratio, term in pairs]
            for atom in step.inner:
                self._credit(atom, terms, shares, apart=_keeps_lanes_apart(step, atom, block))
            for passed, cell, term, share in zip(totals, cells, places, shares, strict=True):
                amounts = [term.masked(amount, 0.0, among=cell) for amount in share]
                passed.values = map(operator.add, passed.values, amounts)
        return [tuple(each.reduce_sum() if in_lanes else each for each in passed.values) for passed in totals]

    def _credit(self, atom: Atom, block: LoopPoint, flows: Sequence[Adjoint], apart: bool = False) -> None:
        """Lanes add to an entry in turn, so the sums need no atomics, and come out the same on every run."""
        if not apart:
            self._b.barrier()
        credits = list(zip(block.each_vector(), flows, strict=True))
        if block.vectors and not block.moving_axes(atom):  # Every lane has read the one entry.
            amounts = ([place.masked(amount, 0.0) for amount in flow] for place, flow in credits)
            credits = [
                (block, tuple(reduce(operator.add, each).reduce_sum() for each in zip(*amounts, strict=True)))
            ]
        for place, flow in credits:
            if not isinstance(atom.symbol, Part):
                self._flows.accumulate(atom, place, flow)
                continue
            gradient, entry = self._gradients[atom.symbol], (self._b.task, *place.subscripts(atom))
            if atom.symbol in self._credited_once:
                gradient[entry] = flow[-1]  # Unlike a sum, it need not wait for the entry to reach the cache.
            else:
                gradient.accumulate(entry, flow[-1])


def _keeps_lanes_apart(step: Step, atom: Atom, block: LoopPoint) -> bool:
    """Whether all the terms that credit one entry of this premise lie in one lane."""
    if sum(other.symbol is atom.symbol for other in step.inner) > 1:
        return False
    in_lanes = {block.along} if block.along else step.cell_positions
    return any(index.name in in_lanes for index in atom.indices if isinstance(index, Index))


def _credited_once(part: Part, program: Program) -> bool:
    """Whether no entry of a part belongs to two terms or cells."""
    zones = []
    for step in program.all_steps:
        for atom in (atom for atom in step.premises if atom.symbol is part):
            loops = {*step.conclusion.variables, *(step.summed if atom in step.inner else ())}
            free = (
                x for x in loops.difference(atom.variables) if x in step.labels or not step.zone.is_pinned(x)
            )
            if atom.distances or any(free):
                return False
            zones.append(step.zone.project(atom.positions))
    return not any(first.intersects(second) for first, second in combinations(zones, 2))
