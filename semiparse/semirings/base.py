"""What a semiring must define."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from torch import Tensor


class Semiring(ABC):
    """A commutative semiring (⊕, ⊗, zero, one) over tensors.

    A value is one number or, on a last axis, several components.
    """

    zero: float | Sequence[float]
    """The identity of ⊕, which ⊗ cannot escape: a number, or one for each component."""
    one: float | Sequence[float]
    """The identity of ⊗."""

    def lift(self, scores: Tensor, part: str) -> Tensor:
        """Turn the scores (B, N, ...) of the named part into values. By default they are the values."""
        return scores

    @abstractmethod
    def times(self, a: Tensor, b: Tensor) -> Tensor:
        """a ⊗ b, element by element, for tensors of one shape."""

    @abstractmethod
    def sum(self, values: Tensor) -> Tensor:
        """⊕ over the first axis."""

    def lower(self, values: Tensor) -> Tensor:
        """Turn values into what `evaluate` and `chart` return. By default they are returned as they are."""
        return values


def has_plain_lift(semiring: Semiring) -> bool:
    """Whether its values are the scores themselves, so that lifting can be skipped."""
    return getattr(semiring.lift, "__func__", None) is Semiring.lift
