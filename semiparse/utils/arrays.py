"""The NumPy arrays that hold positions. Their width is named, as NumPy's default differs by platform."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

IntArray = NDArray[np.int64]
BoolArray = NDArray[np.bool_]


def minus_ones(*shape: int) -> IntArray:
    """All -1."""
    array = np.empty(shape, np.int64)
    array.fill(-1)  # Several times cheaper than `np.full` for one sentence.
    return array


def arange(count: int) -> IntArray:
    return np.arange(count, dtype=np.int64)
