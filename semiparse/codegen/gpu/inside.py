"""The inside pass on a GPU. An entry is the sum of the terms of all the steps that conclude it."""

from __future__ import annotations

from collections.abc import Mapping

from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.products import Product
from semiparse.codegen.gpu.schedule import Phase, Source
from semiparse.codegen.points import LoopPoint
from semiparse.deduction.program import Step
from semiparse.ir import Value, Variables
from semiparse.semirings.algebra import Element


class Inside:
    def __init__(self, context: GpuContext, products: Mapping[Step, Product]) -> None:
        self._context, self._products = context, products

    def emit_phase(self, phase: Phase, time: Value | None) -> None:
        context, b, algebra = self._context, self._context.b, self._context.algebra
        for gather, share in context.threads.shares(phase, time):
            if gather.prepares and (step := gather.sources[0].product):
                self._products[step].write_vector(gather.sources[0], share)
                continue
            total = Variables(b, "sum", algebra.constant(b, algebra.zero))
            for source in gather.sources:
                with context.threads.terms(source, share) as point:
                    total.values = algebra.plus(total.values, self._term(source, point))
            context.threads.combine(total, share.lanes, algebra.plus)
            with b.if_(share.stores):
                context.chart[gather.entries.conclusion, share.point] = algebra.normalise(total.values)

    def _term(self, source: Source, point: LoopPoint) -> Element:
        """In the backtrace's order, which must find a term that equals the cell."""
        context, step = self._context, source.step
        if source.product:
            outer = [context.product([atom], point) for atom in source.product.outer]
            return context.algebra.product(context.b, [self._products[source.product].result(point), *outer])
        factors = [context.product(atoms, point) for atoms in (step.inner, step.outer) if atoms]
        return context.algebra.product(context.b, factors)
