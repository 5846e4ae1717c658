"""The compiled backend: it compiles each query's kernel from the rules on first use, and launches it."""

from __future__ import annotations

import math
from functools import cache, lru_cache, partial

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries
from semiparse.backends.groups import group_by_length
from semiparse.backends.kernel_solver import KernelSolver
from semiparse.backends.launch import LaunchPlan, kernel_dtype, part_as_array
from semiparse.backends.problem import ByPart, Inputs, Problem
from semiparse.backends.pytorch.chart import TensorChart, lift_scores, usable_entries
from semiparse.backends.pytorch.solver import TorchSolver
from semiparse.backends.solver import ScoredTrees, Solver
from semiparse.backends.staged import matrices_to_stage, staged_log_partition
from semiparse.backends.traced import TracedScores, goal_as_log_partition, goal_with_gradient
from semiparse.codegen.context import input_names, must_be_contiguous
from semiparse.codegen.hamming import gold_arguments, has_gold_mask
from semiparse.codegen.layout import Layout
from semiparse.codegen.pipeline import Compilation, KernelSpec, Output, compile_kernel, table_sizes
from semiparse.codegen.schedule import Schedule, Variant, count_lanes
from semiparse.codegen.sizes import planned_sizes
from semiparse.codegen.storage import chart_storage
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.order import lookback
from semiparse.deduction.program import Program
from semiparse.ir import F64, I64
from semiparse.runtime.cpu import Arguments, CompiledKernel
from semiparse.semirings import Semiring
from semiparse.semirings.algebra import Counting, MaxPlus
from semiparse.semirings.base import has_plain_lift
from semiparse.semirings.log_algebra import DualExtendedFloat, ExtendedFloat
from semiparse.semirings.tracing import UntraceableSemiring, trace_algebra
from semiparse.utils.arrays import IntArray, minus_ones
from semiparse.utils.tensors import CPU, has_exact_matmul, to_device

_MAX_ENTRIES_PER_WORD = 4  # The most capacity that is remembered from one call to the next.
# A chart gets checkpoints if it does not fit, or has this many bytes and is this much larger than the scores.
_LARGE_CHART_BYTES, _LARGE_CHART_RATIO = 2**27, 4
# What groups must save to repay a second kernel, as in `group_by_length`. Backtraces dominate other outputs.
_LEAST_SAVINGS = {Output.BEST_TREE: 200_000, Output.TOTAL: 80_000, Output.MARGINALS: 40_000}


