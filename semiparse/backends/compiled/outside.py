"""The outside pass: the goal's probability flows down the chart, to the items and then to the parts."""

from __future__ import annotations

import math
import operator
from itertools import combinations

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.layout import Chart
from semiparse.backends.compiled.loops import Place
from semiparse.deduction.language import Atom, Part
from semiparse.deduction.schedule import Program, Step
from semiparse.kernels import Kernel, Variables
from semiparse.semirings.scaled import Flow, Scaled


def gradient_kernel(program: Program, algebra: Scaled) -> Kernel:
    """It writes the total, and the last component of each part's flow to `gradient:name`, (B, N, ...).

    Those arrays must be contiguous.
    """
    inside = Inside("gradient", program, algebra)
    inside.write_total()
    Outside(inside, algebra)
    return inside.b.finish()


class Outside:
    def __init__(self, inside: Inside, algebra: Scaled) -> None:
        b, program = inside.b, inside.program
        self._b, self._inside, self._algebra = b, inside, algebra
        self._contested = {step.conclusion.symbol for step in program.all_steps if step.accumulates}
        self._credited_once = {part for part in program.parts.values() if _credited_once(part, program)}
        self._gradients = {}
        for name, part in program.parts.items():
            gradient = self._gradients[part] = b.array(f"gradient:{name}", algebra.dtype, part.rank + 1)
            with b.loop("row", 0, inside.size - 1) as row:
                b.checkpoint()
                gradient.clear(
                    (b.task, row, *[0] * (part.rank - 1)), math.prod([inside.size] * (part.rank - 1))
                )
        self._flows = Chart(b, "flow", inside.layout, algebra.flows)
        self._flows.fill([0.0] * len(algebra.flows))
        self._flows.goal = algebra.certainty(inside.chart.goal)
        b.barrier()
        for step, cell in inside.loops.sweep(program, backward=True):
            self._distribute(step, cell)

    def _distribute(self, step: Step, cell: Place) -> None:
        flow = self._flows[step.conclusion, cell]
        if step.inner or step.conclusion.symbol in self._contested:  # Otherwise the only term takes it all.
            flow = self._share_among_terms(step, cell, flow)
        for atom in step.outer:
            self._credit(atom, cell, flow)

    def _share_among_terms(self, step: Step, cell: Place, flow: Flow) -> Flow:
        """Credit the inner premises, and return how much of the flow came this step's way."""
        inside, algebra = self._inside, self._algebra
        ratio = algebra.ratio(flow, inside.chart[step.conclusion, cell])
        if step.outer:
            ratio = algebra.times(ratio, inside.product(step.outer, cell))
        nothing = [self._b.constant(0.0, dtype) for dtype in algebra.flows]
        passed = Variables(self._b, "passed", nothing, vector=cell.lanes is not None)
        with inside.loops.terms(step, cell) as term:
            share = algebra.share(ratio, inside.product(step.inner, term))
            for atom in step.inner:
                self._credit(atom, term, share)
            amounts = [term.only_at_work(amount, 0.0, among=cell) for amount in share]
            passed.values = map(operator.add, passed.values, amounts)
        return passed.values

    def _credit(self, atom: Atom, place: Place, flow: Flow) -> None:
        if not isinstance(atom.symbol, Part):
            self._flows.add_to(atom, place, flow)
            return
        gradient, entry = self._gradients[atom.symbol], (self._b.task, *place.subscripts(atom))
        if atom.symbol in self._credited_once:
            gradient[entry] = flow[-1]  # Unlike a sum, it need not wait for the entry to reach the cache.
        else:
            gradient.add_to(entry, flow[-1])


def _credited_once(part: Part, program: Program) -> bool:
    """Whether no entry of a part belongs to two terms or cells."""
    zones = []
    for step in program.all_steps:
        for atom in (atom for atom in step.premises if atom.symbol is part):
            loops = step.zone.variables if atom in step.inner else step.conclusion.variables
            if any(x not in atom.variables and not step.zone.is_pinned(x) for x in loops):
                return False
            zones.append(step.zone.project(atom.indices))
    return not any(first.meets(second) for first, second in combinations(zones, 2))
