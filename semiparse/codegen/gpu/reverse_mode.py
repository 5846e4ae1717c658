"""The outside pass of a traced semiring on a GPU, by the chain rule through each ⊕ and ⊗.

A semiring need not have a division, so a term's adjoint cannot be read off the cell's value. Instead one
thread folds each cell's sum again, and then unwinds it. That leaves every term's adjoint in a table.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.layout import GpuLayout
from semiparse.codegen.gpu.outside import Backward
from semiparse.codegen.gpu.schedule import Gather, Source
from semiparse.codegen.gpu.threads import Share
from semiparse.codegen.layout import Chart
from semiparse.codegen.points import LoopPoint
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Program, Step, auxiliary_item
from semiparse.ir import Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.tracing.algebra import TracedAlgebra


def terms_layout(program: Program, longest: Sequence[Any]) -> GpuLayout:
    """For each step, a table with an entry for each term."""
    tables = ((step, _term_of(step)) for step in program.all_steps)
    return GpuLayout(
        replace(program, regions={x.symbol: step.zone.project(x.positions) for step, x in tables}), longest
    )


class ReverseMode(Backward):
    """It reads the goal's adjoint from `seed0`, `seed1`, ..., each (B)."""

    def __init__(self, context: GpuContext) -> None:
        assert isinstance(context.algebra, TracedAlgebra)
        self._algebra, dtypes = context.algebra, context.algebra.dtypes
        super().__init__(context, dtypes, outputs=range(len(dtypes)))
        self._terms = Chart(
            context.b, "terms", terms_layout(context.program, context.longest), dtypes, "terms_size"
        )

    def _seed(self) -> Element:
        b, dtypes = self._context.b, enumerate(self._dtypes)
        return tuple(
            b.array(f"seed{number}", dtype, rank=1)[self._context.sentence] for number, dtype in dtypes
        )

    def _prepare(self, gather: Gather, share: Share) -> None:
        """A term's entry holds the sum of the terms before it, and then its own adjoint."""
        context, b, algebra = self._context, self._context.b, self._algebra
        with b.if_(share.exists):
            total = Variables(b, "sum", algebra.constant(b, algebra.zero))
            for source in gather.sources:
                with context.threads.terms(source, share) as point:
                    self._terms[_term_of(source.step), point] = total.values
                    total.values = algebra.plus(total.values, context.product(source.step.premises, point))
            adjoint = Variables(b, "adjoint", self._adjoints[gather.entries.conclusion, share.point])
            for source in gather.sources[::-1]:
                with context.threads.terms(source, share, descends=True) as point:
                    entry, term = (_term_of(source.step), point), context.product(source.step.premises, point)
                    adjoint.values, self._terms[entry] = algebra.plus_vjp(
                        self._terms[entry], term, adjoint.values
                    )

    def _share(self, source: Source, point: LoopPoint) -> Element:
        premises, of_term = source.step.premises, self._terms[_term_of(source.step), point]
        factors = [self._context.product([atom], point) for atom in premises]
        return self._algebra.product_vjp(factors, of_term)[premises.index(source.atom)]


@cache
def _term_of(step: Step) -> Atom:
    return auxiliary_item("term", [(Index(x), step.sequences[x]) for x in step.zone.variables], step.labels)