class CompiledSolver(KernelSolver):
    """Solves any rules with kernels.

    Unless it must `always_compile`, it leaves to PyTorch a semiring that cannot be compiled quickly.
    """

    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes, always_compile: bool) -> None:
        self._source, self._always_compile = (rule_class, multiroot, sizes), always_compile
        self._program = program_of(*self._source)
        self.pytorch = TorchSolver(self._program)
        self.has_exact_zero_marginals = self.pytorch.has_exact_zero_marginals
        self._lookback = lookback(self._program)
        self._entries_per_word = 1  # Of one part in one tree. It grows if a tree did not fit.

    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        return _largest_table(self._program, longest, rows=self._lookback)

    def usable(self, problem: Problem) -> ByPart:
        def best_score(each: Problem) -> Tensor:
            return to_device(self.best_trees(each.to(CPU), 1).scores[0], each.like.device)

        return usable_entries(self._program, problem, best_score)

    def best_trees(self, problem: Problem, k: int) -> ScoredTrees:
        if not self._kernel_adds_costs(problem):
            problem = problem.with_costs_added()
        arguments, dtype = self.input_arguments(problem, [problem.scores]), kernel_dtype(problem)
        for gold, weights, rates in problem.costs:
            costs = [rates.times(weights.get(name, 0)) for name in self._program.parts]
            arguments |= gold_arguments(self._program, gold, costs, dtype)
        output = Output.BEST_TREE if k == 1 else Output.K_BEST_TREES
        spec = KernelSpec(output, MaxPlus(dtype), loss_augmented=bool(problem.costs))
        return self.launch_for_trees(spec, problem, arguments, k)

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
        is_staged = matrices_to_stage(self._program, problem)
        return (Solver if is_staged else KernelSolver).log_probs(self, problem, trees, shape)

    def _in_stages(self, problem: Problem, matrices: frozenset[str]) -> Tensor | None:
        def unstaged(*scores: Tensor) -> list[Tensor]:
            return [
                KernelSolver.log_partition(self, shapes.with_scores(dict(zip(names, scores, strict=True))))
            ]

        spec = KernelSpec(Output.STAGES, ExtendedFloat(kernel_dtype(problem)), staged=matrices)
        (_, longest, padded, _), shapes, names = (
            problem.sequences,
            problem.with_scores({}),
            list(problem.scores),
        )
        schedule, _ = _cached_kernel(*_planned(*self._source), spec)
        plan = _plan(self._source, spec, len(problem.lengths), longest, padded, 0)
        arguments = self.input_arguments(problem, [problem.scores])
        return staged_log_partition(schedule, plan, self._program.sizes, problem, arguments, unstaged)

    def count(self, problem: Problem) -> Tensor:
        return self.run_inside(problem, Counting(kernel_dtype(problem)), [problem.scores])[0]

    # Any semiring. The scores may be on any device: `lift` and `lower` run there.

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        device = problem.like.device
        # If positions tell which entries no tree can use, those never reach the goal.
        skips_lift = has_plain_lift(semiring) and not self._program.has_hidden_dead_ends
        if (traced := self._trace(problem, semiring, skips_lift, has_gradient=True)) is None:
            return self.pytorch.evaluate(problem, semiring)
        problem = problem.reserve(0 if skips_lift else _lifted_bytes(problem, semiring))
        if (goal := goal_as_log_partition(self, problem, traced)) is not None:
            return semiring.lower(goal)
        if traced.algebra.has_vjps:
            return semiring.lower(
                goal_with_gradient(
                    self, problem, semiring, traced, partial(self._goal_in_pytorch, semiring, skips_lift)
                )
            )
        totals = self.run_inside(problem, traced.algebra, traced.by_component())
        return semiring.lower(traced.stacked(totals).to(device))

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        if (traced := self._trace(problem, semiring, skips_lift=False)) is None:
            return self.pytorch.chart(problem, semiring)
        (algebra, _, components), program = traced, self._program
        zero = np.array(algebra.zero, algebra.result_dtypes[0]).reshape(components)
        shapes = {
            item.name: (len(problem.lengths), *program.shape(item, problem.sequences.padded))
            for item in program.items
        }
        table_bytes = sum(map(math.prod, shapes.values())) * zero.nbytes
        problem = problem.reserve(_lifted_bytes(problem, semiring) + 2 * table_bytes)  # `lower` may copy.
        tables = {name: np.full(shape + components, zero) for name, shape in shapes.items()}
        outputs = {
            f"item{number}:{name}": table[..., *index]
            for name, table in tables.items()
            for number, index in enumerate(np.ndindex(components))
        }
        self.launch(
            KernelSpec(Output.CHART, algebra),
            problem,
            self.input_arguments(problem, traced.by_component()) | outputs,
        )
        device = problem.like.device
        return {name: semiring.lower(torch.from_numpy(table).to(device)) for name, table in tables.items()}

    def _goal_in_pytorch(
        self, semiring: Semiring, are_scores: bool, problem: Problem, lifted: ByPart
    ) -> Tensor:
        if are_scores:
            return TensorChart(self._program, problem.with_scores(lifted), semiring).goal()
        return TensorChart(self._program, problem, semiring, lifted=lifted).goal()

    def _trace(
        self, problem: Problem, semiring: Semiring, skips_lift: bool, has_gradient: bool = False
    ) -> TracedScores | None:
        """None if PyTorch should run it, as it must for a gradient unless the kernel `has_gradient`."""

        def lift() -> ByPart:
            if skips_lift:
                return problem.with_costs_added().scores
            problem.check_memory(5 * _lifted_bytes(problem, semiring))
            return lift_scores(problem, semiring, self.usable(problem))

        def trace() -> TracedScores:
            algebra, lifted = trace_algebra(semiring, problem.batched_scores(), lift, self._always_compile)
            return TracedScores(
                algebra, lifted, tuple(next(iter(lifted.values())).shape[problem.like.ndim :])
            )

        try:
            if has_gradient or not problem.needs_gradient:
                traced = trace()
                return traced if has_gradient or not traced.algebra.has_vjps else None
        except UntraceableSemiring:
            if self._always_compile and not problem.needs_gradient:
                raise
        if self._always_compile:  # It insists on a kernel for the value, though not for the gradient.
            with torch.no_grad():
                trace()
        return None

    def compile(self, problem: Problem, query: str | Semiring) -> Compilation:
        """For reading: the kernel of a named query, or the one that is traced from a semiring."""
        if isinstance(query, Semiring):
            traced = self._trace(problem, query, skips_lift=False)
            assert traced is not None
            spec = KernelSpec(Output.TOTAL, traced.algebra)
            return compile_kernel(*_planned(*self._source), self._fitted(spec, problem))
        dtype, adds_costs = kernel_dtype(problem), self._kernel_adds_costs(problem)
        adds_margin = not problem.costs and has_gold_mask(self._program)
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
        return compile_kernel(*_planned(*self._source), self._fitted(specs[query], problem))

    # Launching

    def input_arguments(self, problem: Problem, inputs: Inputs) -> Arguments:
        arguments: Arguments = {}
        padded = problem.sequences.padded
        for number, parts in enumerate(inputs):
            for name, part in parts.items():
                array = part_as_array(problem, part, *_input_format(self._program, name, padded))
                array_name, rows_name = input_names(number, name)
                arguments[array_name], arguments[rows_name] = array, array.shape[0]
        return arguments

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
        return ScoredTrees(torch.from_numpy(scores), {name: entries[row] for row, name in enumerate(parts)})

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int = 0) -> None:
        (lengths, *_), longest, padded, _ = problem.sequences
        spec = self._fitted(spec, problem) if self._lookback else spec
        if len(lengths) > 1 and (launches := self._launches_in_groups(spec, problem, backtraces)):
            for plan, sentences in launches:
                plan.run(problem, arguments, sentences)
        else:
            _plan(self._source, spec, len(lengths), longest, padded, backtraces).run(problem, arguments)

    def _launches_in_groups(
        self, spec: KernelSpec, problem: Problem, backtraces: int
    ) -> list[tuple[LaunchPlan, IntArray]]:
        """One for the sentences that gain by sharing a task, and one for any others. It may be empty."""
        if spec.variant is not Variant.PLAIN or spec.output not in _LEAST_SAVINGS:
            return []
        lengths, padded, launches = problem.lengths, problem.sequences.padded, []
        found = group_by_length(
            lengths, self._program, count_lanes(spec.algebra), _LEAST_SAVINGS[spec.output]
        )
        for each, sentences in zip((spec._replace(variant=Variant.GROUPED), spec), found or (), strict=False):
            if len(sentences):
                longest = (max(lengths[sentences].tolist()),)
                launches.append(
                    (_plan(self._source, each, len(sentences), longest, padded, backtraces), sentences)
                )
        fits = all(plan.scratch_bytes <= problem.free_bytes for plan, _ in launches)
        return launches if fits else []

    def _fitted(self, spec: KernelSpec, problem: Problem) -> KernelSpec:
        """The kernel with checkpoints, if the whole chart would be too large."""
        if not self._lookback or spec.output is Output.CHART:
            return spec
        chart_bytes = _chart_bytes(self._program, spec, problem.sequences.longest)
        if chart_bytes < min(_LARGE_CHART_BYTES, problem.free_bytes // 2):
            return spec
        dwarfs_scores = chart_bytes * len(problem.lengths) > _LARGE_CHART_RATIO * problem.dense_bytes
        is_too_large = dwarfs_scores or chart_bytes >= problem.free_bytes // 2
        return spec._replace(variant=Variant.CHECKPOINTED) if is_too_large else spec

    def _kernel_adds_costs(self, problem: Problem) -> bool:
        """A kernel can add one Hamming cost, if it has one weight for each part."""
        return len(problem.costs) == 1 and problem.costs[0].is_uniform and has_gold_mask(self._program)


@cache
def _planned(rule_class: type, multiroot: bool, sizes: Sizes) -> tuple[type, bool, Sizes]:
    return rule_class, multiroot, planned_sizes(program_of(rule_class, multiroot, sizes))


@cache
def _cached_kernel(
    rule_class: type, multiroot: bool, sizes: Sizes, spec: KernelSpec
) -> tuple[Schedule, CompiledKernel]:
    compilation = compile_kernel(rule_class, multiroot, sizes, spec)
    return compilation.schedule, compilation.machine_code  # The IR is large, and no longer needed.


@lru_cache(maxsize=4096)
def _plan(
    source: tuple[type, bool, Sizes],
    spec: KernelSpec,
    batch_size: int,
    longest: tuple[int, ...],
    padded: tuple[int, ...],
    backtraces: int,
) -> LaunchPlan:
    schedule, kernel = _cached_kernel(*_planned(*source), spec)
    sizes = table_sizes(schedule, spec.output, longest, source[2]) | {"trees": backtraces}
    return LaunchPlan(kernel, sizes, batch_size, longest, padded, backtraces, schedule.group)


@lru_cache(maxsize=4096)
def _input_format(program: Program, name: str, padded: tuple[int, ...]) -> tuple[tuple[int, ...], bool]:
    """A part's shape for one sentence, and whether its last axis must be contiguous."""
    return program.part_shape(name, padded), must_be_contiguous(program.parts[name])


@lru_cache(maxsize=4096)
def _largest_table(program: Program, longest: tuple[int, ...], rows: int | None) -> int:
    """A lower bound on the size of the chart, whichever tables the compiler's later passes keep."""
    tables = chart_storage(program, checkpointed=bool(rows)).items()
    return max(Layout(program, {item: storage}, longest, rows).size for item, storage in tables)


@lru_cache(maxsize=4096)
def _chart_bytes(program: Program, spec: KernelSpec, longest: tuple[int, ...]) -> int:
    """An estimate, without checkpoints. The outside pass adds a chart of adjoints."""
    dtypes = spec.algebra.dtypes + spec.algebra.dtypes[1:] * (spec.output is Output.MARGINALS)
    return Layout(program, chart_storage(program), longest).size * sum(dtype.itemsize for dtype in dtypes)


def _lifted_bytes(problem: Problem, semiring: Semiring) -> int:
    return problem.dense_bytes * int(np.size(semiring.zero))
