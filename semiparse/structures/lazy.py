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
        tracked = torch.is_grad_enabled() and any(part.requires_grad for part in self._given.values())
        key = compute.__name__, tracked, torch.is_inference_mode_enabled()
        if key not in self._cache:
            self._cache[key] = compute(self)
        return self._cache[key]

    return get
