"""The inside pass, with which every kernel starts. Each step fills its cells with

conclusion ⊕= (⊕ over the summed variables of ⊗ inner premises) ⊗ outer premises
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest
from semiparse.ir import Operand, Value, Variables
from semiparse.semirings.algebra import Element


def emit_inside(context: CpuContext, zero_fill: bool) -> None:
    """Fill the chart. With `zero_fill`, entries that no step writes are the semiring's zero."""
    emit_setup(context, zero_fill)
    emit_nests(context, context.schedule.prologue)
    if context.checkpoints:
        context.checkpoints.emit_inside(partial(emit_wavefront, context))
    elif context.schedule.wavefront:
        emit_wavefront(context, 0, context.last_time)
    emit_nests(context, context.schedule.epilogue)


def emit_setup(context: CpuContext, zero_fill: bool = False) -> None:
    """What must be done before the prologue."""
    if context.gold:
        context.gold.clear()
        with context.each_sentence():
            context.gold.mark(context.loops.point({}))
    if not (zero_fill or context.program.needs_zero_fill):
        return
    if (layout := context.chart.layout).has_rows:  # Each row is filled in its time step.
        context.chart.fill(context.algebra.zero, count=layout.rows_start)
    else:
        context.fill(context.chart, context.algebra.zero)


def emit_wavefront(context: CpuContext, first: Operand, last: Operand) -> None:
    """The time steps from `first` to `last`."""
    layout = context.chart.layout
    with context.b.loop("time", first, last) as time:
        if layout.has_rows:
            context.chart.fill(context.algebra.zero, layout.row(time), layout.row_size)
        emit_nests(context, context.schedule.wavefront, time)


def emit_total(context: CpuContext) -> None:
    """Write the goal's value to `total0`, `total1`, ..., each (B)."""
    with context.each_sentence():
        for number, value in enumerate(context.algebra.lower(context.goal)):
            context.b.array(f"total{number}", value.dtype, rank=1)[context.sentence] = value


def emit_chart_export(context: CpuContext) -> None:
    """Write each item's values to `item0:name`, `item1:name`, ..., each (B, ...)."""
    b, algebra = context.b, context.algebra
    for item in context.program.items:
        arrays = [
            b.array(f"item{number}:{item.name}", dtype, item.rank + 1)
            for number, dtype in enumerate(algebra.result_dtypes)
        ]
        for atom, point in context.every_entry(item):
            for array, value in zip(arrays, algebra.lower(context.chart[atom, point]), strict=True):
                array[point.sentence, *point.subscripts(atom)] = value


def emit_nests(context: CpuContext, nests: Iterable[LoopNest], time: Value | None = None) -> None:
    for nest, cell in context.sweep(nests, time):
        if nest.transposes:
            for point, value in context.transposed_entries(nest, cell):
                context.chart[nest.step.conclusion, point] = context.algebra.normalise(value)
        elif nest.matmul:
            _emit_matmul(context, nest, cell)
        elif nest.fused:
            _emit_fused(context, nest, cell)
        else:
            _emit_step(context, nest, cell, nest.unroll)
        for matmul in context.matmuls_with(nest.step.conclusion.symbol):
            matmul.prepare_matrix(nest.step.conclusion, cell)


def _emit_fused(context: CpuContext, nest: LoopNest, cell: LoopPoint) -> None:
    algebra = context.algebra
    total = Variables(context.b, "sum", algebra.constant(context.b, algebra.zero), vector=True)
    for step, point in context.loops.fused_steps(nest, cell):
        before, term = total.values, context.product(nest.own_premises(step), point)
        after = algebra.first_term(term) if step is nest.fused[0] else algebra.plus(before, term)
        total.values = [point.masked(*pair) for pair in zip(after, before, strict=True)]
    # In the backtrace's order, which must find a term that equals the cell.
    common = [context.product([atom], cell) for atom in nest.step.premises]
    value = algebra.product(context.b, [total.values, *common])
    context.chart[nest.step.conclusion, cell] = algebra.normalise(value)


def _emit_step(context: CpuContext, nest: LoopNest, cell: LoopPoint, unroll: int) -> None:
    step = nest.step
    for block in context.loops.nested(step, nest.labels, cell, unroll):
        points = block.each_vector()
        sums = _emit_sums(context, nest, block) if step.inner else [None] * len(points)
        for point, total in zip(points, sums, strict=True):
            store_conclusion(context, nest, point, total)


def _emit_sums(context: CpuContext, nest: LoopNest, block: LoopPoint) -> Sequence[Element]:
    """The sum over the terms, for each vector of an unrolled block."""
    b, algebra, step, cells = context.b, context.algebra, nest.step, block.each_vector()
    zero = algebra.constant(b, algebra.zero)
    sums = [Variables(b, "sum", zero, vector=nest.reduces_lanes or bool(block.vectors)) for _ in cells]
    for terms in context.loops.nested(step, nest.terms, block):
        for total, cell, term in zip(sums, cells, terms.each_vector(), strict=True):
            before = total.values
            after = algebra.plus(before, context.product(step.inner, term))
            total.values = [term.masked(*pair, within=cell) for pair in zip(after, before, strict=True)]
    return [algebra.reduce_lanes(total.values) if nest.reduces_lanes else total.values for total in sums]


def _emit_matmul(context: CpuContext, nest: LoopNest, cell: LoopPoint) -> None:
    b, matmul, step, (positions, at_one) = context.b, context.matmuls[nest], nest.step, nest.split_at_labels()
    for point in context.loops.nested(step, nest.labels, cell) if positions and not step.accumulates else ():
        context.chart[step.conclusion, point] = context.algebra.zero
    for terms in context.loops.nested(step, positions, cell):
        scale, is_accurate = matmul.multiply(terms)
        with b.if_(is_accurate):
            for point in context.loops.nested(step, nest.labels, terms):
                store_conclusion(context, at_one, point, matmul.result_at(point, scale))
        with b.if_(~is_accurate, unlikely=True):
            _emit_step(context, at_one, terms, unroll=1)


def store_conclusion(context: CpuContext, nest: LoopNest, point: LoopPoint, total: Element | None) -> None:
    algebra, chart, step = context.algebra, context.chart, nest.step
    factors = [total] if total else []
    factors += [context.product(step.outer, point)] if step.outer else []
    value = algebra.product(context.b, factors)
    if nest.previous:
        chart[nest.previous, point] = chart[step.conclusion, point]
    if step.accumulates:
        value = algebra.plus(chart[step.conclusion, point], value)
    chart[step.conclusion, point] = algebra.normalise(value)
