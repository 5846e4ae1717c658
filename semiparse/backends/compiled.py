"""The compiled backend on the CPU: it compiles each query's kernel on first use, and launches it."""

from __future__ import annotations

import math

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries
from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.launch import has_batch_second, kernel_dtype
from semiparse.backends.launcher import Launcher
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.rules_solver import RulesSolver
from semiparse.backends.solver import ScoredTrees, Solver
from semiparse.backends.staged import matrices_to_stage, staged_log_partition
from semiparse.codegen.hamming import gold_arguments, has_gold_mask
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.deduction.kinds import Sizes
from semiparse.ir import I64
from semiparse.runtime.cpu import Arguments
from semiparse.semirings.algebra import MaxPlus
from semiparse.semirings.log_algebra import ExtendedFloat
from semiparse.utils.arrays import minus_ones
from semiparse.utils.tensors import has_exact_matmul

_MAX_ENTRIES_PER_WORD = 4  # The most capacity that is remembered from one call to the next.


class CompiledSolver(RulesSolver):
    _launcher: Launcher

    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes, always_compile: bool) -> None:
        super().__init__(rule_class, multiroot, sizes, always_compile)
        self._launcher = Launcher(rule_class, multiroot, sizes)
        self._entries_per_word = 1  # Of one part in one tree. It grows if a tree did not fit.

    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        return self._launcher.chart_size(longest)

    def best_trees(self, problem: Problem, k: int) -> ScoredTrees:
        if k == 1 and not problem.costs and (outputs := self._launcher.repeat(Output.BEST_TREE, problem)):
            scores, needed, entries = outputs
            if max(needed.tolist(), default=0) <= entries.shape[2]:
                return ScoredTrees(
                    torch.from_numpy(scores), dict(zip(self._program.parts, entries, strict=False))
                )
        if not self._adds_costs(problem):
            problem = problem.with_costs_added()
        arguments, dtype = self.input_arguments(problem, [problem.scores]), kernel_dtype(problem)
        for gold, weights, rates in problem.costs:
            costs = [rates.times(weights.get(name, 0)) for name in self._program.parts]
            arguments |= gold_arguments(self._program, gold, costs, dtype)
        output = Output.BEST_TREE if k == 1 else Output.K_BEST_TREES
        spec = KernelSpec(output, MaxPlus(dtype), loss_augmented=bool(problem.costs))
        return self.launch_for_trees(spec, problem, arguments, k)

    def detached_total(self, problem: Problem) -> Tensor:
        outputs = self._launcher.repeat(Output.TOTAL, problem)
        return torch.from_numpy(outputs[0]) if outputs else super().detached_total(problem)

    def detached_marginals(self, problem: Problem, like_scores: bool = False) -> tuple[Tensor, ByPart]:
        keeps_layout = not (like_scores and any(map(has_batch_second, problem.scores.values())))
        if keeps_layout and (outputs := self._launcher.repeat(Output.MARGINALS, problem)):
            total, *marginals = map(torch.from_numpy, outputs)
            return total, problem.by_part(marginals)
        return super().detached_marginals(problem, like_scores)

    def log_partition(self, problem: Problem) -> Tensor:
        """In stages if it has large matrices. Where their range is too wide, in float64, or else without."""
        problem = problem.with_costs_added()
        total = None
        if matrices := matrices_to_stage(self._program, problem):
            if problem.like.dtype == torch.float32 and has_exact_matmul():
                total = self._in_stages(problem, matrices)
            total = self._in_stages(problem.in_float64(), matrices) if total is None else total
        return super().log_partition(problem) if total is None else total

    def log_probs(
        self, problem: Problem, trees: TreeEntries, shape: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        if matrices_to_stage(self._program, problem):  # Stages have no marginals to subtract counts from.
            return Solver.log_probs(self, problem, trees, shape)
        return super().log_probs(problem, trees, shape)

    def _in_stages(self, problem: Problem, matrices: frozenset[str]) -> Tensor | None:
        names, blank = list(problem.scores), problem.with_scores({})

        def unstaged(*scores: Tensor) -> list[Tensor]:
            return [
                KernelSolver.log_partition(self, blank.with_scores(dict(zip(names, scores, strict=True))))
            ]

        spec = KernelSpec(Output.STAGES, ExtendedFloat(kernel_dtype(problem)), staged=matrices)
        plan = self._launcher.plan(
            spec, len(problem.lengths), problem.sequences.longest, problem.sequences.padded
        )
        schedule, sizes = self._launcher.schedule(spec), self._program.sizes
        return staged_log_partition(
            schedule, plan, sizes, problem, lambda each: self.input_arguments(each, [each.scores]), unstaged
        )

    # Launching

    def launch_for_trees(
        self,
        spec: KernelSpec,
        problem: Problem,
        arguments: Arguments,
        trees: int,
        capacity: int = 0,
    ) -> ScoredTrees:
        """Launch a kernel that writes trees. If one has more entries of a part than fit, launch it again."""
        parts, batch_size, longest = self._program.parts, len(problem.lengths), sum(problem.sequences.longest)
        capacity = capacity or longest * self._entries_per_word
        # Two more rows, for the heads or tags that are made from the entries.
        problem = problem.reserve(
            trees * batch_size * ((len(parts) + 2) * capacity + 1) * I64.itemsize, trees
        )
        scores = arguments["scores"] = np.empty((trees, batch_size), spec.algebra.result_dtypes[0])
        needed = arguments["needed"] = np.empty(batch_size, I64)
        entries = arguments["entries"] = minus_ones(len(parts), trees * batch_size, capacity)
        arguments |= {"capacity": capacity, "batch_size": batch_size}
        self.launch(spec, problem, arguments, backtraces=trees)
        if batch_size and (most := max(needed.tolist())) > capacity:
            self._entries_per_word = min(math.ceil(most / longest), _MAX_ENTRIES_PER_WORD)
            return self.launch_for_trees(spec, problem, arguments, trees, most)
        return ScoredTrees(torch.from_numpy(scores), dict(zip(parts, entries, strict=True)))

    def _adds_costs(self, problem: Problem, more: int = 0) -> bool:
        """A kernel can add one Hamming cost, if it has one weight for each part."""
        are_uniform = all(cost.is_uniform for cost in problem.costs)
        return len(problem.costs) + more == 1 and are_uniform and has_gold_mask(self._program)
