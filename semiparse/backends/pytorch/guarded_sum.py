"""Keep the gradient of a user's semiring finite where all the terms of a sum are zero.

Padding and forbidden entries leave many such sums. The derivative of `torch.logsumexp` of only -inf is
NaN, as is that of a norm of only zeros, and one NaN spoils the whole gradient.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from semiparse.semirings.base import Semiring, TorchStructSemiring
from semiparse.semirings.builtin import (
    ExpectationSemiring,
    KBestSemiring,
    LogSemiring,
    MaxSemiring,
    RealSemiring,
)

_WELL_BEHAVED = (
    ExpectationSemiring,
    KBestSemiring,
    LogSemiring,
    MaxSemiring,
    RealSemiring,
    TorchStructSemiring,
)


class GuardedSum:
    """`semiring.sum`, with the derivative 0 where the terms are all zero and its own would not be finite."""

    def __init__(self, semiring: Semiring, zero: Tensor, one: Tensor, value_shape: torch.Size) -> None:
        self._semiring, self._zero, self._one, self._value_shape = semiring, zero, one, value_shape
        self._components = tuple(range(1 - len(value_shape), 0))  # The axes after B.

    def __call__(self, values: Tensor) -> Tensor:
        semiring, zero, components = self._semiring, self._zero, self._components
        if not values.requires_grad or self._is_well_behaved:
            return semiring.sum(values)
        empty = (values == zero).all(dim=0)
        if components:
            empty = empty & zero.isinf() if np.isinf(semiring.zero).any() else empty.all(components, True)
        if values.is_cpu and not empty.any():
            return semiring.sum(values)
        safe = semiring.sum(values.where(~empty, self._one))
        if not components:
            return safe.where(~empty, zero)
        gradient_path = (safe - safe.detach()).where(~empty & safe.isfinite(), 0)
        exact = semiring.sum(values.detach().clone()).detach()
        return (exact + gradient_path).where(empty.any(components, keepdim=True), safe)

    @cached_property
    def _is_well_behaved(self) -> bool:
        own = getattr(self._semiring.sum, "__func__", None)
        if self._zero.is_meta or any(own is each.sum for each in _WELL_BEHAVED):
            return True
        # A checkpoint around the caller must not take this graph for a part of its own.
        with torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda saved: saved):
            zeros = self._zero.expand(2, 1, *self._value_shape).clone().requires_grad_()
            total = self._semiring.sum(zeros.clone())
        if not total.requires_grad:
            return True
        (derivatives,) = torch.autograd.grad(total, zeros, torch.ones_like(total), materialize_grads=True)
        return bool(derivatives.isfinite().all())
