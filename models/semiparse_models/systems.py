"""The paper's six systems, by their names on the command line."""

from semiparse import (
    DependencyStructure,
    Eisner,
    Eisner2O,
    EisnerSatta,
    HeadedSpan,
    HeadSplitEisner,
    HeadSplitEisner2O,
)

SYSTEMS: dict[str, type[DependencyStructure]] = {
    "biaffine": Eisner,
    "biaffine-2o": Eisner2O,
    "span": HeadedSpan,
    "1o-span": EisnerSatta,
    "1o-span-headsplit": HeadSplitEisner,
    "2o-span-headsplit": HeadSplitEisner2O,
}
