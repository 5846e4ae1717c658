"""The kernels of one program. It picks the schedule that suits a batch, compiles on first use, and runs."""

from __future__ import annotations

from functools import cache, lru_cache

import torch

from semiparse.backends.launch import LaunchPlan
from semiparse.backends.problem import Problem
from semiparse.backends.tasks import LEAST_WORDS_FOR_TEAM, group_by_length, team_size
from semiparse.codegen.layout import Layout
from semiparse.codegen.pipeline import Compilation, KernelSpec, Output, compile_kernel, table_sizes
from semiparse.codegen.schedule import Schedule, Variant
from semiparse.codegen.scheduler import count_lanes
from semiparse.codegen.sizes import planned_sizes
from semiparse.codegen.storage import chart_storage
from semiparse.codegen.team import count_phases
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.order import lookback
from semiparse.deduction.program import Program
from semiparse.runtime.cpu import Arguments, CompiledKernel

# A chart gets checkpoints if it does not fit, or has this many bytes and is this much larger than the scores.
_LARGE_CHART_BYTES, _LARGE_CHART_RATIO = 2**27, 4
# The outputs that have groups and teams, as backtraces dominate the others, and what groups must save.
_LEAST_SAVINGS = {Output.BEST_TREE: 200_000, Output.TOTAL: 80_000, Output.MARGINALS: 40_000}


class Launcher:
    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes) -> None:
        self._program = program_of(rule_class, multiroot, sizes)
        self._source = rule_class, multiroot, planned_sizes(self._program)
        self._lookback = lookback(self._program)

    def compile(self, spec: KernelSpec, problem: Problem) -> Compilation:
        """For reading: the kernel for one sentence on one thread."""
        return compile_kernel(*self._source, self._fitted(spec, problem))

    def schedule(self, spec: KernelSpec) -> Schedule:
        return _cached_kernel(*self._source, spec)[0]

    @lru_cache(maxsize=4096)  # noqa: B019 (solvers are cached for good in any case)
    def plan(
        self,
        spec: KernelSpec,
        batch_size: int,
        longest: tuple[int, ...],
        padded: tuple[int, ...],
        backtraces: int = 0,
    ) -> LaunchPlan:
        schedule, kernel = _cached_kernel(*self._source, spec)
        sizes = table_sizes(schedule, spec.output, longest, self._program.sizes) | {"trees": backtraces}
        return LaunchPlan(kernel, sizes, batch_size, longest, padded, backtraces, schedule.group)

    @lru_cache(maxsize=4096)  # noqa: B019
    def chart_size(self, longest: tuple[int, ...]) -> int:
        """A lower bound, whichever tables the compiler's later passes keep."""
        tables = chart_storage(self._program, checkpointed=bool(self._lookback)).items()
        return max(Layout(self._program, dict([table]), longest, self._lookback).size for table in tables)

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int) -> None:
        (lengths, *_), longest, padded, _ = problem.sequences
        if self._lookback:
            spec = self._fitted(spec, problem)
        elif spec.output in _LEAST_SAVINGS:
            if len(lengths) > 1 and self._run_in_groups(spec, problem, arguments, backtraces):
                return
            if longest[0] >= LEAST_WORDS_FOR_TEAM and self._run_in_teams(
                spec, problem, arguments, backtraces
            ):
                return
        self.plan(spec, len(lengths), longest, padded, backtraces).run(problem, arguments)

    def _run_in_groups(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int
    ) -> bool:
        """One launch for the sentences that gain by sharing a task, and one for the rest. False if none."""
        (lengths, *_), _, padded, _ = problem.sequences
        in_groups, lanes = _in_groups(spec)
        if not (found := group_by_length(lengths, self._program, lanes, _LEAST_SAVINGS[spec.output])):
            return False
        grouped, alone = found
        plan = self.plan(in_groups, len(grouped), (lengths.item(grouped[0]),), padded, backtraces)
        if plan.scratch_bytes > problem.free_bytes:
            return False
        plan.run(problem, arguments, grouped)
        if len(alone):
            self.plan(spec, len(alone), (lengths.item(alone[0]),), padded, backtraces).run(
                problem, arguments, alone
            )
        return True

    def _run_in_teams(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int
    ) -> bool:
        """The sentences in turn, each on several threads. False if that would not pay."""
        (lengths, *_), (longest, *_), padded, _ = problem.sequences
        size = team_size(
            self._program, longest, len(lengths), len(spec.algebra.zero), torch.get_num_threads()
        )
        if size == 1 or spec.algebra.has_vjps:  # Its stack of terms could not be shared.
            return False
        spec = spec._replace(variant=Variant.TEAM)
        for sentence, n in enumerate(lengths.tolist()):
            phases = count_phases(self.schedule(spec), n, has_outside=spec.output is Output.MARGINALS)
            self.plan(spec, 1, (n,), padded, backtraces).run_as_team(
                problem, arguments, sentence, size, phases
            )
        return True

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


@cache
def _in_groups(spec: KernelSpec) -> tuple[KernelSpec, int]:
    return spec._replace(variant=Variant.GROUPED), count_lanes(spec.algebra)


@cache
def _cached_kernel(
    rule_class: type, multiroot: bool, sizes: Sizes, spec: KernelSpec
) -> tuple[Schedule, CompiledKernel]:
    compilation = compile_kernel(rule_class, multiroot, sizes, spec)
    return compilation.schedule, compilation.machine_code  # The IR is large, and no longer needed.


@lru_cache(maxsize=4096)
def _chart_bytes(program: Program, spec: KernelSpec, longest: tuple[int, ...]) -> int:
    """An estimate, without checkpoints. The outside pass adds a chart of adjoints."""
    dtypes = spec.algebra.dtypes + spec.algebra.dtypes[1:] * (spec.output is Output.MARGINALS)
    return Layout(program, chart_storage(program), longest).size * sum(dtype.itemsize for dtype in dtypes)
