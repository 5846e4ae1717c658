"""Run a user's semiring in a kernel that is traced from it, and join its gradient to autograd.

The scores may be on any device: `lift` and `lower` run there, and autograd differentiates those itself.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import Function, vjp
from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.problem import ByPart, Inputs, Problem
from semiparse.backends.pytorch.chart import TensorChart, lift_scores
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.deduction.program import Program
from semiparse.semirings import Semiring
from semiparse.semirings.algebra import max_accurate_score
from semiparse.semirings.base import has_plain_lift
from semiparse.semirings.tracing import TracedAlgebra, UntraceableSemiring, record_algebra, trace_algebra
from semiparse.utils.tensors import scaled_by_sentence
from semiparse.utils.torch_private import is_plain_backward


class _Values(NamedTuple):
    algebra: TracedAlgebra
    lifted: ByPart  # (B or 1, ..., components)
    components: tuple[int, ...]  # The shape of one value.

    def by_component(self) -> Inputs:
        indices = np.ndindex(self.components)
        return [{name: x[..., *at] if at else x for name, x in self.lifted.items()} for at in indices]

    def stacked(self, totals: Sequence[Tensor]) -> Tensor:
        return torch.stack(list(totals), -1).unflatten(-1, self.components) if self.components else totals[0]


class TracedQuery(NamedTuple):
    """Unless it must `always_compile`, it leaves to PyTorch a semiring that cannot be compiled quickly."""

    solver: KernelSolver
    program: Program
    semiring: Semiring
    always_compile: bool

    def evaluate(self, problem: Problem) -> Tensor:
        # If positions tell which entries no tree can use, those never reach the goal.
        skips_lift = has_plain_lift(self.semiring) and not self.program.has_hidden_dead_ends
        if (values := self._values_if_compiled(problem, skips_lift, may_have_gradient=True)) is None:
            return self.solver.pytorch.evaluate(problem, self.semiring)
        problem = problem.reserve(0 if skips_lift else self._lifted_bytes(problem))
        goal = self._as_log_partition(problem, values)
        if goal is None and values.algebra.has_vjps:
            goal = self._with_gradient(problem, values, skips_lift)
        elif goal is None:
            goal = values.stacked(self.solver.run_inside(problem, values.algebra, values.by_component()))
        return self.semiring.lower(goal.to(problem.like.device))

    def chart(self, problem: Problem) -> dict[str, Tensor]:
        if (values := self._values_if_compiled(problem, skips_lift=False, may_have_gradient=False)) is None:
            return self.solver.pytorch.chart(problem, self.semiring)
        (algebra, _, components), program, device = values, self.program, problem.like.device
        zero = torch.from_numpy(np.array(algebra.zero, algebra.result_dtypes[0])).view(components)
        shapes = {
            item.name: (len(problem.lengths), *program.shape(item, problem.sequences.padded))
            for item in program.items
        }
        table_bytes = sum(map(math.prod, shapes.values())) * zero.nbytes
        problem = problem.reserve(self._lifted_bytes(problem) + 2 * table_bytes)  # `lower` may copy.
        tables = {
            name: zero.to(self.solver.device).repeat(*shape, *[1] * zero.ndim)
            for name, shape in shapes.items()
        }
        outputs = {
            f"item{number}:{name}": self.solver.as_argument(table[..., *index])
            for name, table in tables.items()
            for number, index in enumerate(np.ndindex(components))
        }
        inputs = self.solver.input_arguments(problem, values.by_component())
        self.solver.launch(KernelSpec(Output.CHART, algebra), problem, inputs | outputs)
        return {name: self.semiring.lower(x.to(device)) for name, x in tables.items()}

    def trace(self, problem: Problem, skips_lift: bool = False) -> _Values:
        def lift() -> ByPart:
            if skips_lift:
                return problem.with_costs_added().scores
            problem.check_memory(5 * self._lifted_bytes(problem))
            return lift_scores(problem, self.semiring, self.solver.usable(problem))

        algebra, lifted = trace_algebra(self.semiring, problem.batched_scores(), lift, self.always_compile)
        return _Values(algebra, lifted, tuple(next(iter(lifted.values())).shape[problem.like.ndim :]))

    def _values_if_compiled(
        self, problem: Problem, skips_lift: bool, may_have_gradient: bool
    ) -> _Values | None:
        """None if PyTorch should run the query. A gradient that has no kernel is never an error."""
        try:
            if may_have_gradient or not problem.needs_gradient:
                values = self.trace(problem, skips_lift)
                return values if may_have_gradient or not values.algebra.has_vjps else None
        except UntraceableSemiring:
            if self.always_compile and not problem.needs_gradient:
                raise
        if self.always_compile:  # It insists that the value has a kernel, though not that the gradient has.
            with torch.no_grad():
                self.trace(problem, skips_lift)
        return None

    def _as_log_partition(self, problem: Problem, values: _Values) -> Tensor | None:
        """The goal, if this is the log semiring at some temperature, and its built-in kernel is accurate."""
        if not (temperature := values.algebra.temperature) or values.components:
            return None
        problem = problem.reserve(2 * problem.dense_bytes * (temperature != 1))
        scores = {
            name: (x if temperature == 1 else x / temperature).to(self.solver.device)
            for name, x in values.lifted.items()
        }
        total = self.solver.log_partition(problem.with_scores(scores))
        limit = max_accurate_score(values.algebra.dtypes[0])
        is_accurate = all(abs(each) < limit or each == -math.inf for each in total.tolist())
        return (total * temperature).to(values.algebra.dtype) if is_accurate else None

    def _with_gradient(self, problem: Problem, values: _Values, skips_lift: bool) -> Tensor:
        problem = problem.reserve(3 * self._lifted_bytes(problem))
        # The backward pass needs only the shapes of the scores themselves.
        shapes = problem.with_scores(
            {name: x.new_zeros(()).expand(x.shape) for name, x in problem.scores.items()}
        )
        (algebra, _, components), semiring = values, self.semiring

        def in_pytorch(*tensors: Tensor) -> list[Tensor]:
            if (
                record_algebra(semiring, algebra.dtype, components, tensors[0].device, has_vjps=True)
                != algebra
            ):
                raise RuntimeError(f"{type(semiring).__name__} has changed since the forward pass")
            if skips_lift:
                return [
                    TensorChart(self.program, shapes.with_scores(shapes.by_part(tensors)), semiring).goal()
                ]
            return [TensorChart(self.program, shapes, semiring, lifted=shapes.by_part(tensors)).goal()]

        goal = _Goal.apply(
            self.solver, shapes, values._replace(lifted={}), in_pytorch, *values.lifted.values()
        )
        zero = goal.new_tensor(semiring.zero)
        return goal.where(~(zero.isinf() & (goal == zero)), goal.detach())  # No tree, so no gradient.

    def _lifted_bytes(self, problem: Problem) -> int:
        return problem.dense_bytes * int(np.size(self.semiring.zero))


def _inside_outside(
    solver: KernelSolver, problem: Problem, values: _Values, seeds: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The goal and, for each part, the gradient (B, ..., components) of Σ seeds × goal."""
    algebra, batch_size = values.algebra, len(problem.lengths)
    arguments = solver.input_arguments(problem, values.by_component())
    totals, gradients = solver.new_totals(problem, algebra, arguments), []
    for number, seed in enumerate(seeds.reshape(batch_size, len(totals)).unbind(1)):
        arguments[f"seed{number}"] = solver.as_argument(seed)
    for name, part in problem.scores.items():
        arrays = solver.new_output({}, name, (len(totals), batch_size, *part.shape[1:]), algebra.dtypes[0])
        arguments |= {gradient_name(k, name): solver.as_argument(array) for k, array in enumerate(arrays)}
        gradients.append(arrays.movedim(0, -1).view(*arrays.shape[1:], *values.components))
    solver.launch(KernelSpec(Output.MARGINALS, algebra), problem, arguments)
    return values.stacked(totals), [each.to(seeds.device) for each in gradients]


