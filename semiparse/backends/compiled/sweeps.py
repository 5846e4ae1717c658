"""Kernels to read: `print(inside(layout_of(program), MAX))`."""

from __future__ import annotations

from semiparse.backends.compiled.inside import total_kernel
from semiparse.deduction.program import Program
from semiparse.kernels import F32, Kernel
from semiparse.semirings.algebra import Algebra
from semiparse.semirings.max_plus import MaxPlus

MAX = MaxPlus(F32)


def inside(layout: Program, algebra: Algebra) -> Kernel:
    return total_kernel(layout, algebra)
