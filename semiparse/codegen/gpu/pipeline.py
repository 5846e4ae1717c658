"""The compiler's pipeline for a GPU. It leaves the CPU's at the schedule, and joins it again at the IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from semiparse.codegen.backtrace import stack_size
from semiparse.codegen.gpu import outputs
from semiparse.codegen.gpu.context import LONGEST_NAMES, GpuContext, Retry
from semiparse.codegen.gpu.inside import Inside
from semiparse.codegen.gpu.layout import GpuLayout
from semiparse.codegen.gpu.outside import Backward, Outside
from semiparse.codegen.gpu.phases import Barriers, Stages
from semiparse.codegen.gpu.products import Product
from semiparse.codegen.gpu.reverse_mode import ReverseMode, terms_layout
from semiparse.codegen.gpu.schedule import GpuSchedule, choose_gpu_schedule
from semiparse.codegen.kbest import emit_k_best_trees
from semiparse.codegen.pipeline import Compilation, KernelSpec, Output
from semiparse.codegen.products import matrices_in_blas
from semiparse.codegen.sample import emit_samples
from semiparse.codegen.sizes import size_arguments
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.program import Program
from semiparse.deduction.rewrites import pack_parts, propagate_copies, verify_program
from semiparse.ir import F64, WARP, Kernel, Value
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.runtime.cuda import GpuKernel
from semiparse.runtime.nvptx import emit_nvptx
from semiparse.semirings.log_algebra import LogAlgebra

_OUTPUTS: dict[Output, Callable[[GpuContext], None]] = {
    Output.TOTAL: outputs.emit_total,
    Output.CHART: outputs.emit_chart_export,
    Output.MARGINALS: outputs.emit_total,
    Output.BEST_TREE: outputs.emit_best_tree,
    Output.K_BEST_TREES: partial(outputs.on_one_thread, emit_k_best_trees),
    Output.SAMPLES: partial(outputs.on_one_thread, emit_samples),
}


class GpuSpec(NamedTuple):
    query: KernelSpec
    in_shared_memory: bool  # Where the charts are.
    in_stages: bool = False  # Whether each phase is a launch. Only then does BLAS get the `staged` matrices.
    retry: Retry | None = None


def gpu_program(rule_class: type, multiroot: bool, sizes: Sizes, spec: KernelSpec) -> Program:
    """Sums are not shared: a sum of its own costs a barrier, and threads are plentiful."""
    program = program_of(rule_class, multiroot, sizes)
    if spec.output is not Output.CHART:
        program = propagate_copies(program)
    program = pack_parts(program, None, kept=matrices_in_blas(program, spec.staged))
    return verify_program(program)


def compile_gpu_kernel(program: Program, spec: GpuSpec) -> Compilation[GpuSchedule, GpuKernel]:
    staged = spec.query.staged if spec.in_stages else ()
    schedule = choose_gpu_schedule(program, staged, divides=not spec.query.algebra.has_vjps)

    kernel = generate_ir(schedule, spec)
    kernel = eliminate_dead_code(kernel)
    kernel = verify(kernel)

    llvm = emit_nvptx(kernel)
    ptx = GpuKernel(kernel, llvm)  # LLVM compiles it, unless the disk cache has it.

    return Compilation(program, schedule, kernel, llvm, ptx)


def generate_ir(schedule: GpuSchedule, spec: GpuSpec) -> Kernel:
    """The inside pass, the output, and any outside pass."""
    output, algebra, loss_augmented, *_ = spec.query
    context = GpuContext(output, schedule, algebra, spec.in_shared_memory, loss_augmented, spec.retry)
    products = {step: Product(context, k, step, x) for k, (step, x) in enumerate(schedule.products.items())}
    outside: Backward | None = None
    if output is Output.MARGINALS:
        outside = ReverseMode(context) if algebra.has_vjps else Outside(context, products)
    phases = Stages(context) if spec.in_stages else Barriers(context)
    with context.b.if_(*[_is_inaccurate(context, output)] if spec.retry else []):
        with phases.phase():
            context.emit_shifts()
            if output is Output.BEST_TREE:
                outputs.clear_best_tree(context)
        phases.emit(schedule.inside, Inside(context, products).emit_phase, is_forward=True)
        with phases.phase():
            _OUTPUTS[output](context)
            if outside:
                outside.begin()
        if outside:
            phases.emit(schedule.outside, outside.emit_phase, is_forward=False)
    return context.b.kernel


def table_sizes(
    program: Program, spec: KernelSpec, longest: tuple[int, ...], labels: Mapping[str, int]
) -> dict[str, int]:
    """The arguments that size a kernel's tables, for these labels and sequences of up to these lengths."""
    program = replace(program, sizes=dict(labels))
    return {
        **{name: labels[kind] for kind, name in size_arguments(program).items()},
        **dict(zip(LONGEST_NAMES, longest, strict=False)),
        "chart_size": GpuLayout(program, longest).size,
        "terms_size": terms_layout(program, longest).size if spec.algebra.has_vjps else 0,
        "stack_size": stack_size(program, longest) * (WARP if spec.output is Output.BEST_TREE else 1),
    }


def _is_inaccurate(context: GpuContext, output: Output) -> Value:
    """From the total that the attempt before has written. Only in max-plus may -inf be an overflow."""
    b, sentence = context.b, context.sentence
    is_tree = output is Output.BEST_TREE
    total = (
        b.array("scores", F64, rank=2)[0, sentence] if is_tree else b.array("total0", F64, rank=1)[sentence]
    )
    is_small = abs(total) < b.integer("limit").to(F64)
    return ~(is_small | (total == -math.inf)) if isinstance(context.algebra, LogAlgebra) else ~is_small
