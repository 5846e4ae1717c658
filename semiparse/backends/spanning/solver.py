"""What the two solvers of spanning trees share: the usable arcs, and exact counts."""

from __future__ import annotations

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from semiparse.backends.precision import PrecisionPolicy
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.solver import Solver
from semiparse.utils.arrays import BoolArray, IntArray

_PRIME = 2**31 - 1  # Far above the rounding error, and two remainders multiply within int64.
_SURELY_EXACT, _NEVER_EXACT = 2**32, 2**54


class SpanningSolver(Solver):
    """Its problems have one part, `arc`."""

    has_exact_zero_marginals = False  # The marginals involve a subtraction.

    def __init__(self, multiroot: bool) -> None:
        self.multiroot = multiroot

    def usable(self, problem: Problem) -> ByPart:
        position = torch.arange(problem.size, device=problem.like.device)
        h, d = rearrange(position, "h -> 1 h 1"), rearrange(position, "d -> 1 1 d")
        n = rearrange(torch.from_numpy(problem.lengths).to(position.device), "b -> b 1 1")
        return {"arc": (h <= n) & ((d >= 1) & (d <= n)) & (h != d)}

    def count(self, problem: Problem) -> Tensor:
        problem = problem.reserve(5 * problem.nbytes)
        allowed = problem.scores["arc"].isfinite()
        uniform = problem.with_scores({"arc": allowed.double().log()})
        approximate = PrecisionPolicy(self).log_partition(uniform).totals.exp()
        return _exact_counts(approximate, allowed, problem.lengths, self.multiroot)


def _exact_counts(approximate: Tensor, allowed: Tensor, lengths: IntArray, multiroot: bool) -> Tensor:
    """Restore the last digits, which division has rounded away, from the count modulo a prime."""
    counts = approximate.round()
    for b in ((counts > _SURELY_EXACT) & (counts < _NEVER_EXACT)).nonzero()[:, 0].tolist():
        rough, size = int(counts[b]), lengths[b] + 1
        remainder = _determinant(_laplacian(allowed[b, :size, :size].numpy(force=True), multiroot))
        counts[b] = float(rough + (remainder - rough + _PRIME // 2) % _PRIME - _PRIME // 2)
    return counts


def _laplacian(allowed: BoolArray, multiroot: bool) -> IntArray:
    """Its determinant is the count, by the matrix-tree theorem (for one root: Koo et al., 2007)."""
    from_root, among_words = allowed[0, 1:], allowed[1:, 1:].astype(np.int64)
    laplacian = np.diag(among_words.sum(axis=0) + from_root * multiroot) - among_words
    if not multiroot:
        laplacian[0] = from_root
    return laplacian


def _determinant(matrix: IntArray) -> int:
    """By Gaussian elimination modulo the prime."""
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
