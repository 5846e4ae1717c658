"""`evaluate` and `chart` in a semiring that is traced. Their gradients are left to PyTorch."""

from __future__ import annotations

import copy
from collections.abc import Sequence

import numpy as np
from torch import Tensor

from semiparse.backends.compiled import launch
from semiparse.backends.gradients import with_gradient_of
from semiparse.backends.problem import ByPart, Problem, require_bytes
from semiparse.backends.pytorch.inside import Chart
from semiparse.backends.pytorch.lifting import lifted
from semiparse.deduction.schedule import Program
from semiparse.semirings import Semiring
from semiparse.semirings.tracing import algebra_of


class AnySemiring:
    """Raises `NoKernel` if the semiring has none."""

    def __init__(self, program: Program, problem: Problem, semiring: Semiring) -> None:
        numbers = sum(part.numel() for part in problem.scores.values()) * int(np.size(semiring.zero))
        require_bytes(numbers * problem.like.element_size(), problem.max_bytes, problem.longest)
        self._program, self._problem = program, problem
        self._semiring = copy.copy(semiring)  # It may be changed before the backward pass.
        self._parts = lifted(program, problem, semiring)
        self._algebra = algebra_of(semiring, problem.scores, self._parts)
        self._components = next(iter(self._parts.values())).shape[problem.like.ndim :]

    def goal(self, rewritten: Program) -> Tensor:
        def fast(*parts: Tensor) -> list[Tensor]:
            totals = launch.totals(rewritten, self._problem, self._algebra, self._by_component(parts))
            return [totals.T.reshape(totals.shape[1], *self._components).clone()]

        (goal,) = with_gradient_of(
            lambda *parts: [self._chart(parts).goal()], fast, list(self._parts.values())
        )
        return self._semiring.lower(goal)

    def items(self, rewritten: Program) -> dict[str, Tensor]:
        def fast(*parts: Tensor) -> list[Tensor]:
            return launch.charts(
                rewritten, self._problem, self._algebra, self._by_component(parts), self._components
            )

        def slow(*parts: Tensor) -> list[Tensor]:
            return list(self._chart(parts, crop=False).items().values())

        tables = with_gradient_of(slow, fast, list(self._parts.values()))
        return {
            item.name: self._semiring.lower(table)
            for item, table in zip(self._program.items, tables, strict=True)
        }

    def _chart(self, parts: Sequence[Tensor], crop: bool = True) -> Chart:
        return Chart(
            self._program, self._problem, self._semiring, crop, dict(zip(self._parts, parts, strict=True))
        )

    def _by_component(self, parts: Sequence[Tensor]) -> list[ByPart]:
        named = dict(zip(self._parts, parts, strict=True))
        return [
            {name: part[..., *index] for name, part in named.items()}
            for index in np.ndindex(self._components)
        ]
