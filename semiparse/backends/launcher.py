"""The kernels of one program. It picks the schedule that suits a batch, compiles on first use, and runs."""

from __future__ import annotations

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch

from semiparse.backends.launch import LaunchPlan
from semiparse.backends.prepared import PreparedLaunch, signature
from semiparse.backends.problem import Problem
from semiparse.backends.tasks import LEAST_SAVINGS, LONGEST_IN_GROUP, Grouping, grouping_for, team_size
from semiparse.codegen.context import input_names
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
from semiparse.semirings.algebra import MaxPlus
from semiparse.semirings.log_algebra import ExtendedFloat
from semiparse.utils.arrays import IntArray, arange

# A chart gets checkpoints if it does not fit, or has this many bytes and is this much larger than the scores.
_LARGE_CHART_BYTES, _LARGE_CHART_RATIO = 2**27, 4
_REPEATABLE = {Output.BEST_TREE: MaxPlus, Output.TOTAL: ExtendedFloat, Output.MARGINALS: ExtendedFloat}
_MOST_PREPARED = 4096


class _Launch(NamedTuple):
    spec: KernelSpec
    sentences: IntArray
    longest: tuple[int, ...]


class Launcher:
    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes) -> None:
        self._program = program_of(rule_class, multiroot, sizes)
        self._source = rule_class, multiroot, planned_sizes(self._program)
        self._lookback = lookback(self._program)
        self._prepared: dict[tuple[Output, tuple[Any, ...]], PreparedLaunch] = {}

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
        sizes = table_sizes(schedule, spec, longest, self._program.sizes) | {"trees": backtraces}
        return LaunchPlan(kernel, sizes, batch_size, longest, padded, backtraces, schedule.group)

    @lru_cache(maxsize=4096)  # noqa: B019
    def chart_size(self, longest: tuple[int, ...]) -> int:
        """A lower bound, whichever tables the compiler's later passes keep."""
        tables = chart_storage(self._program, checkpointed=bool(self._lookback)).items()
        return max(Layout(self._program, dict([table]), longest, self._lookback).size for table in tables)

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int) -> None:
        spec, outputs = self._fitted(spec, problem), _outputs_if_repeatable(spec, problem, arguments)
        arguments = dict(arguments)  # It gains arrays that a second launch must not take for outputs.
        if self._divides(spec) and self._run_in_teams(spec, problem, arguments, backtraces):
            return
        for each, sentences, longest in self._launches(spec, problem, backtraces):
            plan = self.plan(each, len(sentences), longest, problem.sequences.padded, backtraces)
            plan.run(problem, arguments, sentences)
            if outputs and each.variant is not Variant.CHECKPOINTED:
                self._prepare(each, problem, arguments, outputs, backtraces)

    def repeat(self, output: Output, problem: Problem) -> list[np.ndarray] | None:
        """The best trees, log Z or the marginals, as a launch's output arrays, if there was one like it."""
        prepared = self._prepared.get((output, signature(problem)))
        return prepared.run(problem) if prepared else None

    def _divides(self, spec: KernelSpec) -> bool:
        """Whether it may have groups or teams."""
        return not self._lookback and spec.output in LEAST_SAVINGS

    def _grouping(self, spec: KernelSpec, batch_size: int) -> Grouping | None:
        if not self._divides(spec):
            return None
        return grouping_for(self._program, count_lanes(spec.algebra), batch_size, spec.output)

    def _launches(self, spec: KernelSpec, problem: Problem, backtraces: int) -> list[_Launch]:
        """One for the sentences that gain by sharing a task, if that fits, and one for any others."""
        (lengths, *_), longest, padded, _ = problem.sequences
        if (grouping := self._grouping(spec, len(lengths))) and (divided := grouping(lengths)):
            specs = spec._replace(variant=Variant.GROUPED), spec
            launches = [
                _Launch(x, some, (lengths.item(some[0]),))
                for x, some in zip(specs, divided, strict=True)
                if len(some)
            ]
            plan = self.plan(specs[0], len(divided[0]), launches[0].longest, padded, backtraces)
            if plan.scratch_bytes <= problem.free_bytes:
                return launches
        return [_Launch(spec, arange(len(lengths)), longest)]

    def _prepare(
        self,
        spec: KernelSpec,
        problem: Problem,
        arguments: Arguments,
        outputs: dict[str, np.ndarray],
        backtraces: int,
    ) -> None:
        """Keep a launch for `repeat`, with room for any lengths up to the longest."""
        (lengths, *_), longest, padded, _ = problem.sequences
        if spec.variant is Variant.GROUPED:
            longest = (min(longest[0], LONGEST_IN_GROUP),)
        if not (plan := self.plan(spec, len(lengths), longest, padded, backtraces)).is_brief:
            return
        if len(self._prepared) > _MOST_PREPARED:
            self._prepared.clear()
        prepared = self._prepared.get(key := (spec.output, signature(problem)))
        if prepared is None or prepared.shapes != [each.shape for each in outputs.values()]:
            grouping = self._grouping(spec, len(lengths))
            prepared = self._prepared[key] = PreparedLaunch(problem, outputs, grouping)
        prepared.add(plan, problem, arguments)

    def _run_in_teams(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int
    ) -> bool:
        """The sentences in turn, each on several threads. False if that would not pay."""
        (lengths, *_), (longest, *_), padded, _ = problem.sequences
        components, threads = len(spec.algebra.zero), torch.get_num_threads()
        size = team_size(self._program, longest, len(lengths), components, threads)
        if size == 1 or spec.algebra.has_vjps:  # Its stack of terms could not be shared.
            return False
        spec = spec._replace(variant=Variant.TEAM)
        for sentence, n in enumerate(lengths.tolist()):
            phases = count_phases(self.schedule(spec), n, has_outside=spec.output is Output.MARGINALS)
            plan = self.plan(spec, 1, (n,), padded, backtraces)
            plan.run_as_team(problem, arguments, sentence, size, phases)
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


def _outputs_if_repeatable(spec: KernelSpec, problem: Problem, arguments: Arguments) -> dict[str, np.ndarray]:
    """It must be one of the queries of `repeat`, and read the scores where they are."""
    if type(spec.algebra) is not _REPEATABLE.get(spec.output) or spec.loss_augmented:
        return {}
    outputs = {name: each for name, each in arguments.items() if isinstance(each, np.ndarray)}
    in_place = all(arguments[input_names(0, name)[0]].owner is part for name, part in problem.scores.items())
    return outputs if in_place and all(each.flags.c_contiguous for each in outputs.values()) else {}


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
