"""Run a GPU's kernel in stages, with a launch for each phase, and `torch.matmul` for its large products.

A launch ends like a barrier for the whole grid, so a sentence may then have many blocks.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from semiparse.backends.gpu.launch import Launch, Plan
from semiparse.backends.launch import kernel_dtype
from semiparse.backends.problem import Problem
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.context import input_names
from semiparse.codegen.gpu.products import Rows
from semiparse.codegen.gpu.schedule import Pass
from semiparse.codegen.pipeline import Output
from semiparse.codegen.products import MatMul
from semiparse.codegen.sizes import LabelSizes
from semiparse.deduction.order import last_time
from semiparse.deduction.program import Step
from semiparse.ir.math import LN2
from semiparse.runtime.cpu import Arguments
from semiparse.semirings.log_algebra import PlainRange
from semiparse.utils.tensors import expand_batch, flatten_rows, has_exact_matmul


@torch.no_grad()
def run_in_stages(plan: Plan, problem: Problem, labels: Mapping[str, int], arguments: Arguments) -> None:
    """The stages are numbered as in `generate_ir`. A sentence whose products are inaccurate gets +inf."""
    schedule, has_outside = plan.schedule, plan.spec.query.output is Output.MARGINALS
    sizes, batch_size, products = LabelSizes(schedule.program.sizes, labels), len(problem.lengths), {}
    inaccurate = problem.like.new_zeros(batch_size, plan.sizes["threads"], dtype=torch.int32)
    arguments = arguments | {"stage": 0, "time": 0, "inaccurate": inaccurate}
    for number, (step, matmul) in enumerate(schedule.products.items()):
        part = arguments[input_names(0, matmul.matrix.symbol.name)[0]]
        products[step] = _Product(Rows(schedule.program, step, matmul), matmul, sizes, problem.longest)
        problem = problem.reserve(products[step].nbytes(part, batch_size, has_outside))
        tables = products[step].allocate(part, batch_size, PlainRange(kernel_dtype(problem)), has_outside)
        arguments |= {f"{name}{number}": table for name, table in tables.items()}
        inaccurate[:, 0] |= flatten_rows(~(tables["peaks"] < math.inf)).any(dim=1)
    launch = Launch(plan, problem, arguments)
    times = range(last_time(schedule.program.order, problem.sequences.longest) + 1)

    def run(phases: Pass, first: int, times: range, multiply: Callable[[_Product, int], None]) -> None:
        for some, own_times in zip(phases, ([0], times, [0]), strict=True):
            for time, (stage, phase) in itertools.product(own_times, enumerate(some, start=first)):
                launch.run(stage=stage, time=time)
                for step in filter(None, (each.sources[0].product for each in phase if each.prepares)):
                    multiply(products[step], time)
            first += len(some)

    output = 1 + sum(map(len, schedule.inside))
    launch.run(stage=0)
    run(schedule.inside, 1, times, _Product.multiply)
    launch.run(stage=output)
    if products:
        arguments["total0"].masked_fill_(inaccurate.any(dim=1), math.inf)
    if has_outside:
        run(schedule.outside, output + 1, times[::-1], _Product.multiply_back)
        for step, product in products.items():
            product.add_marginals(arguments[gradient_name(0, schedule.products[step].matrix.symbol.name)])


class _Product:
    """One matrix as plain floats, (B or 1, x, y), and the rows that it multiplies."""

    def __init__(self, rows: Rows, matmul: MatMul, sizes: LabelSizes, longest: int) -> None:
        self._step: Step = rows.step
        self._matmul, self._sizes, self._times = matmul, sizes, rows.times(longest)
        self._rows = math.prod(rows.shape(longest, sizes))
        self._summed, self._columns = (
            [sizes.count(rows.step.labels[x].kind) for x in side] for side in (rows.summed, rows.columns)
        )

    def nbytes(self, part: Tensor, batch_size: int, has_outside: bool) -> int:
        x, y, is_narrow = math.prod(self._summed), math.prod(self._columns), not has_exact_matmul(part.device)
        rows = batch_size * self._rows * (len(self._times) if has_outside else 1)
        entries = 3 * rows * (x + y) + (3 * len(part) + batch_size * has_outside) * x * y
        return entries * part.element_size() * (1 + 2 * is_narrow)

    def allocate(
        self, part: Tensor, batch_size: int, limits: PlainRange, has_outside: bool
    ) -> dict[str, Tensor]:
        """It returns the kernel's arguments. Without an outside pass, all the time steps share their rows."""
        matrix, summed = self._matmul.view(part, self._step, self._sizes), len(self._summed)
        peaks = matrix.amax(list(range(1, 1 + summed)), keepdim=True)
        plain = (matrix - peaks.masked_fill(peaks.isneginf(), 0)).clamp_(min=-limits.bits * LN2).exp_()
        plain = plain.mul_(2.0**limits.headroom).masked_fill_(matrix.isneginf(), 0)
        self._plain, self._unscale = plain.reshape(len(part), -1, math.prod(self._columns)), limits.unscale

        def rows(*labels: int) -> Tensor:
            shape = batch_size, self._rows, *labels
            return part.new_zeros(len(self._times) if has_outside else 1, *shape).expand(
                len(self._times), *shape
            )

        tables = {"x": rows(*self._summed), "y": rows(*self._columns), "scales": rows()}
        tables["d"] = rows(*self._summed) if has_outside else tables["x"]
        self._x, self._y, self._d = (tables[name].flatten(3) for name in "xyd")
        return tables | {"peaks": expand_batch(batch_size, peaks.flatten(0, summed))}

    def multiply(self, time: int) -> None:
        if time in self._times:
            _matmul(self._x[time - self._times.start], self._plain, self._y[time - self._times.start])

    def multiply_back(self, time: int) -> None:
        if time in self._times:
            _matmul(self._y[time - self._times.start], self._plain.mT, self._d[time - self._times.start])

    def add_marginals(self, marginals: Tensor) -> None:
        """xᵀy × W for each sentence."""
        x, y = (each.transpose(0, 1).flatten(1, 2) for each in (self._x, self._y))
        sums = x.new_empty(len(x), *self._plain.shape[1:])
        _matmul(x.mT, y, sums)
        own = self._matmul.view(marginals, self._step, self._sizes)
        own += sums.mul_(self._plain).mul_(self._unscale).view(own.shape)


def _matmul(rows: Tensor, matrix: Tensor, out: Tensor) -> None:
    """A shared matrix takes the whole batch's rows at once. Autocast narrows no product that has an `out`."""
    if len(matrix) == 1:
        rows, matrix, out = rows.flatten(0, 1), matrix[0], out.flatten(0, 1)
    if has_exact_matmul(rows.device):
        torch.matmul(rows, matrix, out=out)
    else:
        out.copy_(rows.double() @ matrix.double())
