"""Keeping the gradient of a user's semiring finite where a sum has nothing but zeros.

Padding and forbidden parts leave many such sums. `torch.logsumexp` of nothing but -inf has the
derivative NaN, and so has a norm of nothing but 0, and one NaN spoils the whole gradient.
"""

from __future__ import annotations

import numpy as np
from torch import Tensor

from semiparse.semirings.adapter import TorchStructSemiring
from semiparse.semirings.base import Semiring
from semiparse.semirings.expectation import ExpectationSemiring
from semiparse.semirings.k_best import KBestSemiring
from semiparse.semirings.log import LogSemiring
from semiparse.semirings.max_plus import MaxSemiring
from semiparse.semirings.real import RealSemiring

_STEADY = {
    each.sum
    for each in (
        ExpectationSemiring,
        KBestSemiring,
        LogSemiring,
        MaxSemiring,
        RealSemiring,
        TorchStructSemiring,
    )
}


def guarded_sum(semiring: Semiring, values: Tensor, zero: Tensor, one: Tensor) -> Tensor:
    """`semiring.sum(values)`, differentiated at ones where the terms are all zero."""
    if not values.requires_grad or type(semiring).sum in _STEADY:
        return semiring.sum(values)
    at_zero, components = (values == zero).all(dim=0), tuple(range(3 - values.ndim, 0))  # After K, C and B.
    if np.isinf(semiring.zero).any():
        empty, slope = at_zero & zero.isinf(), zero.new_zeros(())
    else:  # Beside zeros, a term is the sum.
        empty, slope = at_zero.all(components, keepdim=True), (values - values.detach()).sum(dim=0)
    steady = semiring.sum(values.where(~empty, one))
    slope = (steady - steady.detach()).where(~empty & steady.isfinite(), slope)
    return (semiring.sum(values.detach().clone()).detach() + slope).where(
        empty.any(components, keepdim=True), steady
    )
