"""The compiled back end: Numba kernels for the CPU, generated from the rules."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from semiparse.backends import pytorch
from semiparse.backends.compiled import launch, sweeps
from semiparse.backends.compiled.layout import layout_of, records
from semiparse.backends.problem import Derivations, Problem
from semiparse.deduction.schedule import Program
from semiparse.semirings import (
    CountingSemiring,
    KBestSemiring,
    LogSemiring,
    LossAugmentedMaxSemiring,
    MaxSemiring,
    Semiring,
)


def supports(semiring: Semiring) -> bool:
    # A subclass may have changed the algebra.
    return type(semiring) in (
        MaxSemiring,
        LossAugmentedMaxSemiring,
        KBestSemiring,
        LogSemiring,
        CountingSemiring,
    )


def evaluate(problem: Problem, semiring: Semiring) -> Tensor:
    """For a semiring that the kernels support."""
    if isinstance(semiring, CountingSemiring):
        return count(problem)
    if isinstance(semiring, KBestSemiring):
        return best_scores(problem, semiring.k).T
    lifted = problem.with_scores(
        {name: semiring.lift(part, name) for name, part in problem.with_cost_added().scores.items()}
    )
    return semiring.lower(
        log_partition(lifted) if isinstance(semiring, LogSemiring) else best_scores(lifted, 1)[0]
    )


def chart_entries(program: Program, longest: int, batch_size: int) -> int:
    """One chart will do, whatever the batch."""
    return int(records(layout_of(program), longest)[-1, 0, 1])


def best_trees(problem: Problem, k: int) -> Derivations:
    return launch.trees(problem, k)


def best_scores(problem: Problem, k: int) -> Tensor:
    return best_trees(problem, k).values_with_gradient(problem)


def sample(problem: Problem, count: int, generator: torch.Generator | None) -> Derivations:
    seeds = torch.randint(2**32, (len(problem.lengths),), generator=generator, device="cpu")
    return launch.trees(problem.with_cost_added(), count, seeds.numpy())


def count(problem: Problem) -> Tensor:
    weights = {name: CountingSemiring().lift(part, name) for name, part in problem.scores.items()}
    return launch.totals(problem.with_scores(weights), sweeps.REAL)[0]


def log_partition(problem: Problem) -> Tensor:
    if problem.needs_gradient:
        return marginals(problem)[0]
    return launch.totals(problem.with_cost_added(), sweeps.LOG)[0]


def marginals(problem: Problem) -> tuple[Tensor, dict[str, Tensor]]:
    problem = problem.with_cost_added()
    value, *parts = _InsideOutside.apply(problem, *problem.scores.values())
    return value, dict(zip(problem.scores, parts, strict=True))


class _InsideOutside(torch.autograd.Function):
    """log Z and the marginals. The marginals' own gradient comes from the PyTorch back end."""

    @staticmethod
    def forward(ctx: Any, problem: Problem, *scores: Tensor) -> tuple[Tensor, ...]:
        value, parts = launch.totals(problem, sweeps.LOG, with_gradient=True)
        ctx.problem = problem.with_scores({})
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*scores, *parts)
        return value, *parts

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        of_value, *of_parts = incoming
        names, saved = list(ctx.problem.program.parts), ctx.saved_tensors
        scores, parts = saved[: len(names)], saved[len(names) :]
        gradients: list[Any] = [None] * len(names)
        if of_value is not None:
            gradients = [of_value.reshape(-1, *[1] * (part.ndim - 1)) * part for part in parts]
        if directions := {name: each for name, each in zip(names, of_parts, strict=True) if each is not None}:
            curvature = pytorch.hessian_product(
                ctx.problem.with_scores(dict(zip(names, scores, strict=True))), directions
            )
            gradients = [
                curvature[name] if g is None else g + curvature[name]
                for name, g in zip(names, gradients, strict=True)
            ]
        return None, *gradients
