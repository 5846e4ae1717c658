from . import deduction, drawing, parts, scores, semirings, structures, trees
from .backends.precision import PrecisionError
from .distribution.dependency import DependencyStructure, labelled
from .distribution.structure import Structure
from .scores import Scores
from .structures import (
    CKY,
    DMV,
    PCFG,
    Eisner,
    Eisner2O,
    EisnerSatta,
    Grandparent,
    GrandSibling,
    HeadedSpan,
    HeadSplitEisner,
    HeadSplitEisner2O,
    LinearChain,
    NonProjective,
    SemiMarkov,
)
from .trees import UNKNOWN, LabelledTrees

__all__ = [
    "CKY",
    "DMV",
    "PCFG",
    "UNKNOWN",
    "DependencyStructure",
    "Eisner",
    "Eisner2O",
    "EisnerSatta",
    "GrandSibling",
    "Grandparent",
    "HeadSplitEisner",
    "HeadSplitEisner2O",
    "HeadedSpan",
    "LabelledTrees",
    "LinearChain",
    "NonProjective",
    "PrecisionError",
    "Scores",
    "SemiMarkov",
    "Structure",
    "deduction",
    "drawing",
    "labelled",
    "parts",
    "scores",
    "semirings",
    "structures",
    "trees",
]
