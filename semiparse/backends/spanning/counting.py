"""The last digits of a count of spanning trees, which division has rounded away."""

from __future__ import annotations

import numpy as np
from torch import Tensor

from semiparse.utils.arrays import BoolArray, IntArray

_PRIME = 2**31 - 1  # Far above the rounding error, and two remainders multiply within int64.
_SURELY_EXACT, _NEVER_EXACT = 2**32, 2**54


def exact_counts(roughly: Tensor, allowed: Tensor, lengths: IntArray, multiroot: bool) -> Tensor:
    """(B) for each rough count, the nearest number that leaves the true count's remainder."""
    counts = roughly.round()
    for b in ((counts > _SURELY_EXACT) & (counts < _NEVER_EXACT)).nonzero()[:, 0].tolist():
        rough, size = int(counts[b]), lengths[b] + 1
        remainder = _determinant(_laplacian(allowed[b, :size, :size].numpy(force=True), multiroot))
        counts[b] = float(rough + (remainder - rough + _PRIME // 2) % _PRIME - _PRIME // 2)
    return counts


def _laplacian(allowed: BoolArray, multiroot: bool) -> IntArray:
    """Its determinant counts the trees (Tutte, 1948; for one root, Koo and others, 2007)."""
    from_root, among_words = allowed[0, 1:], allowed[1:, 1:].astype(np.int64)
    laplacian = np.diag(among_words.sum(axis=0) + from_root * multiroot) - among_words
    if not multiroot:
        laplacian[0] = from_root
    return laplacian


def _determinant(matrix: IntArray) -> int:
    """Modulo the prime."""
    matrix, determinant = matrix % _PRIME, 1
    while len(matrix):
        row = int(matrix[:, 0].argmax())
        if not (pivot := int(matrix[row, 0])):
            return 0
        determinant = determinant * pivot * (-1) ** row % _PRIME
        others = np.delete(matrix, row, axis=0)
        factors = others[:, :1] * pow(pivot, -1, _PRIME) % _PRIME
        matrix = (others[:, 1:] - factors * matrix[row, 1:]) % _PRIME
    return determinant
