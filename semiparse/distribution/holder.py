"""How a structure holds its one record: a `State` or, where that cannot be made yet, a `Deferred`."""

from __future__ import annotations

import reprlib
from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

from semiparse.distribution import inputs
from semiparse.distribution.attributes import must_defer
from semiparse.distribution.state import State
from semiparse.distribution.transforms.deferred import Deferred
from semiparse.scores import Scores
from semiparse.utils.torch_private import attributes_of

_RECORDS = ("_state", "_deferred")
_SETTINGS: dict[str, Callable[[Any], Any]] = {
    "multiroot": bool,
    "backend": inputs.checked_backend,
    "max_bytes": lambda limit: limit,
}
_BRIEFLY = reprlib.Repr()
_BRIEFLY.maxlist = 16


class Holder:
    multiroot: bool
    backend: str
    max_bytes: int
    _deferred: Deferred

    def _hold(self, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int) -> None:
        object.__setattr__(self, "multiroot", multiroot)
        object.__setattr__(self, "backend", backend)
        object.__setattr__(self, "max_bytes", max_bytes)
        if must_defer(self):
            if "_state" in self.__dict__:
                del self._state
            self._deferred = Deferred.given(type(self), scores, lengths, multiroot, backend, max_bytes)
        else:
            vars(self)["_state"] = inputs.state_of(type(self), scores, lengths, multiroot, backend, max_bytes)

    @cached_property
    def _state(self) -> State:
        """It is computed only for a structure that was made under a transform, and is used outside it."""
        return self._deferred.structure()._state

    def _as_deferred(self) -> Deferred:
        return Deferred.of(type(self), self._state) if "_state" in self.__dict__ else self._deferred

    def _changed(self, **changes: Any) -> Self:
        return self._twin(_state=self._state.changed(**changes))

    def _twin(self, **record: State | Deferred) -> Self:
        twin = object.__new__(type(self))  # `copy` would run a subclass's `__new__` and `__getattr__`.
        kept = [(name, value) for name, value in attributes_of(self).items() if name not in _RECORDS]
        for name, value in [*kept, *record.items()]:
            object.__setattr__(twin, name, value)
        return twin

    def __setattr__(self, name: str, value: Any) -> None:
        """A new setting makes a new record. A subclass may assign one before there is any."""
        for record in _RECORDS if name in _SETTINGS else ():
            if record in self.__dict__:
                setattr(self, record, getattr(self, record).changed(**{name: _SETTINGS[name](value)}))
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        settings = f"multiroot={self.multiroot}, backend={self.backend!r}"
        if "_state" not in self.__dict__ and must_defer(self):
            return f"{type(self).__name__}(<traced>, {settings})"
        state = self._state
        batch = f"batch={state.batch_size}, lengths={_BRIEFLY.repr(state.batch.lengths.tolist())}"
        return f"{type(self).__name__}({Scores(state.scores)}, {batch}, {settings})"
