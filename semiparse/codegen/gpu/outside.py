"""The outside pass on a GPU. An entry's adjoint is the sum of its shares of all the terms that read it."""

from __future__ import annotations

import math
import operator
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

from semiparse.codegen.backward import gradient_name
from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.products import Product
from semiparse.codegen.gpu.schedule import Gather, Phase, Source
from semiparse.codegen.gpu.threads import Share
from semiparse.codegen.points import LoopPoint
from semiparse.deduction.language import GOAL, Item, Symbol
from semiparse.deduction.program import Step
from semiparse.ir import Buffer, DType, Value, Variables, where
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint, LogAlgebra


class Backward(ABC):
    """An adjoint has these `dtypes`. Those of its components that are `outputs` are the parts' gradients."""

    def __init__(self, context: GpuContext, dtypes: Sequence[DType], outputs: Iterable[int]) -> None:
        self._context, self._dtypes, self._adjoints = context, dtypes, context.new_chart("adjoint", dtypes)
        stored = [(k, x, context.retry.dtype if context.retry else dtypes[x]) for k, x in enumerate(outputs)]
        self._gradients: dict[Symbol, dict[int, Buffer]] = {
            part: {
                x: context.b.array(gradient_name(k, name), dtype, part.rank + 1, True)
                for k, x, dtype in stored
            }
            for name, part in context.program.parts.items()
        }

    def begin(self) -> None:
        """Clear the gradients, whose rows are contiguous, and seed the goal."""
        context, b, is_defined = self._context, self._context.b, self._context.is_defined()
        for part, gradients in self._gradients.items():
            with context.threads.each(
                "entry", math.prod(context.program.shape(part, context.padded))
            ) as flat:
                at = [0] * (part.rank - 1) + [flat] if part.rank else []
                for gradient in gradients.values():
                    gradient[context.sentence, *at] = where(
                        is_defined, b.constant(0, gradient.dtype), math.nan
                    )
        with b.if_(b.thread == 0):
            self._adjoints[GOAL, context.loops.point({})] = [
                where(is_defined, x, math.nan) for x in self._seed()
            ]

    def emit_phase(self, phase: Phase, time: Value | None) -> None:
        for gather, share in self._context.threads.shares(phase, time):
            emit = self._prepare if gather.prepares else self._scatter if gather.open_axes else self._gather
            emit(gather, share)

    @abstractmethod
    def _seed(self) -> Adjoint:
        """The goal's adjoint."""

    @abstractmethod
    def _prepare(self, gather: Gather, share: Share) -> None:
        """From a cell's adjoint, store what `_share` needs."""

    @abstractmethod
    def _share(self, source: Source, point: LoopPoint) -> Adjoint:
        """What one term adds to the adjoint of the source's atom."""

    def _gather(self, gather: Gather, share: Share) -> None:
        context, b, entry = self._context, self._context.b, gather.entries.conclusion
        total = Variables(b, "shares", [b.constant(0.0, dtype) for dtype in self._dtypes])
        for source in gather.sources:
            with context.threads.terms(source, share) as point:
                total.values = _added(total.values, self._share(source, point))
        context.threads.combine(total, share.lanes, _added)
        with b.if_(share.stores):
            if isinstance(gather.table, Item):
                self._adjoints[entry, share.point] = total.values
            for component, gradient in self._gradients.get(gather.table, {}).items():
                gradient[context.sentence, *share.point.indices(entry)] = total.values[component].to(
                    gradient.dtype
                )

    def _scatter(self, gather: Gather, share: Share) -> None:
        """A label follows from an input or a distance, so one thread adds to all its entries, in order."""
        context, entry, is_item = self._context, gather.entries.conclusion, isinstance(gather.table, Item)
        if is_item:
            with context.threads.terms(Source(gather.entries, entry, gather.open_axes), share) as point:
                self._adjoints[entry, point] = [0.0] * len(self._dtypes)
        for source in gather.sources:
            with context.threads.terms(source, share) as point:
                amounts, at = self._share(source, point), point.indices(source.atom)
                if is_item:
                    self._adjoints.accumulate(source.atom, point, amounts)
                for component, gradient in self._gradients.get(gather.table, {}).items():
                    gradient.accumulate((context.sentence, *at), amounts[component].to(gradient.dtype))


class Outside(Backward):
    """In the log semiring, a term's share is adjoint(conclusion) × term / conclusion."""

    def __init__(self, context: GpuContext, products: Mapping[Step, Product]) -> None:
        assert isinstance(context.algebra, LogAlgebra)
        self._algebra, self._products = context.algebra, products
        super().__init__(context, self._algebra.adjoint_dtypes, outputs=[-1])

    def _seed(self) -> Adjoint:
        return self._algebra.seed(self._context.goal)

    def _prepare(self, gather: Gather, share: Share) -> None:
        context, (source,) = self._context, gather.sources
        assert source.product
        with context.threads.terms(source, share) as cell:
            factors = [self._ratio(source, cell), *(context.product([x], cell) for x in source.product.outer)]
            self._products[source.product].write_ratio(cell, self._algebra.product(context.b, factors))

    def _share(self, source: Source, point: LoopPoint) -> Adjoint:
        if source.product:
            return self._products[source.product].share(point)
        if source.is_whole_cell:
            return self._adjoints[source.step.conclusion, point]
        return self._algebra.share(
            self._ratio(source, point), self._context.product(source.step.premises, point)
        )

    def _ratio(self, source: Source, point: LoopPoint) -> Element:
        cell = source.step.conclusion, point
        return self._algebra.ratio(self._adjoints[cell], self._context.chart[cell])


def _added(a: Adjoint, b: Adjoint) -> Adjoint:
    return tuple(map(operator.add, a, b))
