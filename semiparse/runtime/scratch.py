"""Scratch memory for kernels. Large buffers are reused, as fresh pages would cost more than a parse.

A new one is zeroed, as stray bits may be subnormal numbers, which would slow inactive lanes down.
"""

from __future__ import annotations

from collections import deque
from contextlib import suppress

import numpy as np

_LEAST_KEPT, _MOST_KEPT = 2**17, 2**26  # In bytes.
_spare = deque[np.ndarray](maxlen=2)


def take(nbytes: int) -> np.ndarray:
    if nbytes >= _LEAST_KEPT:
        with suppress(IndexError):
            if len(buffer := _spare.pop()) >= nbytes:
                return buffer
    return np.zeros(nbytes, np.uint8)


def give_back(*buffers: np.ndarray) -> None:
    """No kernel may be using them any more."""
    for buffer in buffers:
        if _LEAST_KEPT <= len(buffer) <= _MOST_KEPT:
            _spare.append(buffer)


def release() -> None:
    _spare.clear()
