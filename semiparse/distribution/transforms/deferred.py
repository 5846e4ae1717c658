"""A structure whose tensors cannot be read yet, and a query that is yet to run on it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple

import torch

from semiparse.backends.problem import HammingCost
from semiparse.deduction.reading import count_sequences
from semiparse.distribution import inputs
from semiparse.distribution.state import Constraint, State
from semiparse.utils.torch_private import assume_constant_result

# What a query returns. `OutputSpec` gives each kind its shape.
ResultKind = Literal[
    "number", "count", "lengths", "trees", "arcs", "marginals", "indicators", "scores", "gradient", "value",
    "chart", "structure",
]  # fmt: skip

QUERIES: dict[str, Callable[..., Any]] = {}  # The eager method of each query, by qualified name.


class QueryCall(NamedTuple):
    query: str  # Its key in `QUERIES`.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def run(self, deferred: Deferred) -> Any:
        return self.run_on(deferred.structure())

    def run_on(self, structure: Any) -> Any:
        def read(value: Any) -> Any:
            return value.structure() if isinstance(value, Deferred) else value

        kwargs = {name: read(value) for name, value in self.kwargs.items()}
        return QUERIES[self.query](structure, *map(read, self.args), **kwargs)


class Deferred(NamedTuple):
    """A structure's unchecked arguments, in place of its `State`.

    Lengths are held only in tensors, so that one compiled graph serves batches of any lengths.
    """

    cls: Any
    scores: Any
    lengths: Any
    multiroot: bool
    backend: str
    max_bytes: int
    rule_class: type
    constraints: tuple[Constraint, ...] = ()
    costs: tuple[HammingCost, ...] = ()
    changes: tuple[QueryCall, ...] = ()  # Each returns a structure, as `condition` does.

    @staticmethod
    def given(
        cls: type, scores: Any, lengths: Any, multiroot: bool, backend: str, max_bytes: int
    ) -> Deferred:
        if isinstance(scores, Mapping):
            scores = {name: _copied(x) if isinstance(x, (list, tuple)) else x for name, x in scores.items()}
        is_pair = has_two_sequences(cls) and isinstance(lengths, (list, tuple))
        lengths = tuple([_copied(each) for each in lengths]) if is_pair else _copied(lengths)
        return Deferred(cls, scores, lengths, multiroot, backend, max_bytes, cls)

    @staticmethod
    def of(cls: type, state: State) -> Deferred:
        settings = state.multiroot, state.backend, state.max_bytes
        read, _, _, given = state.batch.sequences
        lengths, given = state.batch.unread or (read if len(read) > 1 else read[0], given)
        return Deferred(
            cls,
            {**state.scores, **given},
            lengths,
            *settings,
            state.rule_class,
            state.constraints,
            state.costs,
        )

    def replace(self, **fields: Any) -> Deferred:
        return Deferred(**{**self._asdict(), **fields})  # PyTorch 2.9 cannot return what `_replace` makes.

    def structure(self) -> Any:
        """The eager structure, with every argument read and checked."""
        settings: dict[str, Any] = {
            "multiroot": self.multiroot,
            "backend": self.backend,
            "max_bytes": self.max_bytes,
        }
        state = inputs.make_state(self.cls, self.scores, self.lengths, **settings)
        structure = object.__new__(self.cls)
        state = state.replace(rule_class=self.rule_class, constraints=self.constraints, costs=self.costs)
        vars(structure).update(settings | {state.attribute: state})
        for change in self.changes:
            structure = change.run_on(structure)
        return structure


def _copied(integers: Any) -> Any:
    if isinstance(integers, (list, tuple, range)):
        return torch.tensor(integers)  # `as_tensor` would tie a graph to these numbers.
    return None if integers is None else torch.as_tensor(integers).clone()


@assume_constant_result
def has_two_sequences(rule_class: type) -> bool:
    return count_sequences(rule_class) == 2
