"""The kinds of attribute through which a structure shows its state."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, Generic, Literal, TypeVar, cast

import semiparse.torch_ops  # noqa: F401 (an exported program may need the operator before any query runs)
from semiparse.deduction.reading import parts_of
from semiparse.utils.torch_private import Function, constant, is_traced, is_watched

T = TypeVar("T")

# What a query returns. `outline.py` gives each its shape.
Answer = Literal[
    "number", "count", "lengths", "trees", "arcs", "marginals", "indicators", "scores", "gradient", "value",
    "chart", "structure",
]  # fmt: skip

QUERIES: dict[str, Callable[..., Any]] = {}  # As they run eagerly, by qualified name.


def must_defer(structure: Any) -> bool:
    return is_traced() or (is_watched() and structure.backend != "torch")


def query(answer: Answer) -> Callable[[Function], Function]:
    """A method that reads values. Where they cannot be read, it becomes an operator, and runs inside that."""

    def decorate(method: Function) -> Function:
        name = method.__qualname__
        QUERIES[name] = method

        @wraps(method)
        def ask(self: Any, *args: Any, **kwargs: Any) -> Any:
            if not must_defer(self):
                return method(self, *args, **kwargs)
            from semiparse.distribution.transforms import traced  # It imports PyTorch's compiler.

            return traced.ask(self, name, answer, args, kwargs)

        return cast(Function, ask)

    return decorate


def lazy(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Computed once for each autograd mode, and again after a change to the scores or to the value."""

    @wraps(compute)
    def get(self: Any) -> T:
        state = self._state
        return state.answers.get(compute.__name__, state.inputs, lambda: compute(self))

    return get


class OfTheClass(Generic[T]):
    """A property that can be read from a class, too."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, structure: object, rule_class: type) -> T:
        return self._compute(rule_class)


class PartNames:
    """The same for one property. TorchDynamo cannot follow a class's descriptor that has attributes."""

    def __get__(self, structure: object, rule_class: type) -> tuple[str, ...]:
        return _part_names(rule_class)


@constant
def _part_names(rule_class: type) -> tuple[str, ...]:
    return tuple(parts_of(rule_class))
