"""The Hamming cost: the weight of each mismatch with a gold tree, and which mismatches count."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from torch import Tensor

from semiparse.ir import Value

Weight = float | Tensor
Cost = Weight | Mapping[str, Weight]
Charge = Literal["spurious", "missed", "both"]
Numbers = TypeVar("Numbers", Tensor, Value)


class ChargeRates(NamedTuple):
    """The cost of using an entry, as a multiple of its weight.

    missed(y) = |gold| - |gold ∩ y|, so charging for misses is a constant, and -1 for each gold entry in y.
    """

    in_gold: int
    elsewhere: int

    def times(self, weight: Any) -> tuple[Any, Any]:
        return self.in_gold * weight, self.elsewhere * weight


RATES = {"spurious": ChargeRates(0, 1), "missed": ChargeRates(-1, 0), "both": ChargeRates(-1, 1)}


def rates_of(charge: str) -> ChargeRates:
    if charge not in RATES:
        raise ValueError(f"charge must be 'spurious', 'missed' or 'both', not {charge!r}")
    return RATES[charge]


def add_cost(scores: Numbers, in_gold: Numbers, if_in_gold: Any, otherwise: Any) -> Numbers:
    """It works on tensors and on IR values."""
    return (scores + if_in_gold).where(in_gold, scores + otherwise)


def weight_like(scores: Tensor, weight: Weight) -> Weight:
    return weight.to(scores) if isinstance(weight, Tensor) else weight


def cost_by_part(cost: Cost, shapes: Mapping[str, Sequence[int]], waits: bool = True) -> dict[str, Weight]:
    """Check a cost, and give each part its weight. `shapes` include the batch axis.

    Unless it `waits` for a device, a tensor's weights there that are not finite become NaN.
    """
    given = cost if isinstance(cost, Mapping) else dict.fromkeys(shapes, cost)
    for name in given:
        if name not in shapes:
            raise ValueError(f"cost names the part {name!r}, but the parts are {list(shapes)}")
    return {name: _checked(name, given.get(name, 1.0), shape, waits) for name, shape in shapes.items()}


def _checked(name: str, weight: Weight, shape: Sequence[int], waits: bool) -> Weight:
    if isinstance(weight, Tensor) and weight.requires_grad:
        raise ValueError(f"the cost of {name!r} must be a constant, but it requires a gradient")
    is_read = waits or not isinstance(weight, Tensor) or weight.is_cpu
    if not isinstance(weight, Tensor) or (weight.numel() == 1 and is_read):
        if not math.isfinite(weight):
            raise ValueError(f"the cost of {name!r} must be finite, not {weight}")
        return float(weight)
    weight = weight.reshape([1] * len(shape)) if weight.numel() == 1 else weight
    rows = weight[None] if weight.ndim == len(shape) - 1 else weight
    if rows.ndim != len(shape) or any(
        own not in (1, size) for own, size in zip(rows.shape, shape, strict=True)
    ):
        raise ValueError(
            f"the cost of {name!r} has shape {tuple(weight.shape)}, but must be a number or be shaped like "
            f"the part, {tuple(shape)}: a mapping from part name to cost gives each part its own"
        )
    if not is_read:
        return rows.where(rows.isfinite(), math.nan)
    if not weight.isfinite().all():
        raise ValueError(f"the cost of {name!r} must be finite everywhere, even in padding")
    return rows
