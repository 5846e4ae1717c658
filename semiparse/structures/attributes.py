"""The kinds of attribute through which a structure shows its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

import torch

from semiparse.deduction.reading import parts_of

T = TypeVar("T")


def lazy(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Computed once for each autograd mode.

    A value from `no_grad` has no graph, and one from `inference_mode` cannot enter one.
    """

    @wraps(compute)
    def get(self: Any) -> T:
        state = self._state
        tracked = torch.is_grad_enabled() and any(part.requires_grad for part in state.scores.values())
        key = compute.__name__, tracked, torch.is_inference_mode_enabled()
        if key not in state.answers:
            state.answers[key] = compute(self)
        return state.answers[key]

    return get


class Setting:
    """A field of the state, as an attribute of the structure."""

    def __init__(self, checked: Callable[[Any], Any] = lambda value: value) -> None:
        self._checked = checked

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, structure: Any, owner: type) -> Any:
        if structure is None:
            raise AttributeError(f"{self._name} belongs to each {owner.__name__}, not to the class")
        return getattr(structure._state, self._name)

    def __set__(self, structure: Any, value: Any) -> None:
        if hasattr(structure, "_state"):  # A subclass may set it before the constructor does.
            structure._state = structure._state.changed(**{self._name: self._checked(value)})


class PartNames:
    """They can be read from a class, too."""

    def __get__(self, structure: object, owner: type) -> tuple[str, ...]:
        return tuple(parts_of(owner))
