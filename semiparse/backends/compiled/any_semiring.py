"""`evaluate` and `chart` in a semiring that is traced. Their gradients are left to PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.compiled import launch
from semiparse.backends.gradients import with_gradient_of
from semiparse.backends.problem import ByPart, Problem, require_bytes
from semiparse.backends.pytorch.inside import Chart
from semiparse.backends.pytorch.lifting import lifted
from semiparse.deduction.schedule import Program
from semiparse.semirings import Semiring
from semiparse.semirings.tracing import algebra_of


def goal(program: Program, rewritten: Program, problem: Problem, semiring: Semiring, patient: bool) -> Tensor:
    """Raises `NoKernel` if the semiring has none."""
    if type(semiring).lift is Semiring.lift and not problem.needs_gradient:
        parts = problem.with_costs_added().scores  # What no tree can use never reaches the goal.
    else:
        parts = _lifted(program, problem, semiring)
    values = _Values(program, problem, semiring, parts, patient)

    def fast(*parts: Tensor) -> list[Tensor]:
        totals = launch.totals(rewritten, problem, values.algebra, values.by_component(parts))
        if not values.components:
            return totals
        return [torch.stack(totals, dim=1).unflatten(1, values.components).clone()]

    def slow(*parts: Tensor) -> list[Tensor]:
        return [values.in_pytorch(parts, crop=True).goal()]

    return semiring.lower(*with_gradient_of(slow, fast, list(parts.values())))


def items(
    program: Program, rewritten: Program, problem: Problem, semiring: Semiring, patient: bool
) -> dict[str, Tensor]:
    """Raises `NoKernel` if the semiring has none."""
    parts = _lifted(program, problem, semiring)
    values = _Values(program, problem, semiring, parts, patient)

    def fast(*parts: Tensor) -> list[Tensor]:
        return launch.charts(
            rewritten, problem, values.algebra, values.by_component(parts), values.components
        )

    def slow(*parts: Tensor) -> list[Tensor]:
        return list(values.in_pytorch(parts, crop=False).items().values())

    tables = with_gradient_of(slow, fast, list(parts.values()))
    return {item.name: semiring.lower(table) for item, table in zip(program.items, tables, strict=True)}


def _lifted(program: Program, problem: Problem, semiring: Semiring) -> ByPart:
    numbers = sum(part.numel() for part in problem.scores.values()) * int(np.size(semiring.zero))
    require_bytes(numbers * problem.like.element_size(), problem.max_bytes, problem.longest)
    return lifted(program, problem, semiring)


class _Values:
    """The two ways to parse with lifted parts."""

    def __init__(
        self, program: Program, problem: Problem, semiring: Semiring, parts: ByPart, patient: bool
    ) -> None:
        self.algebra = algebra_of(semiring, problem.scores, parts, patient)
        self.components = tuple(next(iter(parts.values())).shape[problem.like.ndim :])
        self._program, self._problem = program, problem
        self._semiring = copy.copy(semiring)  # Its parameters may be changed before the backward pass.

    def by_component(self, parts: Sequence[Tensor]) -> list[ByPart]:
        named = dict(zip(self._program.parts, parts, strict=True))
        if not self.components:
            return [named]
        return [{name: part[..., *at] for name, part in named.items()} for at in np.ndindex(self.components)]

    def in_pytorch(self, parts: Sequence[Tensor], crop: bool) -> Chart:
        named = dict(zip(self._program.parts, parts, strict=True))
        return Chart(self._program, self._problem, self._semiring, crop, named)
