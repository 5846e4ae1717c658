"""The solver of spanning trees that runs kernels."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.arrays import absent
from semiparse.backends import running
from semiparse.backends.inside_outside import InsideOutside, SumKernels
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem, require_bytes
from semiparse.backends.spanning import elimination, ranked
from semiparse.backends.spanning.drawn import drawn_kernel
from semiparse.backends.spanning.flows import gradient_kernel
from semiparse.backends.spanning.pytorch import TorchSpanningSolver
from semiparse.backends.spanning.solver import SpanningSolver
from semiparse.kernels import F64, I64
from semiparse.kernels.native import Function
from semiparse.semirings.scaled import Scaled


@dataclass(frozen=True)
class CompiledSpanningSolver(SpanningSolver):
    def chart_entries(self, longest: int, batch_size: int) -> int:
        return 2 * longest**2

    def best_trees(self, problem: Problem, k: int) -> Parses:
        function = running.compiled(ranked.ranked_kernel, running.dtype_of(problem))
        arguments = self._arguments([problem.with_costs_added().scores]) | ranked.room(problem.longest, k)
        # Each further tree takes two contractions, and each of those as long as n/4 walks.
        return _trees(function, problem, arguments, k, walks=(k - 1) * problem.longest // 2)

    def sample(self, problem: Problem, count: int, generator: torch.Generator | None) -> Parses:
        return self._sums.sample(problem.with_costs_added(), count, generator)

    def log_partition(self, problem: Problem) -> Tensor:
        return self._sums.log_partition(problem.with_costs_added())

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        return self._sums.marginals(problem.with_costs_added())

    @cached_property
    def _sums(self) -> InsideOutside:
        kernels = SumKernels(self._totals, self._gradients, self._drawn_trees)
        return InsideOutside(kernels, TorchSpanningSolver(self.multiroot))

    def _totals(self, problem: Problem, algebra: Scaled, inputs: Inputs) -> list[Tensor]:
        results, outputs = running.room_for_totals(problem, algebra)
        arguments = self._arguments(inputs) | elimination.room(problem.longest) | outputs
        running.run(running.compiled(elimination.total_kernel, algebra), problem, arguments)
        return results

    def _gradients(self, problem: Problem, algebra: Scaled, inputs: Inputs) -> tuple[list[Tensor], ByPart]:
        results, outputs = running.room_for_gradients(problem, algebra)
        arguments = self._arguments(inputs) | elimination.room(problem.longest) | outputs
        running.run(running.compiled(gradient_kernel, algebra), problem, arguments)
        return results

    def _drawn_trees(self, problem: Problem, algebra: Scaled, count: int, seeds: Tensor) -> Parses:
        arguments = (
            self._arguments([problem.scores]) | elimination.room(problem.longest) | {"seeds": seeds.numpy()}
        )
        return _trees(running.compiled(drawn_kernel, algebra), problem, arguments, count, walks=count)

    def _arguments(self, inputs: Inputs) -> dict[str, Any]:
        arguments: dict[str, Any] = {"first": 0 if self.multiroot else 1}
        for number, parts in enumerate(inputs):
            array = parts["arc"].numpy(force=True)
            is_packed = array.strides[-1] == array.itemsize
            arguments[f"input{number}"] = array if is_packed else np.ascontiguousarray(array)
        return arguments


def _trees(function: Function, problem: Problem, arguments: dict[str, Any], trees: int, walks: int) -> Parses:
    batch_size, longest = len(problem.lengths), problem.longest
    require_bytes(trees * batch_size * (longest + 1) * I64.itemsize, problem.max_bytes, longest, trees)
    scores, entries = np.empty((trees, batch_size), F64), absent(trees, batch_size, longest)
    running.run(function, problem, arguments | {"scores": scores, "entries": entries, "trees": trees}, walks)
    return Parses(torch.from_numpy(scores), {"arc": entries.reshape(-1, longest)})
