"""`evaluate` and `chart` in a semiring that is traced. They raise `NoKernel` if it cannot be."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.compiled.launch import Launcher
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch.lifting import lifted
from semiparse.deduction.program import Program
from semiparse.semirings import Semiring
from semiparse.semirings.base import has_plain_lift
from semiparse.semirings.tracing import algebra_of


def goal(
    program: Program, launcher: Launcher, problem: Problem, semiring: Semiring, always_compile: bool
) -> Tensor:
    is_plain = has_plain_lift(semiring)

    def lift() -> ByPart:
        if is_plain:
            return problem.with_costs_added().scores  # What no tree can use never reaches the goal.
        return _lifted(program, problem, semiring)

    values = _Values(problem, semiring, lift, always_compile)
    problem = problem.reserve(0 if is_plain else _lifted_bytes(problem, semiring))
    totals = [
        each.to(problem.like.device) for each in launcher.totals(problem, values.algebra, values.by_component)
    ]
    if not values.components:
        return semiring.lower(*totals)
    return semiring.lower(torch.stack(totals, dim=1).unflatten(1, values.components))


def items(
    program: Program, launcher: Launcher, problem: Problem, semiring: Semiring, always_compile: bool
) -> dict[str, Tensor]:
    values = _Values(problem, semiring, partial(_lifted, program, problem, semiring), always_compile)
    problem = problem.reserve(_lifted_bytes(problem, semiring))
    tables = launcher.charts(problem, values.algebra, values.by_component, values.components)
    return {
        item.name: semiring.lower(table.to(problem.like.device))
        for item, table in zip(program.items, tables, strict=True)
    }


@torch.no_grad()
def require_kernel(program: Program, problem: Problem, semiring: Semiring) -> None:
    _Values(problem, semiring, partial(_lifted, program, problem, semiring), always_compile=True)


def _lifted(program: Program, problem: Problem, semiring: Semiring) -> ByPart:
    problem.require(5 * _lifted_bytes(problem, semiring))
    return lifted(program, problem, semiring)


def _lifted_bytes(problem: Problem, semiring: Semiring) -> int:
    return problem.dense_bytes * int(np.size(semiring.zero))


class _Values:
    """The lifted parts, as a kernel takes them."""

    def __init__(
        self, problem: Problem, semiring: Semiring, lift: Callable[[], ByPart], always_compile: bool
    ) -> None:
        self.algebra, parts = algebra_of(semiring, problem.batched_scores(), lift, always_compile)
        self.components = tuple(next(iter(parts.values())).shape[problem.like.ndim :])
        self.by_component = [
            {name: part[..., *at] if at else part for name, part in parts.items()}
            for at in np.ndindex(self.components)
        ]
