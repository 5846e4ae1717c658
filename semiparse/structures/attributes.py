"""The kinds of attribute through which a structure shows its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

from semiparse.deduction.reading import parts_of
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


class PartNames:
    """They can be read from a class, too."""

    def __get__(self, structure: object, owner: type) -> tuple[str, ...]:
        return tuple(parts_of(owner))
