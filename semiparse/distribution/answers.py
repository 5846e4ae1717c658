"""Keeping a property's value for as long as neither it nor the scores have changed."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

from semiparse.scores import Scores
from semiparse.utils.tensors import needs_gradient

T = TypeVar("T")

_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Answers:
    """It copies no tensor. A pickle or a deep copy of it is empty."""

    def __init__(self) -> None:
        self._kept: dict[object, tuple[Any, object, object]] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Answers, ()

    def get(self, name: str, inputs: list[Tensor], compute: Callable[[], T]) -> T:
        if torch.is_inference_mode_enabled() or any(map(Tensor.is_inference, inputs)):
            return compute()  # PyTorch does not count the changes to such tensors.
        now = list(map(_fingerprint, inputs))
        key = name, needs_gradient(inputs)  # A value from `no_grad` has no graph.
        value, then, versions = self._kept.get(key, (None, None, None))
        if then != now or versions != _versions(value):
            value = compute()
            self._kept[key] = value, now, _versions(value)
        return value


def _versions(value: object) -> object:
    """Of what a user can edit. Trees are kept as entries, which no user sees."""
    if type(value) is Scores:
        return [each._version for each in value.values()]
    return getattr(value, "_version", None)


def _fingerprint(tensor: Tensor) -> object:
    """A parameter's has a checksum: fused optimisers, and those that write to `.data`, count no change."""
    source = tensor if tensor._base is None else tensor._base
    if not (source.requires_grad and source.is_leaf) or tensor.is_meta:
        return tensor._version, tensor.shape
    bits = _INTEGERS[tensor.element_size()]
    return tensor._version, tensor.shape, int(tensor.detach().resolve_neg().view(bits).sum(dtype=bits))
