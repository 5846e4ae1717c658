"""Semiring-generic parsing: an algorithm is a few deduction rules, and every query follows from them."""

from semiparse.scores import Scores
from semiparse.structures import (
    DependencyStructure,
    Eisner,
    Eisner2O,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner,
    HeadSplitEisner2O,
    Structure,
)
from semiparse.trees import UNKNOWN

__all__ = [
    "UNKNOWN",
    "DependencyStructure",
    "Eisner",
    "Eisner2O",
    "EisnerSatta",
    "HeadSplitEisner",
    "HeadSplitEisner2O",
    "HeadedSpan",
    "Scores",
    "Structure",
]
