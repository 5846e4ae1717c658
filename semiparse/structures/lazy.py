"""Properties that are computed once for each autograd mode."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

T = TypeVar("T")


def lazy(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """A value from `no_grad` has no graph, and one from `inference_mode` cannot enter one."""

    @wraps(compute)
    def get(self: Any) -> T:
        state = self._state
        tracked = torch.is_grad_enabled() and any(part.requires_grad for part in state.scores.values())
        key = compute.__name__, tracked, torch.is_inference_mode_enabled()
        if key not in state.answers:
            state.answers[key] = compute(self)
        return state.answers[key]

    return get
