"""A structure whose arguments have not been read, as under `torch.compile` and `torch.func`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

import torch

from semiparse.backends.problem import HammingCost
from semiparse.distribution import inputs
from semiparse.distribution.attributes import QUERIES
from semiparse.distribution.state import Known, State


class Question(NamedTuple):
    query: str  # Its key in `QUERIES`.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def ask(self, deferred: Deferred) -> Any:
        return self.put_to(deferred.structure())

    def put_to(self, structure: Any) -> Any:
        def read(value: Any) -> Any:
            return value.structure() if isinstance(value, Deferred) else value

        kwargs = {name: read(value) for name, value in self.kwargs.items()}
        return QUERIES[self.query](structure, *map(read, self.args), **kwargs)


class Deferred(NamedTuple):
    """It stands in for a `State`, and holds nothing that depends on a length but tensors."""

    cls: Any
    scores: Any
    lengths: Any
    multiroot: bool
    backend: str
    max_bytes: int
    rule_class: type
    masks: tuple[Known, ...] = ()
    costs: tuple[HammingCost, ...] = ()
    changes: tuple[Question, ...] = ()  # Each returns a structure, as `condition` does.

    @staticmethod
    def given(
        cls: type, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int
    ) -> Deferred:
        scores = dict(scores.items()) if isinstance(scores, Mapping) else scores
        if isinstance(lengths, (list, tuple, range)):
            lengths = torch.tensor(lengths)  # `as_tensor` would tie a graph to these numbers.
        elif lengths is not None:
            lengths = torch.as_tensor(lengths).clone()
        return Deferred(cls, scores, lengths, multiroot, backend, max_bytes, cls)

    @staticmethod
    def of(cls: type, state: State) -> Deferred:
        settings = state.multiroot, state.backend, state.max_bytes
        return Deferred(
            cls, state.scores, state.batch.lengths, *settings, state.rule_class, state.masks, state.costs
        )

    def changed(self, **fields: Any) -> Deferred:
        return Deferred(**{**self._asdict(), **fields})  # PyTorch 2.9 cannot return what `_replace` makes.

    def structure(self) -> Any:
        """With all of it read and checked."""
        settings: dict[str, Any] = {
            "multiroot": self.multiroot,
            "backend": self.backend,
            "max_bytes": self.max_bytes,
        }
        state = inputs.state_of(self.cls, self.scores, self.lengths, **settings)
        structure = object.__new__(self.cls)
        vars(structure).update(
            settings, _state=state.changed(rule_class=self.rule_class, masks=self.masks, costs=self.costs)
        )
        for change in self.changes:
            structure = change.put_to(structure)
        return structure
