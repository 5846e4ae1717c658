"""The GPU kernels of one program. It sizes a launch by shapes alone, compiles on first use, and queues it."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import replace
from functools import cache, lru_cache

import torch

from semiparse.backends.gpu.launch import Launch, Plan, upload
from semiparse.backends.gpu.stages import run_in_stages
from semiparse.backends.launch import kernel_dtype, sequence_arguments
from semiparse.backends.precision import FIRST_LIMITS
from semiparse.backends.problem import Problem
from semiparse.codegen.context import SIZE_NAMES
from semiparse.codegen.gpu.context import Retry
from semiparse.codegen.gpu.layout import GpuLayout
from semiparse.codegen.gpu.pipeline import GpuSpec, compile_gpu_kernel, gpu_program, table_sizes
from semiparse.codegen.gpu.schedule import GpuSchedule
from semiparse.codegen.pipeline import Compilation, KernelSpec, Output
from semiparse.codegen.products import product_in_blas
from semiparse.codegen.sizes import planned_sizes
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.order import last_time
from semiparse.deduction.program import Program, Step
from semiparse.ir import F64, WARP
from semiparse.runtime import cuda
from semiparse.runtime.cpu import Arguments
from semiparse.semirings.log_algebra import ExtendedFloat

_MOST_ENTRIES = 2**30  # In one sentence's chart or part. Offsets have 32 bits, and loops may overshoot.
_MOST_THREADS = 512  # In a block.
_STAGE_TERMS = 2**17  # In a time step of one sentence. A block would take longer than a few launches.
_PADDING_BYTES = 256  # For aligning the charts.
_LEAST_SHARED_BYTES = 48 * 2**10  # Any card has these.


class GpuLauncher:
    def __init__(self, rule_class: type, multiroot: bool, sizes: Sizes) -> None:
        self._program = program_of(rule_class, multiroot, sizes)
        self._source = rule_class, multiroot, planned_sizes(self._program)

    def compile(self, spec: KernelSpec, problem: Problem) -> Compilation:
        """For reading, so it needs no card."""
        program = gpu_program(*self._source, spec)
        chart_size = table_sizes(program, spec, problem.sequences.longest, self._program.sizes)["chart_size"]
        fits = chart_size * _entry_bytes(spec) <= _LEAST_SHARED_BYTES
        return compile_gpu_kernel(program, GpuSpec(spec, in_shared_memory=fits))

    def chart_size(self, longest: tuple[int, ...]) -> int:
        """A lower bound: one table, which may share its square with another."""
        tables = (replace(self._program, regions=dict([table])) for table in self._program.regions.items())
        _check_entries(largest := max(GpuLayout(each, longest).size for each in tables))
        return largest // 2

    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int) -> None:
        """The kernel, and then any retries, each of which returns at once where the total is accurate."""
        if not len(problem.lengths):
            return
        arguments = arguments | {
            x: upload(y, problem.like.device) for x, y in sequence_arguments(problem).items()
        }
        plan = self._plan_for(spec, problem, backtraces, None)
        if plan.spec.in_stages:
            run_in_stages(plan, problem, self._program.sizes, arguments)
        else:
            Launch(plan, problem, arguments).run()
        if not (retries := problem.retries):
            return
        # The log semiring's kernels judge their own totals, and return them in float64.
        judged = problem.like.dtype if spec.output is Output.BEST_TREE else torch.float64
        wide = spec._replace(algebra=replace(spec.algebra, dtype=F64))  # type: ignore[type-var]
        for shifted in retries.shifted_parts:
            own = {"limit": int(FIRST_LIMITS[judged]), "shifts": retries.shifts}
            retry = Retry(kernel_dtype(problem), shifted)
            Launch(self._plan_for(wide, problem, backtraces, retry), problem, arguments | own).run()
            judged = torch.float64

    def _plan_for(self, spec: KernelSpec, problem: Problem, backtraces: int, retry: Retry | None) -> Plan:
        (lengths, *_), longest, padded, _ = problem.sequences
        card, is_retry = cuda.card_of(problem.like.device.index), bool(retry or problem.is_retry)
        return self._plan(spec, retry, is_retry, card, len(lengths), longest, padded, backtraces)

    @lru_cache(maxsize=4096)  # noqa: B019 (solvers are cached for good in any case)
    def _plan(
        self,
        spec: KernelSpec,
        retry: Retry | None,
        is_retry: bool,
        card: cuda.Card,
        batch_size: int,
        longest: tuple[int, ...],
        padded: tuple[int, ...],
        backtraces: int,
    ) -> Plan:
        if type(spec.algebra) is ExtendedFloat and spec.output in (Output.TOTAL, Output.MARGINALS):
            spec = spec._replace(staged=_large_matrices(self._program, longest))
        program = gpu_program(*self._source, spec)
        sizes = table_sizes(program, spec, longest, self._program.sizes) | {"trees": backtraces}
        sizes |= dict(zip(SIZE_NAMES, padded, strict=False))
        parts = (math.prod(self._program.part_shape(name, padded)) for name in program.parts)
        _check_entries(max(*sizes.values(), *parts, batch_size * backtraces))
        terms = _terms_per_time_step(self._program, self._program.all_steps, longest)
        blocks = _power_of_two(min(2 * card.multiprocessors // batch_size, 8 * terms // _STAGE_TERMS))
        # A retry follows a product that was inaccurate, and must cost nothing where it is not needed.
        in_stages = not is_retry and bool(spec.staged or (terms >= _STAGE_TERMS and blocks > 1))
        fits = sizes["chart_size"] * _entry_bytes(spec) + _PADDING_BYTES <= card.shared_bytes
        own = GpuSpec(spec, fits and not (retry or in_stages), in_stages, retry)
        schedule, kernel = _cached_kernel(program, own)
        threads = min(max(_power_of_two(terms), WARP), _MOST_THREADS, kernel.most_threads(card))
        grid = cuda.Grid(batch_size, blocks if in_stages else 1, threads)
        sizes["threads"] = grid.blocks * grid.threads
        return Plan(own, schedule, kernel, grid, kernel.scratch(batch_size, sizes), sizes)


def _check_entries(count: int) -> None:
    if count > _MOST_ENTRIES:
        raise MemoryError(
            f"a table of {count:,} entries for one sentence is over the limit of a GPU's kernels, "
            f"{_MOST_ENTRIES:,}: use backend='auto', or shorter sentences"
        )


def _entry_bytes(spec: KernelSpec) -> int:
    """The outside pass adds a chart of adjoints."""
    dtypes, first_adjoint = spec.algebra.dtypes, int(not spec.algebra.has_vjps)
    return sum(x.itemsize for x in dtypes + dtypes[first_adjoint:] * (spec.output is Output.MARGINALS))


def _terms_per_time_step(program: Program, steps: Iterable[Step], longest: tuple[int, ...]) -> int:
    return sum(step.count_terms(longest) for step in steps) // max(last_time(program.order, longest), 1)


def _large_matrices(program: Program, longest: tuple[int, ...]) -> frozenset[str]:
    """The parts whose products repay a call of BLAS in each time step."""
    products = ((step, product_in_blas(program, step, program.parts)) for step in program.all_steps)
    return frozenset(
        product.matrix.symbol.name
        for step, product in products
        if product and _terms_per_time_step(program, [step], longest) >= _STAGE_TERMS
    )


def _power_of_two(number: int) -> int:
    """The largest up to the number, or 1."""
    return 1 << max(number.bit_length() - 1, 0)


@cache
def _cached_kernel(program: Program, spec: GpuSpec) -> tuple[GpuSchedule, cuda.GpuKernel]:
    compilation = compile_gpu_kernel(program, spec)
    return compilation.schedule, compilation.machine_code  # The IR is large, and no longer needed.
