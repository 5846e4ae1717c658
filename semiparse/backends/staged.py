"""log Z and its gradient from a kernel in stages, with `torch.mm` between them. See `codegen/stages.py`.

The matrices are converted once for the whole batch, and their gradients are a few large products.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import Function, vjp
from semiparse.backends.kernel_solver import weighted_rows
from semiparse.backends.launch import LaunchPlan, allocate_gradients, as_array
from semiparse.backends.problem import ByPart, Problem
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.products import product_in_blas
from semiparse.codegen.schedule import Schedule
from semiparse.codegen.sizes import LabelSizes
from semiparse.codegen.stages import COUNT, SEED, TOTAL, Phase, phases
from semiparse.deduction.program import Program
from semiparse.ir import BOOL, F64, I64
from semiparse.ir.math import LN2
from semiparse.runtime.cpu import Arguments, Launch
from semiparse.semirings.log_algebra import PlainRange
from semiparse.utils.arrays import IntArray
from semiparse.utils.tensors import CPU
from semiparse.utils.torch_private import is_last_backward, is_plain_backward

_LEAST_TERMS = 750_000  # In one product. Fewer do not repay two launches and a call of BLAS.
_LEAST_LABELS = 100  # On each side of a matrix. With fewer, converting the vectors takes most of the time.
_BATCHED_ROWS = 128  # A matrix's gradient is updated for about this many at once.


def matrices_to_stage(program: Program, problem: Problem) -> frozenset[str]:
    """The shared parts whose products are large enough."""
    batch_size, large = len(problem.lengths), _terms_for_one(program, problem.sequences.longest)
    return frozenset(
        x for x, terms in large if terms * batch_size >= _LEAST_TERMS and len(problem.scores[x]) == 1
    )


@lru_cache(maxsize=4096)
def _terms_for_one(program: Program, longest: tuple[int, ...]) -> list[tuple[str, int]]:
    """For each product that could be staged: its matrix, and one sentence's terms in one time step."""
    found = []
    for step in program.all_steps:
        if product := product_in_blas(program, step, program.parts):
            sides = (math.prod(step.labels[x].size for x in side) for side in product.axes(step))
            if min(sides) >= _LEAST_LABELS:
                found.append((product.matrix.symbol.name, step.count_terms(longest) // longest[0]))
    return found


def staged_log_partition(
    schedule: Schedule,
    plan: LaunchPlan,
    sizes: Mapping[str, int],
    problem: Problem,
    inputs_of: Callable[[Problem], Arguments],
    unstaged: Function,
) -> Tensor | None:
    """None if it is inaccurate or does not fit. Later derivatives come from `unstaged`, given the scores."""
    labels = LabelSizes(schedule.program.sizes, sizes)
    matrices = [
        nest.matmul.view(problem.scores[nest.matmul.matrix.symbol.name], nest.step, labels).squeeze(0)
        for nest in schedule.staged
        if nest.matmul
    ]
    read = {name: part for name, part in problem.scores.items() if name in schedule.parts_read}
    plain = sum(each.nbytes for each in matrices)
    gradients = problem.with_scores(read).dense_bytes + plain + 2 * problem.nbytes
    needed = 2 * len(problem.lengths) * plan.scratch_bytes + 2 * plain + gradients * problem.needs_gradient
    if needed > problem.free_bytes or not matrices:  # The planned sizes may have been factored otherwise.
        return None
    with torch.no_grad():
        stages = _Stages(schedule, plan, problem, inputs_of, matrices)
        total = stages.inside(problem.scores)
    if total is None or not problem.needs_gradient:
        return total
    tensors = *problem.scores.values(), *matrices
    return _LogPartition.apply(stages, unstaged, total, list(problem.scores), *tensors)


class _LogPartition(torch.autograd.Function):
    """It takes all the scores, and then the matrices, which are views of some."""

    @staticmethod
    def forward(
        ctx: Any, stages: _Stages, unstaged: Function, total: Tensor, names: list[str], *tensors: Tensor
    ) -> Tensor:
        ctx.stages, ctx.unstaged, ctx.names, ctx.matrices = stages, unstaged, names, len(tensors) - len(names)
        ctx.save_for_backward(*tensors[: len(names)])
        return total.clone()

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        scores, stages = ctx.saved_tensors, ctx.stages
        if not is_plain_backward(*incoming):
            return None, None, None, None, *vjp(ctx.unstaged, scores, incoming), *[None] * ctx.matrices
        if is_last_backward(*incoming):
            del ctx.stages
        weights = incoming[0].to(scores[0].dtype).contiguous()
        rows, of_matrices = stages.outside(dict(zip(ctx.names, scores, strict=True)), weights)
        of_scores = (
            weighted_rows(weights, rows[name], part, in_place=True) if name in rows else None
            for name, part in zip(ctx.names, scores, strict=True)
        )
        return None, None, None, None, *of_scores, *of_matrices


class _Stages:
    """The batch's charts, which last from the inside pass to the outside pass.

    Each pass is given the scores again, as autograd may have moved them in between.
    """

    def __init__(
        self,
        schedule: Schedule,
        plan: LaunchPlan,
        problem: Problem,
        inputs_of: Callable[[Problem], Arguments],
        matrices: list[Tensor],
    ) -> None:
        self._dtype, batch_size = as_array(matrices[0]).dtype, len(problem.lengths)
        self._problem, self._plan, self._times = problem.with_scores({}), plan, problem.longest + 1
        self._inputs_of, self._parts_read = inputs_of, schedule.parts_read
        self._inside, self._outside = phases(schedule)
        self._products = {
            nest: _Product(number, matrix, len(nest.step.summed_labels), PlainRange(self._dtype))
            for number, (nest, matrix) in enumerate(zip(schedule.staged, matrices, strict=True))
        }
        # Not from NumPy, whose huge pages would give memory to the unused half of each table too.
        self._scratch = torch.empty(batch_size, plan.scratch_bytes, dtype=torch.uint8, device=CPU).numpy()
        self._arguments: Arguments = plan.with_constants(problem, {}) | {
            "stage": 0,
            "time": 0,
            "total0": np.empty(batch_size, F64),
            "inaccurate": np.zeros(batch_size, BOOL),
            "weights": np.empty(0, self._dtype),
            "first_rows": np.zeros((len(matrices), self._times, batch_size), I64),
        }
        for name, part in problem.scores.items():  # Like `weights`, these are for the outside pass alone.
            self._arguments[gradient_name(0, name)] = np.empty([0] * part.ndim, self._dtype)

    def inside(self, scores: ByPart) -> Tensor | None:
        inputs = self._inputs_of(self._problem.with_scores(scores))
        self._launcher([0] * len(self._products), inputs)(COUNT, 0)
        counts = self._arguments["first_rows"]
        self._rows, self._arguments["first_rows"] = counts.sum(axis=2), counts.cumsum(axis=2) - counts
        run = self._launcher(self._rows.max(axis=1), inputs)
        by_time = self._rows.tolist()
        for stage, time, product in self._each_stage(self._inside, range(self._times)):
            run(stage, time)
            if product and (rows := by_time[product.number][time]):
                product.multiply(rows)
        run(TOTAL, 0)
        total = self._arguments["total0"]
        is_accurate = (total < math.inf).all() and not self._arguments["inaccurate"].any()
        return torch.from_numpy(total) if is_accurate else None

    def outside(self, scores: ByPart, weights: Tensor) -> tuple[ByPart, list[Tensor]]:
        """The marginals of the parts that the kernel reads, and each matrix's gradient of weights · log Z."""
        capacities = np.maximum(self._rows.max(axis=1), np.minimum(self._rows.sum(axis=1), _BATCHED_ROWS))
        firsts = np.array([_one_after_another(*each) for each in zip(self._rows, capacities, strict=True)])
        largest = weights.abs().amax().nan_to_num(1, 1).item() or 1.0  # Plain floats have no room for it.
        own = self._inputs_of(self._problem.with_scores(scores)) | {
            "weights": as_array(weights / largest),
            "first_rows": self._arguments["first_rows"] + firsts[:, :, None],
        }
        read = self._problem.with_scores({name: x for name, x in scores.items() if name in self._parts_read})
        marginals = allocate_gradients(read, own, self._dtype, like_scores=True)
        run, pending = self._launcher(capacities, own), dict.fromkeys(self._products.values(), 0)
        gradients = {product: torch.zeros_like(product.plain) for product in pending}
        spans = np.stack([firsts, self._rows], axis=2).tolist()
        run(SEED, 0)
        for stage, time, product in self._each_stage(self._outside, range(self._times)[::-1]):
            first, rows = spans[product.number][time] if product else (0, 0)
            if product and rows and not first:  # The rows so far are about to be overwritten.
                product.add_to(gradients[product], pending[product])
            run(stage, time)
            if product and rows:
                product.multiply_back(first, rows)
                pending[product] = first + rows
        for product, gradient in gradients.items():
            product.add_to(gradient, pending[product])
        return marginals, [each.mul_(x.plain).mul_(largest).view(x.shape) for x, each in gradients.items()]

    def _launcher(self, rows: Iterable[int], arguments: Arguments) -> Callable[[int, int], None]:
        """A function that runs a stage at a time, with room for so many rows of each product."""
        arguments = self._arguments | arguments
        for product, count in zip(self._products.values(), rows, strict=True):
            arguments |= product.allocate(count)
        launch = Launch(self._plan.kernel, arguments, self._scratch)

        def run(stage: int, time: int) -> None:
            launch["stage"], launch["time"] = stage, time
            launch.run(0, len(self._scratch))

        return run

    def _each_stage(self, some: list[Phase], times: range) -> Iterator[tuple[int, int, _Product | None]]:
        """Its number, the time, and the product that follows it."""
        for is_timed, stages in some:
            for time, stage in itertools.product(times if is_timed else [0], stages):
                yield stage.number, time, self._products[stage.starts] if stage.starts else None


def _one_after_another(rows: IntArray, capacity: int) -> list[int]:
    """The first row of each time step, if they are stored from the last, and start again when full."""
    firsts, end = list[int](), 0
    for count in rows[::-1].tolist():
        firsts.append(0 if end + count > capacity else end)
        end = firsts[-1] + count
    return firsts[::-1]


class _Product:
    """One matrix as plain floats, and the rows that it multiplies. Its first axes are `summed`."""

    def __init__(self, number: int, matrix: Tensor, summed: int, limits: PlainRange) -> None:
        self.number, self.shape, self._summed, self._unscale = number, matrix.shape, summed, limits.unscale
        self._peaks = matrix.amax(list(range(summed))).contiguous()
        plain = matrix - self._peaks.masked_fill(self._peaks.isneginf(), 0)
        least, floor = plain.amin().item(), -limits.bits * LN2
        plain = (plain if least > floor else plain.clamp_(min=floor)).exp_().mul_(2.0**limits.headroom)
        if least == -math.inf:
            plain.masked_fill_(matrix.isneginf(), 0)
        self.plain = plain.reshape(-1, self._peaks.numel())

    def allocate(self, rows: int) -> Arguments:
        """Make new rows for a pass. It returns them as the kernel's arguments."""
        new, summed = self.plain.new_empty, self.shape[: self._summed]
        x, y, d = new(rows, *summed), new(rows, *self._peaks.shape), new(rows, *summed)
        tables = {"x": x, "y": y, "d": d, "scales": new(rows), "peaks": self._peaks}
        self._x, self._y = x, y = x.flatten(1), y.flatten(1)
        flat, transposed = d.flatten(1), self.plain.T
        # Slicing takes as long as a small product, and most time steps have as many rows as another.
        self._forward = cache(lambda rows: (x[:rows], y[:rows]))
        self._back = cache(lambda first, rows: (y[first : first + rows], transposed, flat[:rows]))
        return {f"{name}{self.number}": as_array(table) for name, table in tables.items()}

    def multiply(self, rows: int) -> None:
        x, y = self._forward(rows)
        torch.mm(x, self.plain, out=y)

    def multiply_back(self, first: int, rows: int) -> None:
        y, transposed, d = self._back(first, rows)
        torch.mm(y, transposed, out=d)

    def add_to(self, gradient: Tensor, rows: int) -> None:
        if rows:
            gradient.addmm_(self._x[:rows].T, self._y[:rows], alpha=self._unscale)
