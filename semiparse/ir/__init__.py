"""The loop IR in which kernels are written. It knows nothing of rules, semirings or tensors."""

from semiparse.ir.builder import Buffer, Builder, Lanes, Variable, Variables
from semiparse.ir.nodes import BOOL, F32, F64, I32, I64, WARP, DType, Kernel
from semiparse.ir.values import Operand, Value, maximum, minimum, where

__all__ = [
    "BOOL",
    "F32",
    "F64",
    "I32",
    "I64",
    "WARP",
    "Buffer",
    "Builder",
    "DType",
    "Kernel",
    "Lanes",
    "Operand",
    "Value",
    "Variable",
    "Variables",
    "maximum",
    "minimum",
    "where",
]
