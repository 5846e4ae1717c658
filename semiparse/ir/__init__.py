"""A small compiler for loops over arrays. Nothing here knows a rule, a semiring or a tensor."""

from semiparse.ir.builder import Builder
from semiparse.ir.memory import Buffer, Lanes, Variable, Variables
from semiparse.ir.nodes import BOOL, F32, F64, I32, I64, DType, Kernel
from semiparse.ir.values import Operand, Value, maximum, minimum, where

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
