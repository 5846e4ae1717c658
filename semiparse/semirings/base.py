"""The interface of a semiring, and the adapter for those of torch-struct."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


class Semiring(ABC):
    """A commutative semiring (⊕, ⊗, zero, one) over tensors.

    A value is one number or, on a last axis, several components.
    """

    zero: float | Sequence[float]
    """The identity of ⊕, with a ⊗ zero = zero: a number, or one for each component."""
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

    def for_ranks(self, ranks: Mapping[str, int]) -> Semiring:
        """The semiring to use, given how many axes each part's scores have. By default it is this one."""
        return self


def has_plain_lift(semiring: Semiring) -> bool:
    """Whether its values are the scores themselves, so that lifting can be skipped."""
    return getattr(semiring.lift, "__func__", None) is Semiring.lift


def as_semiring(given: Any) -> Semiring:
    if isinstance(given, Semiring):
        return given
    if isinstance(given, type) and issubclass(given, Semiring):
        return given()
    if all(
        hasattr(given, method) for method in ("size", "convert", "unconvert", "zero_", "one_", "mul", "sum")
    ):
        return TorchStructSemiring(given)
    raise TypeError(f"expected a semiparse.semirings.Semiring or one of torch-struct's, not {given!r}")


def neutral_score(semiring: Semiring) -> float:
    """The score of an omitted part: 0, unless the scores are themselves the semiring's values."""
    if isinstance(semiring, TorchStructSemiring) or has_plain_lift(semiring):
        return float(np.ravel(semiring.one)[0])
    return 0.0


def is_idempotent(semiring: Semiring, device: torch.device) -> bool:
    """Whether one ⊕ one is one. Then a tree counts once, however many derivations it has."""
    one = torch.tensor(semiring.one, device=device)
    return semiring.sum(one.repeat(2, 1, 1, *[1] * one.ndim)).flatten().tolist() == one.flatten().tolist()


class TorchStructSemiring(Semiring):
    """A semiring of torch-struct 0.5, which puts components first and sums over the last axis."""

    def __init__(self, foreign: Any) -> None:
        self.foreign = foreign
        # Its `zero` attribute does not always agree with `zero_`.
        self.zero = foreign.zero_(torch.empty(foreign.size(), dtype=torch.float64)).tolist()
        self.one = foreign.one_(torch.empty(foreign.size(), dtype=torch.float64)).tolist()

    def lift(self, scores: Tensor, part: str) -> Tensor:
        # Its arithmetic expects its own finite zero, and turns -inf into NaN.
        forbidden = scores == -torch.inf
        values = self.foreign.convert(scores.masked_fill(forbidden, 0)).movedim(0, -1)
        return values.where(~forbidden[..., None], values.new_tensor(self.zero))

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return self.foreign.mul(a.movedim(-1, 0), b.movedim(-1, 0)).movedim(0, -1)

    def sum(self, values: Tensor) -> Tensor:
        return self.foreign.sum(values.transpose(0, -1).contiguous(), dim=-1).movedim(0, -1)

    def lower(self, values: Tensor) -> Tensor:
        return self.foreign.unconvert(values.movedim(-1, 0))
