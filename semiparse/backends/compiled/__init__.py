"""The compiled back end: kernels for the CPU or for Triton, built from the rules and the semiring."""

from __future__ import annotations

from contextlib import suppress

from torch import Tensor

from semiparse.backends.compiled import any_semiring
from semiparse.backends.compiled.launch import Launcher
from semiparse.backends.compiled.layout import chart_size, layout_of
from semiparse.backends.inside_outside import InsideOutside, SumKernels
from semiparse.backends.problem import ByPart, Parses, Problem
from semiparse.backends.pytorch import TorchSolver
from semiparse.backends.running import dtype_of
from semiparse.backends.targets import Target
from semiparse.deduction.program import Program
from semiparse.deduction.rewrites import stage_parts
from semiparse.semirings import CountingSemiring, Semiring
from semiparse.semirings.max_plus import MaxPlus
from semiparse.semirings.real import Counting
from semiparse.semirings.tracing import NoKernel
from semiparse.utils.tensors import to_device


class CompiledSolver:
    keeps_small_marginals = True
    _always_compile = True  # It compiles a traced semiring however long that takes.

    def __init__(self, program: Program, target: Target) -> None:
        self.program, self._target, self._pytorch = program, target, TorchSolver(program)
        self._with_every_item = Launcher(stage_parts(program), target)
        fastest = self._fastest = Launcher(layout_of(program), target)
        self._sums = InsideOutside(
            SumKernels(fastest.totals, fastest.gradients, fastest.drawn_trees), self._pytorch
        )

    def chart_entries(self, longest: int, batch_size: int) -> int:
        return chart_size(self._fastest.program, longest) * self._target.charts_at_once(batch_size)

    def usable(self, problem: Problem) -> ByPart:
        return self._pytorch.usable(problem)

    def best_trees(self, problem: Problem, k: int) -> Parses:
        return self._fastest.best_trees(problem, MaxPlus(dtype_of(problem)), k)

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        return self.best_trees(problem, k).scores_with_gradient(problem).to(problem.like.dtype)

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        return self._sums.sample(problem.with_costs_added(), count, seeds)

    def count(self, problem: Problem) -> Tensor:
        return self._fastest.totals(problem, Counting(dtype_of(problem)), [problem.scores])[0]

    def log_partition(self, problem: Problem) -> Tensor:
        return self._sums.log_partition(problem.with_costs_added())

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        return self._sums.marginals(problem.with_costs_added())

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return self._sums.entropy(problem.with_costs_added())

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        """The scores may be on any device. The semiring's own code runs there, and its result goes there."""
        if type(semiring) is CountingSemiring:  # A subclass may have changed the algebra.
            return to_device(self.count(problem.to(self._target.device)), problem.like.device)
        if self._leaves_to_autograd(problem, semiring):
            return self._pytorch.evaluate(problem, semiring)
        return any_semiring.goal(self.program, self._fastest, problem, semiring, self._always_compile)

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        if self._leaves_to_autograd(problem, semiring):
            return self._pytorch.chart(problem, semiring)
        return any_semiring.items(
            self.program, self._with_every_item, problem, semiring, self._always_compile
        )

    def _leaves_to_autograd(self, problem: Problem, semiring: Semiring) -> bool:
        """A traced semiring's gradient needs PyTorch's own forward pass, so a kernel would save nothing."""
        if problem.needs_gradient and self._always_compile:
            any_semiring.require_kernel(self.program, problem, semiring)
        return problem.needs_gradient


class AutoSolver(CompiledSolver):
    """It leaves to PyTorch the semirings that have no kernel, or would take long to compile."""

    _always_compile = False

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        with suppress(NoKernel):
            return super().evaluate(problem, semiring)
        return self._pytorch.evaluate(problem, semiring)

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        with suppress(NoKernel):
            return super().chart(problem, semiring)
        return self._pytorch.chart(problem, semiring)
