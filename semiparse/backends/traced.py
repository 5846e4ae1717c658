"""Pass the values of a user's semiring to a kernel, and join its gradient to autograd.

`lift` and `lower` stay in PyTorch, so autograd differentiates those itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import Function, vjp
from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.launch import allocate_totals, as_array
from semiparse.backends.problem import ByPart, Inputs, Problem
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.semirings import Semiring
from semiparse.semirings.algebra import max_accurate_score
from semiparse.semirings.tracing import TracedAlgebra, record_algebra
from semiparse.utils.tensors import CPU, scaled_by_sentence
from semiparse.utils.torch_private import is_plain_backward


class TracedScores(NamedTuple):
    algebra: TracedAlgebra
    lifted: ByPart  # (B or 1, ..., components)
    components: tuple[int, ...]  # The shape of one value.

    def by_component(self) -> Inputs:
        return [
            {name: x[..., *at] if at else x for name, x in self.lifted.items()}
            for at in np.ndindex(self.components)
        ]

    def stacked(self, by_component: Sequence[Tensor]) -> Tensor:
        return (
            torch.stack(list(by_component), -1).unflatten(-1, self.components)
            if self.components
            else by_component[0]
        )


def goal_as_log_partition(solver: KernelSolver, problem: Problem, traced: TracedScores) -> Tensor | None:
    """The goal, if the semiring is the log semiring at some temperature, and that is accurate."""
    if not (temperature := traced.algebra.temperature) or traced.components:
        return None
    problem = problem.reserve(2 * problem.dense_bytes * (temperature != 1))
    scores = {name: (x if temperature == 1 else x / temperature).to(CPU) for name, x in traced.lifted.items()}
    total, like = solver.log_partition(problem.with_scores(scores)), next(iter(traced.lifted.values()))
    is_accurate = all(
        abs(x) < max_accurate_score(traced.algebra.dtypes[0]) or x == -math.inf for x in total.tolist()
    )
    return (total * temperature).to(like.dtype).to(like.device) if is_accurate else None


def goal_with_gradient(
    solver: KernelSolver,
    problem: Problem,
    semiring: Semiring,
    traced: TracedScores,
    in_pytorch: Callable[[Problem, ByPart], Tensor],
) -> Tensor:
    """(B, components). Later derivatives come from `in_pytorch`, a function of the lifted scores."""
    sizes = (part[0].nbytes for part in traced.lifted.values() if len(part))
    problem = problem.reserve(3 * len(problem.lengths) * sum(sizes))  # For the gradient.
    # The backward pass needs only the shapes of the scores themselves.
    problem = problem.with_scores(
        {name: x.new_zeros(()).expand(x.shape) for name, x in problem.scores.items()}
    )
    algebra, _, components = traced

    def slowly(*lifted: Tensor) -> list[Tensor]:
        if record_algebra(semiring, lifted[0].dtype, components, lifted[0].device, has_vjps=True) != algebra:
            raise RuntimeError(f"{type(semiring).__name__} has changed since the forward pass")
        return [in_pytorch(problem, problem.by_part(lifted))]

    goal = _Goal.apply(solver, problem, traced._replace(lifted={}), slowly, *traced.lifted.values())
    zero = goal.new_tensor(semiring.zero)
    return goal.where(~(zero.isinf() & (goal == zero)), goal.detach())  # No tree, so no gradient.


def _inside_outside(
    solver: KernelSolver, problem: Problem, traced: TracedScores, seeds: Tensor
) -> tuple[Tensor, list[Tensor]]:
    """The goal and, for each part, the gradient (B, ..., components) of Σ seeds × goal."""
    algebra, batch_size = traced.algebra, len(problem.lengths)
    arguments = solver.input_arguments(problem, traced.by_component())
    totals, gradients = allocate_totals(problem, algebra, arguments), []
    for number, seed in enumerate(seeds.reshape(batch_size, len(totals)).unbind(1)):
        arguments[f"seed{number}"] = as_array(seed)
    for name, part in problem.scores.items():
        arrays = np.empty((len(totals), batch_size, *part.shape[1:]), algebra.dtypes[0])
        arguments |= {gradient_name(number, name): array for number, array in enumerate(arrays)}
        gradients.append(torch.from_numpy(arrays).movedim(0, -1).view(*arrays.shape[1:], *traced.components))
    solver.launch(KernelSpec(Output.MARGINALS, algebra), problem, arguments)
    return traced.stacked(totals), [each.to(seeds.device) for each in gradients]


class _Goal(torch.autograd.Function):
    """With one component, the forward pass finds the gradient too, as any other seed only scales it."""

    @staticmethod
    def forward(
        ctx: Any,
        solver: KernelSolver,
        problem: Problem,
        traced: TracedScores,
        slowly: Function,
        *lifted: Tensor,
    ) -> Tensor:
        ctx.settings, gradients = (solver, problem, traced, slowly), list[Tensor]()
        traced = traced._replace(lifted=problem.by_part(lifted))
        if traced.components:
            goal = traced.stacked(solver.run_inside(problem, traced.algebra, traced.by_component()))
        else:
            goal, gradients = _inside_outside(
                solver, problem, traced, lifted[0].new_ones(len(problem.lengths))
            )
        ctx.save_for_backward(*lifted, *gradients)
        return goal.to(lifted[0].device)

    @staticmethod
    def backward(ctx: Any, *seeds: Tensor) -> tuple[Tensor | None, ...]:
        (solver, problem, traced, slowly), saved, (weights,) = ctx.settings, ctx.saved_tensors, seeds
        lifted, rows = saved[: len(problem.scores)], saved[len(problem.scores) :]
        if not is_plain_backward(weights):
            return None, None, None, None, *vjp(slowly, lifted, seeds)
        if rows:
            rows = [scaled_by_sentence(weights, each) for each in rows]
        else:
            _, rows = _inside_outside(
                solver, problem, traced._replace(lifted=problem.by_part(lifted)), weights
            )
        return None, None, None, None, *map(Tensor.sum_to_size, rows, (part.shape for part in lifted))
