"""The solver of spanning trees that runs kernels."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends import running
from semiparse.backends.inside_outside import InsideOutside, SumKernels
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem
from semiparse.backends.spanning import graph, ranked
from semiparse.backends.spanning.drawn import drawn_kernel
from semiparse.backends.spanning.elimination import total_kernel
from semiparse.backends.spanning.flows import gradient_kernel
from semiparse.backends.spanning.pytorch import TorchSpanningSolver
from semiparse.backends.spanning.solver import SpanningSolver
from semiparse.backends.targets import HOST
from semiparse.ir import F64, I64, DType, Kernel
from semiparse.semirings.log_algebra import ExtendedFloat
from semiparse.semirings.unscaled import PlainFloat
from semiparse.utils.arrays import minus_ones


@dataclass(frozen=True)
class CompiledSpanningSolver(SpanningSolver):
    def chart_entries(self, longest: int, batch_size: int) -> int:
        return 2 * longest**2

    def best_trees(self, problem: Problem, k: int) -> Parses:
        problem = problem.with_costs_added()
        parses, outputs = _room_for_trees(problem, k)
        function = HOST.compiled(ranked.ranked_kernel, running.dtype_of(problem))
        arguments = self._arguments(problem, [problem.scores]) | ranked.room(problem.longest, k)
        # Each further tree takes two contractions, and each of those as long as n/4 walks.
        running.run(HOST, function, problem, arguments | outputs, walks=(k - 1) * problem.longest // 2)
        return parses

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        return self._sums.sample(problem.with_costs_added(), count, seeds)

    def log_partition(self, problem: Problem) -> Tensor:
        return self._sums.log_partition(problem.with_costs_added())

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        return self._sums.marginals(problem.with_costs_added())

    @cached_property
    def _sums(self) -> InsideOutside:
        kernels = SumKernels(self._totals, self._gradients, self._drawn_trees)
        return InsideOutside(kernels, TorchSpanningSolver(self.multiroot))

    def _totals(self, problem: Problem, algebra: ExtendedFloat, inputs: Inputs) -> list[Tensor]:
        results, outputs = running.room_for_totals(HOST, problem, algebra)
        self._sum(total_kernel, problem, algebra, self._arguments(problem, inputs) | outputs)
        return results

    def _gradients(
        self, problem: Problem, algebra: ExtendedFloat, inputs: Inputs
    ) -> tuple[list[Tensor], ByPart]:
        problem = problem.reserve(problem.dense_bytes)
        (results, flows), outputs = running.room_for_gradients(HOST, problem, algebra)
        self._sum(gradient_kernel, problem, algebra, self._arguments(problem, inputs) | outputs)
        return results, flows

    def _drawn_trees(self, problem: Problem, algebra: ExtendedFloat, count: int, seeds: Tensor) -> Parses:
        parses, outputs = _room_for_trees(problem, count)
        arguments = self._arguments(problem, [problem.scores]) | outputs | {"seeds": seeds.numpy(force=True)}
        self._sum(drawn_kernel, problem, algebra, arguments, walks=count)
        return parses

    def _sum(
        self,
        build: Callable[[graph.Weights, DType], Kernel],
        problem: Problem,
        algebra: ExtendedFloat,
        arguments: dict[str, Any],
        walks: int = 0,
    ) -> None:
        """Ordinary numbers are the faster, but have no slopes, and may underflow."""
        weights = (
            PlainFloat() if type(algebra) is ExtendedFloat and not problem.is_retry else type(algebra)(F64)
        )
        arguments |= graph.room(problem.longest + self.multiroot)
        running.run(HOST, HOST.compiled(build, weights, algebra.dtype), problem, arguments, walks)

    def _arguments(self, problem: Problem, inputs: Inputs) -> dict[str, Any]:
        shape = problem.size, problem.size
        arcs = {
            f"input{number}": running.input_buffer(
                HOST, problem, parts["arc"], shape, contiguous=True, shared=False
            )
            for number, parts in enumerate(inputs)
        }
        return arcs | {"first": 0 if self.multiroot else 1}


def _room_for_trees(problem: Problem, trees: int) -> tuple[Parses, dict[str, Any]]:
    """As they are returned, and as a kernel's arguments."""
    batch_size, longest = len(problem.lengths), problem.longest
    problem.require(2 * trees * batch_size * (longest + 1) * I64.itemsize, trees)  # With their heads.
    scores, entries = np.empty((trees, batch_size), F64), minus_ones(trees, batch_size, longest)
    parses = Parses(torch.from_numpy(scores), {"arc": entries.reshape(-1, longest)})
    return parses, {"scores": scores, "entries": entries, "trees": trees}
