"""The systems: their names on the command line, and their structures' in `semiparse`."""

PROJECTIVE_SYSTEMS = {  # The paper's six.
    "biaffine": "Eisner",
    "biaffine-2o": "Eisner2O",
    "span": "HeadedSpan",
    "1o-span": "EisnerSatta",
    "1o-span-headsplit": "HeadSplitEisner",
    "2o-span-headsplit": "HeadSplitEisner2O",
}
SYSTEMS = PROJECTIVE_SYSTEMS | {"biaffine-mst": "NonProjective"}
