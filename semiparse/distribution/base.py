"""How a structure holds its state, and the decorators that turn its methods into queries."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from functools import cached_property, wraps
from typing import Any, Generic, Self, TypeVar, cast

import torch
from torch import Tensor

import semiparse.torch_ops  # noqa: F401 (an exported program may need the operator before any query runs)
from semiparse.deduction.reading import parts_of
from semiparse.distribution import inputs
from semiparse.distribution.state import State
from semiparse.distribution.transforms.deferred import QUERIES, Deferred, QueryCall, ResultKind
from semiparse.scores import Scores
from semiparse.utils.torch_private import (
    Function,
    assume_constant_result,
    attributes_of,
    in_dispatch_mode,
    is_traced,
)

T = TypeVar("T")

_STATE_ATTRIBUTES = ("_state", "_unread_state", "_deferred")
_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "multiroot": inputs.checked_multiroot,
    "backend": inputs.checked_backend,
    "max_bytes": inputs.checked_max_bytes,
}
_SHORT_REPR = reprlib.Repr()
_SHORT_REPR.maxlist = 16


class StructureBase:
    """Holds a `State` or, under a tracer, where tensors cannot be read, a `Deferred`.

    If lengths or inputs are on a GPU, it holds an `_unread_state` until a query needs them on the host.
    """

    multiroot: bool
    backend: str
    max_bytes: int
    _deferred: Deferred
    _unread_state: State

    def _set_arguments(
        self, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int
    ) -> None:
        object.__setattr__(self, "multiroot", multiroot)
        object.__setattr__(self, "backend", backend)
        object.__setattr__(self, "max_bytes", max_bytes)
        for record in _STATE_ATTRIBUTES:  # A subclass may call the constructor again.
            if record in self.__dict__:
                delattr(self, record)
        if must_defer(self):
            self._deferred = Deferred.given(type(self), scores, lengths, multiroot, backend, max_bytes)
        else:
            state = inputs.make_state(type(self), scores, lengths, multiroot, backend, max_bytes)
            vars(self)[state.attribute] = state

    @cached_property
    def _state(self) -> State:
        """Normally set by the constructor."""
        if "_unread_state" in self.__dict__:
            return inputs.read_on_host(self._unread_state)
        return self._deferred.structure()._state

    def _without_waiting(self) -> Self:
        """If its kernels run on a GPU, a copy whose queries read nothing back."""
        if self.backend != "compiled":
            return self
        state = self.__dict__.get("_unread_state") or self._state
        if not state.runs_on_gpu or state.costs:
            return self
        return self._copy_with(_state=state._replace(waits=False))

    def _as_deferred(self) -> Deferred:
        for record in ("_state", "_unread_state"):
            if record in self.__dict__:
                return Deferred.of(type(self), getattr(self, record))
        return self._deferred

    def _replace_state(self, **changes: Any) -> Self:
        return self._copy_with(_state=self._state.replace(**changes))

    def _copy_with(self, **record: State | Deferred) -> Self:
        copy = object.__new__(type(self))  # `copy.copy` would run a subclass's `__new__` and `__getattr__`.
        kept = [(name, value) for name, value in attributes_of(self).items() if name not in _STATE_ATTRIBUTES]
        for name, value in [*kept, *record.items()]:
            object.__setattr__(copy, name, value)
        return copy

    def __setattr__(self, name: str, value: Any) -> None:
        """Changing a setting replaces the state. A subclass may also assign one before there is any."""
        for record in _STATE_ATTRIBUTES if name in _SETTINGS else ():
            if record in self.__dict__:
                setattr(self, record, getattr(self, record).replace(**{name: _SETTINGS[name](value)}))
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = f"multiroot={self.multiroot}, backend={self.backend!r}"
        if "_state" not in self.__dict__ and must_defer(self):
            return f"{type(self).__name__}(<traced>, {settings})"
        state = self._state
        batch = f"batch={state.batch_size}, lengths={_SHORT_REPR.repr(state.batch.sequences.as_lists())}"
        return f"{type(self).__name__}({Scores(state.scores)}, {batch}, {settings})"


def must_defer(structure: Any) -> bool:
    """Whether something is recording operators, and so would miss a kernel or fail on a read of values."""
    _refuse_jit_trace()
    return is_traced() or (in_dispatch_mode() and structure.backend != "torch")


def _refuse_jit_trace() -> None:
    if torch.jit.is_tracing():
        raise RuntimeError(
            "semiparse does not work under torch.jit.trace, which would record its results as constants: "
            "use torch.export or torch.compile"
        )


def query(kind: ResultKind) -> Callable[[Function], Function]:
    """Mark a method that reads tensors' values. Under a tracer, it runs inside the custom operator."""

    def decorate(method: Function) -> Function:
        name = method.__qualname__
        QUERIES[name] = method

        @wraps(method)
        def wrapper(self: StructureBase, *args: Any, **kwargs: Any) -> Any:
            if must_defer(self):
                return _run_deferred(self, name, kind, args, kwargs)
            return method(self, *args, **kwargs)

        return cast(Function, wrapper)

    return decorate


def _run_deferred(
    structure: StructureBase, name: str, kind: ResultKind, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    from semiparse.distribution.transforms import as_operator  # It imports TorchDynamo, which is slow.

    deferred, named = structure._as_deferred(), {key: _deferred(value) for key, value in kwargs.items()}
    call = QueryCall(name, tuple([_deferred(value) for value in args]), named)
    if kind == "structure":
        return structure._copy_with(_deferred=deferred.replace(changes=(*deferred.changes, call)))
    return as_operator.run_query(deferred, call, kind)


def run_eagerly(function: Callable[..., Tensor], *arguments: Any, like: Tensor) -> Tensor:
    """Call a function that reads tensors' values. Under a tracer, it too runs inside the operator.

    Its result must have the shape, the dtype and the device of `like`.
    """
    _refuse_jit_trace()
    if not (is_traced() or in_dispatch_mode()):
        return function(*arguments)
    from semiparse.distribution.transforms import as_operator

    return as_operator.run_function(function, arguments, like)


def _deferred(argument: Any) -> Any:
    return argument._as_deferred() if isinstance(argument, StructureBase) else argument


def never_waits(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """On a GPU, the query only queues work, so a CUDA graph can capture it."""
    return wraps(compute)(lambda self: compute(self._without_waiting()))


def cached(compute: Callable[[Any], T]) -> Callable[[Any], T]:
    """Compute once for each autograd mode, and again after the scores or the value are modified."""

    @wraps(compute)
    def get(self: Any) -> T:
        state = self._state
        if not state.waits:  # A parameter's checksum would wait, and a graph's replay changes no version.
            return compute(self)
        return state.cache.get(compute.__name__, state.inputs, lambda: compute(self))

    return get


class ClassProperty(Generic[T]):
    """A property that can also be read from the class."""

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, structure: object, owner: type) -> T:
        return self._compute(owner)


class PartNames:
    """A `ClassProperty` without attributes, as TorchDynamo cannot follow a descriptor that has any."""

    def __get__(self, structure: object, owner: type) -> tuple[str, ...]:
        return _part_names(owner)


@assume_constant_result
def _part_names(rule_class: type) -> tuple[str, ...]:
    return tuple(parts_of(rule_class))
