"""The kinds of attribute through which a structure shows its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, TypeVar

import torch

from semiparse.tensors import needs_gradient

T = TypeVar("T")


def lazy(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Computed once for each autograd mode.

    A value from `no_grad` has no graph, and one from `inference_mode` cannot enter one.
    """

    @wraps(compute)
    def get(self: Any) -> T:
        state = self._state
        key = compute.__name__, needs_gradient(state.scores.values()), torch.is_inference_mode_enabled()
        if key not in state.answers:
            state.answers[key] = compute(self)
        return state.answers[key]

    return get


class OfTheClass(Generic[T]):
    """A property that can be read from a class, too."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, structure: object, owner: type) -> T:
        return self._compute(owner)
