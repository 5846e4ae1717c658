"""The base classes, which hold the queries, and the paper's algorithms, which hold only rules."""

from semiparse.structures.base import Structure
from semiparse.structures.dependency import DependencyStructure
from semiparse.structures.eisner import Eisner, Eisner2O, HeadSplitEisner, HeadSplitEisner2O
from semiparse.structures.eisner_satta import EisnerSatta
from semiparse.structures.headed_span import HeadedSpan

__all__ = [
    "DependencyStructure",
    "Eisner",
    "Eisner2O",
    "EisnerSatta",
    "HeadSplitEisner",
    "HeadSplitEisner2O",
    "HeadedSpan",
    "Structure",
]
