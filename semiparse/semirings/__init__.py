"""Semirings: ⊗ combines the pieces of a derivation, and ⊕ combines alternative derivations."""

from semiparse.semirings.base import Semiring
from semiparse.semirings.builtin import (
    BooleanSemiring,
    CountingSemiring,
    EntropySemiring,
    ExpectationSemiring,
    KBestSemiring,
    LogSemiring,
    LossAugmentedMaxSemiring,
    MaxSemiring,
    RealSemiring,
)

__all__ = [
    "BooleanSemiring",
    "CountingSemiring",
    "EntropySemiring",
    "ExpectationSemiring",
    "KBestSemiring",
    "LogSemiring",
    "LossAugmentedMaxSemiring",
    "MaxSemiring",
    "RealSemiring",
    "Semiring",
]
