"""What a GPU's kernel writes after the inside pass. The arrays are as on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator

from semiparse.codegen.backtrace import Backtrace, FirstBest
from semiparse.codegen.context import KernelContext
from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.schedule import Gather
from semiparse.codegen.gpu.threads import limits
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import loops_over
from semiparse.deduction.program import Step
from semiparse.ir import F64, I64, WARP, Operand, Variables, minimum, where
from semiparse.semirings.algebra import Element


def emit_total(context: GpuContext) -> None:
    b, is_defined = context.b, context.is_defined()
    with b.if_(b.thread == 0):
        for number, value in enumerate(context.algebra.lower(context.goal)):
            result = where(is_defined, value, math.nan) if value.dtype.kind == "f" else value
            b.array(f"total{number}", value.dtype, rank=1)[context.sentence] = result


def emit_chart_export(context: GpuContext) -> None:
    b, algebra, planned = context.b, context.algebra, context.schedule.program
    phase = [Gather(planned.every_entry(item), None, ()) for item in planned.items]
    for gather, share in context.threads.shares(phase, None):
        item, entry = gather.table, gather.entries.conclusion
        with b.if_(share.exists):
            for number, value in enumerate(algebra.lower(context.chart[entry, share.point])):
                array = b.array(f"item{number}:{item.name}", value.dtype, item.rank + 1)
                array[context.sentence, *share.point.indices(entry)] = value


def clear_best_tree(context: GpuContext) -> None:
    with context.threads.each("slot", context.b.integer("capacity")) as slot:
        _clear_slot(context, slot)


def emit_best_tree(context: GpuContext) -> None:
    """One warp's work. The score is in float64, and is NaN if the tree has more entries than fit."""
    b = context.b
    with b.if_(b.thread < WARP):
        (best,), backtrace = context.algebra.lower(context.goal), _WarpBacktrace(context)
        best = where(context.is_defined(), best, math.nan)
        with b.if_(abs(best) < math.inf):
            backtrace.emit(FirstBest(b, best.dtype), tree=0)
        with b.if_(b.thread == 0):
            fits = backtrace.most.value <= b.integer("capacity")
            b.array("scores", F64, rank=2)[0, context.sentence] = where(fits, best.to(F64), math.nan)
            with b.if_(~fits), b.loop("slot", 0, b.integer("capacity") - 1) as slot:
                _clear_slot(context, slot)


def on_one_thread(emit: Callable[[KernelContext], None], context: GpuContext) -> None:
    with context.b.if_(context.b.thread == 0):
        emit(context)


def _clear_slot(context: GpuContext, slot: Operand) -> None:
    for number in range(len(context.program.parts)):
        context.b.array("entries", I64, rank=3)[number, context.sentence, slot] = -1


class _WarpBacktrace(Backtrace):
    """The threads share the values of a step's last summed variable, and agree on the first best one."""

    def __init__(self, context: GpuContext) -> None:
        super().__init__(context, WARP)
        self._threads = context.threads

    def _candidates(self, step: Step, cell: LoopPoint, outer: Element, total: Element) -> Iterator[LoopPoint]:
        if not step.summed:
            yield cell
            return
        b, context, x = self._b, self._context, step.summed[-1]
        for point in context.loops.nested(step, loops_over(step.summed[:-1]), cell):
            first, last = limits(step, x, point)
            found = Variables(b, "found", [b.value(last)])
            with b.loop(x, b.thread + first, last, WARP) as at:
                (score,) = context.algebra.times(context.product(step.inner, point.bind(x, at)), outer)
                found.values = [where(score >= total[0], minimum(at, *found.values), *found.values)]
            self._threads.combine(found, WARP, lambda own, other: (minimum(*own, *other),))
            yield point.bind(x, *found.values)
