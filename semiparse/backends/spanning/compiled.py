"""The solver of spanning trees that runs kernels."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch

from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.launch import LaunchPlan, kernel_dtype
from semiparse.backends.problem import Inputs, Problem
from semiparse.backends.solver import ScoredTrees, Solver
from semiparse.backends.spanning import edmonds, elimination
from semiparse.backends.spanning.marginals import marginals_kernel
from semiparse.backends.spanning.pytorch import TorchSpanningSolver
from semiparse.backends.spanning.sample import sample_kernel
from semiparse.backends.spanning.solver import SpanningSolver
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.ir import F64, I64, DType, Kernel
from semiparse.runtime.cpu import Arguments, CompiledKernel, compile_ir
from semiparse.semirings.algebra import Algebra, MaxPlus
from semiparse.semirings.log_algebra import DualExtendedFloat, ExtendedFloat, LogAlgebra, PlainFloat
from semiparse.utils.arrays import minus_ones

_ELIMINATIONS = {
    Output.TOTAL: elimination.total_kernel,
    Output.MARGINALS: marginals_kernel,
    Output.SAMPLES: sample_kernel,
}


class CompiledSpanningSolver(SpanningSolver, KernelSolver):
    entropy = Solver.entropy  # From the marginals, as those can use plain floats and dual numbers cannot.

    def __init__(self, multiroot: bool) -> None:
        super().__init__(multiroot)
        self.pytorch = TorchSpanningSolver(multiroot)

    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        return 2 * longest[0] ** 2

    def best_trees(self, problem: Problem, k: int) -> ScoredTrees:
        problem = problem.with_costs_added()
        spec = KernelSpec(Output.K_BEST_TREES, MaxPlus(kernel_dtype(problem)))
        return self.launch_for_trees(spec, problem, self.input_arguments(problem, [problem.scores]), k)

    def launch_for_trees(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, trees: int
    ) -> ScoredTrees:
        batch_size, longest = len(problem.lengths), problem.longest
        # The entries, and the heads that are made from them.
        problem.check_memory(2 * trees * batch_size * (longest + 1) * I64.itemsize, trees)
        scores, entries = np.empty((trees, batch_size), F64), minus_ones(trees, batch_size, longest)
        self.launch(spec, problem, arguments | {"scores": scores, "entries": entries}, trees)
        return ScoredTrees(torch.from_numpy(scores), {"arc": entries.reshape(-1, longest)})

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int = 0) -> None:
        is_best = spec.output is Output.K_BEST_TREES
        algebra = None if is_best else _in_float64(spec.algebra, problem)
        shape = len(problem.lengths), problem.longest, problem.size
        _plan(spec.output, algebra, kernel_dtype(problem), self.multiroot, *shape, backtraces).run(
            problem, arguments
        )

    def input_arguments(self, problem: Problem, inputs: Inputs) -> Arguments:
        shape = problem.size, problem.size
        arcs = {
            f"input{number}": self.part_argument(
                problem, parts["arc"], shape, contiguous=True, may_be_shared=False
            )
            for number, parts in enumerate(inputs)
        }
        return arcs | {"first": 0 if self.multiroot else 1}


def _in_float64(algebra: Algebra, problem: Problem) -> LogAlgebra:
    """Plain floats are fastest, but have no tangents. If they underflow, the precision policy retries."""
    if isinstance(algebra, DualExtendedFloat):
        return DualExtendedFloat(F64)
    return ExtendedFloat(F64) if problem.is_retry else PlainFloat()


@lru_cache(maxsize=4096)
def _plan(
    output: Output,
    algebra: LogAlgebra | None,
    dtype: DType,
    multiroot: bool,
    batch_size: int,
    longest: int,
    size: int,
    trees: int,
) -> LaunchPlan:
    if output is Output.K_BEST_TREES:
        kernel, sizes = _cached_kernel(edmonds.k_best_kernel, dtype), edmonds.scratch_sizes(longest, trees)
        # Each further tree runs Edmonds' algorithm twice, and each run takes as long as n/4 backtraces.
        backtraces = (trees - 1) * longest // 2
    else:
        kernel = _cached_kernel(_ELIMINATIONS[output], algebra, dtype)
        sizes, backtraces = elimination.scratch_sizes(longest + multiroot), trees
    return LaunchPlan(kernel, sizes | {"trees": trees}, batch_size, (longest,), (size,), backtraces)


@cache
def _cached_kernel(generate: Callable[..., Kernel], *settings: Any) -> CompiledKernel:
    return compile_ir(generate(*settings))
