"""The compiler's pipeline. `compile_kernel` lists every pass from rules to machine code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial
from typing import Generic, NamedTuple, TypeVar

from semiparse.codegen.backtrace import emit_best_tree, stack_size
from semiparse.codegen.checkpoints import checkpoint_sizes
from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.hamming import gold_mask_size, has_gold_mask
from semiparse.codegen.inside import emit_chart_export, emit_inside, emit_total
from semiparse.codegen.kbest import emit_k_best_trees
from semiparse.codegen.layout import Layout
from semiparse.codegen.matmul import matmul_sizes
from semiparse.codegen.outside import Outside
from semiparse.codegen.products import matrices_in_blas
from semiparse.codegen.reverse_mode import ReverseMode, term_stack_size
from semiparse.codegen.sample import emit_samples
from semiparse.codegen.schedule import Schedule, Variant
from semiparse.codegen.scheduler import choose_schedule, fits_lanes
from semiparse.codegen.sizes import size_arguments
from semiparse.codegen.stages import emit_stages
from semiparse.codegen.team import emit_for_team
from semiparse.codegen.transpose import row_buffer_size
from semiparse.deduction.analysis import analyse
from semiparse.deduction.factoring import factor_sums
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.program import Program
from semiparse.deduction.reading import read_rules
from semiparse.deduction.rewrites import align_steps, pack_parts, propagate_copies, share_sums, verify_program
from semiparse.deduction.sizing import bind_sizes
from semiparse.ir import Kernel
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.ir.printer import format_kernel
from semiparse.runtime.cpu import CompiledKernel
from semiparse.runtime.cuda import GpuKernel
from semiparse.runtime.llvm import emit_llvm
from semiparse.semirings.algebra import Algebra


class Output(StrEnum):
    """What a kernel computes after the inside pass."""

    TOTAL = auto()  # The value of the goal.
    CHART = auto()  # The value of every item.
    MARGINALS = auto()  # The total, and the adjoint of each part.
    BEST_TREE = auto()
    K_BEST_TREES = auto()
    SAMPLES = auto()
    STAGES = auto()  # The total and, if it is wanted later, its gradient. See `stages.py`.


_OUTPUTS = {
    Output.TOTAL: emit_total,
    Output.CHART: emit_chart_export,
    Output.MARGINALS: emit_total,
    Output.BEST_TREE: emit_best_tree,
    Output.K_BEST_TREES: emit_k_best_trees,
    Output.SAMPLES: emit_samples,
}


class KernelSpec(NamedTuple):
    output: Output
    algebra: Algebra
    loss_augmented: bool = False  # Whether it adds a Hamming cost to the scores as it reads them.
    variant: Variant = Variant.PLAIN
    staged: frozenset[str] = frozenset()  # For `STAGES`: the shared parts that BLAS multiplies by.


def compile_kernel(
    rule_class: type, multiroot: bool, sizes: Sizes, spec: KernelSpec
) -> Compilation[Schedule, CompiledKernel]:
    """Run every pass, in order. The PyTorch backend runs the program as it is after `factor_sums`."""
    rules = read_rules(rule_class, multiroot)

    program = analyse(rules)
    program = bind_sizes(program, sizes)
    program = factor_sums(program)
    if spec.output is not Output.CHART:  # A chart shows every item, so none may be optimised away.
        program = propagate_copies(program)
        program = share_sums(program)
    always_packed = fits_lanes if spec.variant is Variant.GROUPED else None
    program = pack_parts(program, always_packed, kept=matrices_in_blas(program, spec.staged))
    program = align_steps(program)
    program = verify_program(program)

    schedule = choose_schedule(program, spec.algebra, spec.variant, spec.staged)

    kernel = generate_ir(schedule, spec)
    kernel = eliminate_dead_code(kernel)
    kernel = verify(kernel)

    llvm = emit_llvm(kernel)
    machine_code = CompiledKernel(kernel, llvm)  # LLVM compiles it, unless the disk cache has it.

    return Compilation(program, schedule, kernel, llvm, machine_code)


def generate_ir(schedule: Schedule, spec: KernelSpec) -> Kernel:
    """The kernel for one task: the inside pass, and then whatever gives the output."""
    context = CpuContext(spec.output, schedule, spec.algebra, spec.loss_augmented)
    has_outside = spec.output is Output.MARGINALS
    if spec.output is Output.STAGES:
        emit_stages(context)
    elif schedule.is_for_team:
        emit_for_team(context, partial(_OUTPUTS[spec.output], context), has_outside)
    else:
        emit_inside(context, zero_fill=spec.output is Output.CHART)
        _OUTPUTS[spec.output](context)
        if has_outside:
            (ReverseMode if spec.algebra.has_vjps else Outside)(context).emit()
    return context.b.kernel


def table_sizes(
    schedule: Schedule, spec: KernelSpec, longest: tuple[int, ...], labels: Mapping[str, int]
) -> dict[str, int]:
    """The arguments that size a kernel's tables, for these labels and sequences of up to these lengths."""
    schedule = schedule.with_sizes(labels)
    program = schedule.program
    sizes = {
        **{name: program.sizes[kind] for kind, name in size_arguments(program).items()},
        **matmul_sizes(schedule, longest),
        "chart_size": Layout(program, schedule.storage, longest, group=schedule.group).size,
        "row_buffer_size": row_buffer_size(longest[0], schedule.lanes),
        "gold_mask_size": gold_mask_size(schedule, longest[0]) if has_gold_mask(program) else 0,
        "term_stack_size": term_stack_size(schedule, longest) if spec.algebra.has_vjps else 0,
        "stack_size": stack_size(program, longest),
    }
    if schedule.lookback:
        sizes |= checkpoint_sizes(schedule, longest, saves=spec.output is not Output.TOTAL)
    return sizes


AnySchedule = TypeVar("AnySchedule")
MachineCode = TypeVar("MachineCode", CompiledKernel, GpuKernel)


@dataclass(frozen=True, repr=False)
class Compilation(Generic[AnySchedule, MachineCode]):
    """One kernel at each stage of the compiler. The stages are for reading, and their formats may change.

    Attributes:
        program: The rules after analysis and optimisation, with the range of each variable.
        schedule: The order of the loops, which of them are vectorised, and the layout of each table.
        llvm: The LLVM IR, before LLVM optimises it.
    """

    program: Program
    schedule: AnySchedule
    kernel: Kernel
    llvm: str
    machine_code: MachineCode

    @property
    def ir(self) -> str:
        """The kernel in semiparse's loop IR."""
        return format_kernel(self.kernel)

    @property
    def assembly(self) -> str:
        """The machine code for this processor, or PTX for a GPU."""
        return self.machine_code.assembly(self.llvm)

    def __repr__(self) -> str:
        return f"<kernel {self.kernel.name}: print its .program, .schedule, .ir, .llvm or .assembly>"