class _Goal(torch.autograd.Function):
    """With one component, the forward pass finds the gradient too, as any other seed only scales it.

    Derivatives past the first come from `in_pytorch`.
    """

    @staticmethod
    def forward(
        ctx: Any,
        solver: KernelSolver,
        problem: Problem,
        values: _Values,
        in_pytorch: Function,
        *lifted: Tensor,
    ) -> Tensor:
        ctx.settings, gradients = (solver, problem, values, in_pytorch), list[Tensor]()
        values = values._replace(lifted=problem.by_part(lifted))
        if values.components:
            goal = values.stacked(solver.run_inside(problem, values.algebra, values.by_component()))
        else:
            goal, gradients = _inside_outside(
                solver, problem, values, lifted[0].new_ones(len(problem.lengths))
            )
        ctx.save_for_backward(*lifted, *gradients)
        return goal.to(lifted[0].device)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        (solver, problem, values, in_pytorch), saved, (weights,) = ctx.settings, ctx.saved_tensors, seeds
        lifted, rows = saved[: len(problem.scores)], saved[len(problem.scores) :]
        if not is_plain_backward(weights):
            return None, None, None, None, *vjp(in_pytorch, lifted, seeds)
        if rows:
            rows = [scaled_by_sentence(weights, each) for each in rows]
        else:
            _, rows = _inside_outside(
                solver, problem, values._replace(lifted=problem.by_part(lifted)), weights
            )
        return None, None, None, None, *map(Tensor.sum_to_size, rows, (part.shape for part in lifted))
