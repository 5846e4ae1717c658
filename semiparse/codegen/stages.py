"""A kernel in stages. Between two, a product with a large shared matrix runs for the whole batch, in BLAS.

One launch runs the stage whose number is the argument `stage`, in the time step `time`. Each sentence keeps
its scratch memory from launch to launch. For the product number p, with a row for each cell of the batch:

    inside    a stage writes `x{p}`    y = xW         the next reads `y{p}`
    outside   one writes `x{p}`, `y{p}`   d = yWᵀ     the next reads `d{p}`, and weights y for xᵀy

`first_rows[p, time, sentence]` says where a sentence's rows start. The first stage counts them there.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any, NamedTuple

from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.inside import emit_nests, emit_setup, emit_total, store_conclusion
from semiparse.codegen.matmul import AllTrue, largest_exponent
from semiparse.codegen.outside import Outside
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopNest, Schedule, loops_over
from semiparse.deduction.program import auxiliary_item
from semiparse.ir import BOOL, I64, Buffer, Value
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import ExtendedFloat, PlainRange

COUNT, TOTAL, SEED = range(3)  # The stages before the inside pass, after it, and before the outside pass.


class Stage(NamedTuple):
    number: int
    finishes: LoopNest | None  # The product whose result it reads first.
    nests: Sequence[LoopNest]
    starts: LoopNest | None  # The product whose operand it writes last.


class Phase(NamedTuple):
    is_timed: bool  # Its stages run once for each time step.
    stages: list[Stage]


def phases(schedule: Schedule) -> tuple[list[Phase], list[Phase]]:
    """Those of the inside pass and those of the outside pass, in order."""
    numbers = count(SEED + 1)

    def phase(nests: Sequence[LoopNest], is_timed: bool) -> Phase:
        cuts = [at for at, nest in enumerate(nests) if nest.is_staged]
        products, ends = [None, *(nests[at] for at in cuts), None], [-1, *cuts, len(nests)]
        pieces = (nests[ends[k] + 1 : ends[k + 1]] for k in range(len(cuts) + 1))
        return Phase(
            is_timed, [Stage(next(numbers), products[k], x, products[k + 1]) for k, x in enumerate(pieces)]
        )

    parts = (schedule.prologue, False), (schedule.wavefront, True), (schedule.epilogue, False)
    return [phase(*each) for each in parts], [phase(nests[::-1], timed) for nests, timed in parts[::-1]]


def emit_stages(context: CpuContext) -> None:
    b, outside, (inside_phases, outside_phases) = context.b, Outside(context), phases(context.schedule)
    first_rows, inaccurate = b.array("first_rows", I64, rank=3), b.array("inaccurate", BOOL, rank=1)
    weights = b.array("weights", context.algebra.dtypes[0], rank=1)
    staged = enumerate(context.schedule.staged)
    products = {nest: _Product(context, nest, number, first_rows) for number, nest in staged}

    def each_stage(some: list[Phase]) -> Iterator[tuple[Stage, Value | None]]:
        for is_timed, stages in some:
            for stage in stages:
                with b.if_(b.integer("stage") == stage.number, b.integer("time") <= context.last_time):
                    yield stage, b.integer("time") if is_timed else None

    with b.if_(b.integer("stage") == COUNT):
        emit_setup(context)
        for product in products.values():
            product.count_rows()
    for stage, time in each_stage(inside_phases):
        if stage.finishes:
            products[stage.finishes].read_results(time, inaccurate)
        emit_nests(context, stage.nests, time)
        if stage.starts:
            products[stage.starts].write_vectors(time)
    with b.if_(b.integer("stage") == TOTAL):
        emit_total(context)
    with b.if_(b.integer("stage") == SEED):
        outside.clear_gradients()
        outside.begin()
    for stage, time in each_stage(outside_phases):
        if stage.finishes:
            products[stage.finishes].read_adjoints(time, outside, weights[context.sentence])
        outside.emit_nests(stage.nests[::-1], time)
        outside.flush()
        if stage.starts:
            products[stage.starts].write_ratios(time, outside)


class _Product:
    """The kernel's side of one product. x and W are scaled as `PlainRange` says."""

    def __init__(self, context: CpuContext, nest: LoopNest, number: int, first_rows: Buffer) -> None:
        assert nest.matmul
        assert isinstance(context.algebra, ExtendedFloat)
        b, dtype = context.b, context.algebra.dtype
        self._context, self._b, self._algebra, self._range = context, b, context.algebra, PlainRange(dtype)
        self._nest, self._step, self._vector = nest, nest.step, nest.matmul.vector
        self._number, self._first_rows = number, first_rows
        self._summed, self._columns = nest.matmul.axes(nest.step)
        self._x, self._d, self._y = (
            b.array(f"{name}{number}", dtype, 1 + len(labels), contiguous=True)
            for name, labels in (("x", self._summed), ("d", self._summed), ("y", self._columns))
        )
        self._scales = b.array(f"scales{number}", dtype, rank=1)  # Of the rows of x.
        self._peaks = b.array(f"peaks{number}", dtype, len(self._columns), contiguous=True)  # Of W's columns.

    def count_rows(self) -> None:
        b, is_timed = self._b, self._nest.order is not None
        with b.loop("time", 0, self._context.last_time if is_timed else 0) as time:
            rows = b.variable("rows", 0)
            for _ in self._cells(time if is_timed else None):
                rows.value += 1
            self._first_rows[self._number, time, self._context.sentence] = rows.value

    def write_vectors(self, time: Value | None) -> None:
        for row, cell in self._rows(time):
            self._write_vector(row, cell)

    def read_results(self, time: Value | None, inaccurate: Buffer) -> None:
        b = self._b
        is_accurate = AllTrue(b, self._algebra.dtype)
        for row, cell in self._rows(time):
            for point, at in self._along(self._columns, cell):
                total = self._y[row, *at]
                is_accurate.add(point, self._range.is_accurate(total))
                value = self._algebra.times(self._scale(row, at), self._range.as_element(total))
                store_conclusion(self._context, self._nest, point, value)
        with b.if_(~is_accurate.value):
            inaccurate[self._context.sentence] = True
        b.barrier()
        for matmul in self._context.matmuls_with(self._step.conclusion.symbol):
            for _, cell in self._context.sweep([self._nest], time):
                matmul.prepare_matrix(self._step.conclusion, cell)

    def write_ratios(self, time: Value | None, outside: Outside) -> None:
        """y becomes adjoint(y) / y."""
        for _ in self._context.sweep([self._nest], time):
            outside.finish_matrices(self._step)
        for row, cell in self._rows(time):
            self._write_vector(row, cell)
            for point, at in self._along(self._columns, cell):
                ratio = self._algebra.times(outside.ratio(self._step, point), self._scale(row, at))
                self._y[row, *at] = self._range.plain_ratio(ratio)
                outside.pass_to_outer_premises(self._step, point)

    def read_adjoints(self, time: Value | None, outside: Outside, weight: Value) -> None:
        first = self._first_rows[self._number, 0 if time is None else time, 0]  # d has only this time's rows.
        for row, cell in self._rows(time):
            for point, at in self._along(self._summed, cell):
                adjoint = self._x[row, *at] * self._d[row - first, *at] * self._range.unscale
                outside.accumulate(self._vector, point, [(adjoint,)])
            for _, at in self._along(self._columns, cell):
                self._y[row, *at] *= weight
        self._b.barrier()

    def _write_vector(self, row: Value, cell: LoopPoint) -> None:
        read = partial(self._context.product, [self._vector])
        terms = (point for point, _ in self._along(self._summed, cell))
        self._scales[row] = scale = largest_exponent(self._b, self._algebra, terms, read)
        for point, at in self._along(self._summed, cell):
            self._x[row, *at] = self._range.plain(read(point), scale)
        self._b.barrier()

    def _scale(self, row: Value, column: Sequence[Any]) -> Element:
        """What a plain float in y stands for."""
        exponent, mantissa = self._algebra.lift((self._peaks[*column],))
        return exponent + (self._scales[row] - 2 * self._range.headroom), mantissa

    def _cells(self, time: Value | None) -> Iterator[LoopPoint]:
        others = loops_over(x for x in self._step.cell_labels if x not in self._columns)
        for _, cell in self._context.sweep([self._nest], time):
            yield from self._context.loops.nested(self._step, others, cell)

    def _rows(self, time: Value | None) -> Iterator[tuple[Value, LoopPoint]]:
        first = self._first_rows[self._number, 0 if time is None else time, self._context.sentence]
        row = self._b.variable("row", first)
        for cell in self._cells(time):
            yield row.value, cell
            row.value += 1

    def _along(self, labels: Sequence[str], cell: LoopPoint) -> Iterator[tuple[LoopPoint, list[Any]]]:
        """Loops over some labels, and their subscripts in a row."""
        row = auxiliary_item("row", (), {x: self._step.labels[x] for x in labels})
        for point in self._context.loops.nested(self._step, loops_over(labels, labels[-1]), cell):
            yield point, point.subscripts(row)
