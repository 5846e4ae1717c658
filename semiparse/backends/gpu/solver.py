"""The solver whose kernels run on the scores' GPU. With `Problem.retries`, no query reads a result back."""

from __future__ import annotations

from collections import Counter
from typing import Any

import torch
from torch import Tensor

from semiparse.backends.gpu.launcher import GpuLauncher
from semiparse.backends.launch import kernel_dtype
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.rules_solver import RulesSolver
from semiparse.backends.solver import ScoredTrees, Solver
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.deduction.kinds import Sizes
from semiparse.ir import F64, I64, DType
from semiparse.runtime.cpu import Arguments
from semiparse.semirings.algebra import MaxPlus


class GpuSolver(RulesSolver):
    _launcher: GpuLauncher
    score_trees, log_probs = Solver.score_trees, Solver.log_probs

    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes, device: torch.device) -> None:
        super().__init__(rule_class, multiroot, sizes, always_compile=True)
        self.device, self._launcher = device, GpuLauncher(rule_class, multiroot, sizes)
        reads = Counter(atom.symbol for step in self._program.all_steps for atom in step.premises)
        # A derivation has under two spans for each word, unless premises overlap.
        self._entries_per_word = 2 * max((reads[part] for part in self._program.parts.values()), default=1)

    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        return batch_size * self._launcher.chart_size(longest)

    @torch.no_grad()
    def best_trees(self, problem: Problem, k: int) -> ScoredTrees:
        arguments = self.input_arguments(problem, [problem.scores])
        if problem.costs:
            problem = problem.reserve(5 * problem.dense_bytes)
            arguments |= {f"costs:{name}": part for name, part in problem.dense_costs().items()}
        output = Output.BEST_TREE if k == 1 else Output.K_BEST_TREES
        spec = KernelSpec(output, MaxPlus(kernel_dtype(problem)), loss_augmented=bool(problem.costs))
        return self.launch_for_trees(spec, problem, arguments, k)

    # Launching

    def as_argument(self, tensor: Tensor, contiguous: bool = False) -> Tensor:
        tensor = tensor.detach().to(self.device).resolve_neg()
        return tensor.contiguous() if contiguous and tensor.stride(-1) != 1 else tensor

    def new_output(self, arguments: Arguments, name: str, shape: tuple[int, ...], dtype: DType) -> Tensor:
        arguments[name] = torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.device)
        return arguments[name]

    def new_gradients(self, problem: Problem, arguments: Arguments, like_scores: bool) -> ByPart:
        batch_size, dtype = len(problem.lengths), kernel_dtype(problem)
        return {
            name: self.new_output(arguments, gradient_name(0, name), (batch_size, *part.shape[1:]), dtype)
            for name, part in problem.scores.items()
        }

    def launch_for_trees(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, trees: int, capacity: int = 0
    ) -> ScoredTrees:
        """If a tree has more entries than fit, it launches again or, if it may not wait, gives NaN."""
        parts, batch_size, like = self._program.parts, len(problem.lengths), problem.like
        capacity = capacity or (sum(problem.sequences.longest) + 1) * self._entries_per_word
        # More rows, for the heads or tags that are made from the entries.
        own = problem.reserve(trees * batch_size * ((len(parts) + 4) * capacity + 1) * I64.itemsize, trees)
        dtype = spec.algebra.result_dtypes[0]
        is_best = spec.output is Output.BEST_TREE
        scores = self.new_output(arguments, "scores", (trees, batch_size), F64 if is_best else dtype)
        needed = self.new_output(arguments, "needed", (batch_size,), I64)
        entries: Any = self.new_output(arguments, "entries", (len(parts), trees * batch_size, capacity), I64)
        if not is_best:
            entries.fill_(-1)
        self.launch(spec, own, arguments | {"capacity": capacity, "batch_size": batch_size}, trees)
        if not problem.retries:
            if (most := max(needed.tolist(), default=0)) > capacity:
                return self.launch_for_trees(spec, problem, arguments, trees, most)
            scores = scores.to(like.dtype) if is_best else scores
            entries = entries[..., : most or 1].numpy(force=True)
        return ScoredTrees(scores, dict(zip(parts, entries, strict=True)))
