"""A small compiler for loops over arrays. Nothing here knows a rule, a semiring or a tensor."""

from semiparse.kernels.builder import Builder
from semiparse.kernels.ir import BOOL, F32, F64, I32, I64, DType, Kernel
from semiparse.kernels.memory import Array, Lanes, Variable, Variables
from semiparse.kernels.values import Operand, Value, larger, smaller, where

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I32",
    "I64",
    "Array",
    "Builder",
    "DType",
    "Kernel",
    "Lanes",
    "Operand",
    "Value",
    "Variable",
    "Variables",
    "larger",
    "smaller",
    "where",
]
