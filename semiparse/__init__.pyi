from . import deduction, drawing, parts, scores, semirings, structures, trees
from .scores import Scores
from .structures import (
    DependencyStructure,
    Eisner,
    Eisner2O,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner,
    HeadSplitEisner2O,
    Structure,
)
from .trees import UNKNOWN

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
    "deduction",
    "drawing",
    "parts",
    "scores",
    "semirings",
    "structures",
    "trees",
]
