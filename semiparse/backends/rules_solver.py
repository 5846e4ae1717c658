"""What the solvers of rules share on every device: the queries that differ only in their algebra."""

from __future__ import annotations

from functools import lru_cache
from typing import Protocol

from torch import Tensor

from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.launch import kernel_dtype
from semiparse.backends.problem import ByPart, Inputs, Problem
from semiparse.backends.pytorch.chart import usable_entries
from semiparse.backends.pytorch.solver import TorchSolver
from semiparse.backends.traced import TracedQuery
from semiparse.codegen.context import input_names, must_be_contiguous
from semiparse.codegen.pipeline import Compilation, KernelSpec, Output
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.program import Program
from semiparse.ir import F64
from semiparse.runtime.cpu import Arguments
from semiparse.semirings import Semiring
from semiparse.semirings.algebra import Counting, MaxPlus
from semiparse.semirings.log_algebra import DualExtendedFloat, ExtendedFloat
from semiparse.utils.tensors import to_device


class Kernels(Protocol):
    def compile(self, spec: KernelSpec, problem: Problem) -> Compilation: ...
    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int) -> None: ...


class RulesSolver(KernelSolver):
    """Unless it must `always_compile`, it leaves to PyTorch a semiring that cannot be compiled quickly."""

    _launcher: Kernels

    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes, always_compile: bool) -> None:
        self._program, self._always_compile = program_of(rule_class, multiroot, sizes), always_compile
        self.pytorch = TorchSolver(self._program)
        self.has_exact_zero_marginals = self.pytorch.has_exact_zero_marginals

    def usable(self, problem: Problem) -> ByPart:
        def best_score(each: Problem) -> Tensor:
            return to_device(self.best_trees(each.to(self.device), 1).scores[0], each.like.device)

        return usable_entries(self._program, problem, best_score)

    def count(self, problem: Problem) -> Tensor:
        return self.run_inside(problem, Counting(kernel_dtype(problem)), [problem.scores])[0]

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        return TracedQuery(self, self._program, semiring, self._always_compile).evaluate(problem)

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        return TracedQuery(self, self._program, semiring, self._always_compile).chart(problem)

    def compile(self, problem: Problem, query: str | Semiring) -> Compilation:
        """For reading: the kernel of a named query, or the one that is traced from a semiring."""
        if isinstance(query, Semiring):
            algebra = TracedQuery(self, self._program, query, self._always_compile).trace(problem).algebra
            return self._launcher.compile(KernelSpec(Output.TOTAL, algebra), problem)
        dtype = kernel_dtype(problem)
        adds_costs, adds_margin = self._adds_costs(problem), self._adds_costs(problem, more=1)
        specs = {
            **dict.fromkeys(["max", "argmax"], KernelSpec(Output.BEST_TREE, MaxPlus(dtype), adds_costs)),
            **dict.fromkeys(["kmax", "topk"], KernelSpec(Output.K_BEST_TREES, MaxPlus(dtype), adds_costs)),
            "margin_loss": KernelSpec(Output.BEST_TREE, MaxPlus(dtype), adds_margin),
            "log_partition": KernelSpec(Output.TOTAL, ExtendedFloat(dtype)),
            "marginals": KernelSpec(Output.MARGINALS, ExtendedFloat(dtype)),
            "sample": KernelSpec(Output.SAMPLES, ExtendedFloat(dtype)),
            "entropy": KernelSpec(Output.TOTAL, DualExtendedFloat(F64)),
            "count": KernelSpec(Output.TOTAL, Counting(dtype)),
        }
        if query not in specs:
            raise ValueError(f"query must be one of {', '.join(map(repr, specs))}, not {query!r}")
        return self._launcher.compile(specs[query], problem)

    def input_arguments(self, problem: Problem, inputs: Inputs) -> Arguments:
        arguments: Arguments = {}
        padded = problem.sequences.padded
        for number, parts in enumerate(inputs):
            for name, part in parts.items():
                array = self.part_argument(problem, part, *_input_format(self._program, name, padded))
                array_name, rows_name = input_names(number, name)
                arguments[array_name], arguments[rows_name] = array, array.shape[0]
        return arguments

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int = 0) -> None:
        self._launcher.launch(spec, problem, arguments, backtraces)

    def _adds_costs(self, problem: Problem, more: int = 0) -> bool:
        """Whether a max-plus kernel adds the problem's costs, and so many `more`, as it reads the scores."""
        return len(problem.costs) + more > 0


@lru_cache(maxsize=4096)
def _input_format(program: Program, name: str, padded: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """A part's shape for one sentence, and whether its last axis must be contiguous."""
    return program.part_shape(name, padded), must_be_contiguous(program.parts[name])
