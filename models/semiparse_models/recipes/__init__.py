"""Recipes: TOML files with the settings of a model and its training.

This module has the names that `train --help` lists, so it imports nothing slow.
"""

from pathlib import Path

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}


# Each value of `--system`, with the name of its structure in `semiparse`. The paper compares these six.
PROJECTIVE_SYSTEMS = {
    "biaffine": "Eisner",
    "biaffine-2o": "Eisner2O",
    "span": "HeadedSpan",
    "1o-span": "EisnerSatta",
    "1o-span-headsplit": "HeadSplitEisner",
    "2o-span-headsplit": "HeadSplitEisner2O",
}
SYSTEMS = PROJECTIVE_SYSTEMS | {"biaffine-mst": "NonProjective"}
