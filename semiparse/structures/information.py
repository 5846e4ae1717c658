"""Entropy and its relatives."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.surprise import surprise
from semiparse.structures.state import State


def entropy(state: State) -> Tensor:
    return at_least_zero(state.solver.entropy(state.problem().in_float64())).to(state.batch.dtype)


def cross_entropy(own: State, other: State, relative: bool = False) -> Tensor:
    """H(p, q) or, if `relative`, H(p, q) - H(p). Both states have the same rules."""
    dtype = torch.promote_types(own.batch.dtype, other.batch.dtype)
    p, q = own.problem().in_float64(), other.problem().in_float64()
    log_partition, marginals = own.solver.marginals(p)
    value = surprise(log_partition, marginals, own.solver.log_partition(q), q)
    if relative:
        value = (value - surprise(log_partition, marginals, log_partition, p)).where(
            value != math.inf, math.inf
        )
    return at_least_zero(value).to(dtype)


def at_least_zero(value: Tensor) -> Tensor:
    """For what only rounding can make negative. So the gradient stays."""
    return value.where(~(value < 0), value - value.detach())
