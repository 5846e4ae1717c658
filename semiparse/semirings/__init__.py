"""Semirings: what it means to combine the pieces of a derivation, and to merge alternatives."""

from semiparse.semirings.base import Semiring
from semiparse.semirings.expectation import EntropySemiring, ExpectationSemiring
from semiparse.semirings.k_best import KBestSemiring
from semiparse.semirings.log import LogSemiring
from semiparse.semirings.max_plus import LossAugmentedMaxSemiring, MaxSemiring
from semiparse.semirings.real import BooleanSemiring, CountingSemiring, RealSemiring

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
