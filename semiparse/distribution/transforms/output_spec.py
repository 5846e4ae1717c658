"""Infer the shapes of a query's outputs, and the batch axis of each input, from shapes alone.

Sizes may be symbolic, so nothing here is cached by them. Errors that do not affect a shape are left for
the query to report.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.language import Symbol
from semiparse.deduction.reading import parts_of, require_rules
from semiparse.distribution import inputs
from semiparse.distribution.codecs.columns import ColumnCodec
from semiparse.distribution.codecs.spans import SpansCodec, is_spans, split_sentences
from semiparse.distribution.sequences import by_sequence
from semiparse.distribution.shapes import extents_of
from semiparse.distribution.transforms.deferred import QUERIES, Deferred, QueryCall, ResultKind
from semiparse.torch_ops import SHARED, Axis, TensorSpec
from semiparse.utils.torch_private import assume_constant_result

WITHOUT_GRADIENT = ("count", "lengths", "trees", "indicators")

BatchAxes = Iterator[tuple[Any, Axis]]  # Tensors, or lists given in their place, with their batch axes.


@assume_constant_result
def result_keys(kind: ResultKind, cls: Any, multiroot: bool) -> tuple[str, ...] | None:
    """The keys of a result that is a mapping, or None."""
    if kind == "chart":
        return tuple(item.name for item in unfactored_program(cls, multiroot).items)
    by_part = kind in ("marginals", "indicators", "scores", "gradient")
    return cls.part_names if by_part or (kind == "trees" and not _columns(cls)) else None


def _columns(cls: Any) -> int:
    """The number of tensors in a tree, or 0 if a tree is `Scores`."""
    return len(cls._codec_type.columns) if issubclass(cls._codec_type, ColumnCodec) else 0


class OutputSpec:
    """It recognises a query's arguments by their names, such as `k`, `heads` and `semiring`."""

    def __init__(self, deferred: Deferred, call: QueryCall | None = None) -> None:
        self._deferred, self._parts = deferred, parts_of(deferred.cls)
        self._arguments = _by_name(call) if call else {}
        self._scores, self._inputs = inputs.checked_scores(deferred.cls, deferred.scores)
        shapes = tuple((name, getattr(x, "shape", ())) for name, x in (self._scores | self._inputs).items())
        self._padded: Any  # None for a sequence in which no part has a position. No output has one then.
        batch_size, self._padded, sizes = extents = extents_of.__wrapped__(deferred.cls, shapes)
        self._program = replace(unfactored_program(deferred.cls, deferred.multiroot), sizes=dict(sizes))
        self._lengths = [
            each for each in by_sequence(deferred.cls, deferred.lengths, extents) if each is not None
        ]
        self._batch_size = self._lengths[0].numel() if batch_size is None else batch_size
        self.dtype = inputs.result_dtype(self._scores.values())
        self.device = next(iter(self._scores.values())).device

    def tensor_specs(self, kind: ResultKind) -> list[TensorSpec]:
        cls, leading, dtype = self._deferred.cls, (*self._leading_axes(), self._batch_size), self.dtype
        if isinstance(q := self._arguments.get("q"), Deferred):
            dtype = torch.promote_types(dtype, OutputSpec(q).dtype)

        def rows(shape: tuple[int, ...] = (), dtype: torch.dtype = dtype) -> TensorSpec:
            return TensorSpec((*leading, *shape), dtype, len(leading) - 1)

        match kind:
            case "number" | "count" | "lengths":
                return [rows(dtype={"count": torch.float64, "lengths": torch.int64}.get(kind, dtype))]
            case "arcs":
                return [rows((self._padded[0], self._padded[0]))]
            case "trees" if _columns(cls):
                return [rows((self._padded[0] - 1 + cls._codec_type.first_word,), torch.int64)] * _columns(
                    cls
                )
            case "value":
                return [rows(*self._semiring_value_spec())]
            case "chart":
                components, dtype = self._semiring_value_spec()
                return [rows((*self._shape(item), *components), dtype) for item in self._program.items]
            case "scores" | "gradient":
                batch = {name: () if self._stays_shared(name, kind) else leading for name in self._parts}
                return [
                    TensorSpec((*batch[name], *self._shape(part)), dtype, None)
                    for name, part in self._parts.items()
                ]
        return [rows(self._shape(part)) for part in self._parts.values()]

    def batch_axes(self) -> dict[int, Axis]:
        """By the `id` of each tensor. Trees given as lists cannot be batched, and then nothing is."""
        axes = list(self._batch_axes())
        return {id(tensor): axis for tensor, axis in axes} if all(torch.is_tensor(x) for x, _ in axes) else {}

    def _shape(self, symbol: Symbol) -> tuple[int, ...]:
        return self._program.shape(symbol, self._padded)

    def _leading_axes(self) -> tuple[int, ...]:
        if "k" in self._arguments:
            return (inputs.checked_k(self._arguments["k"]),)
        if "axes" in self._arguments:
            return self._arguments["axes"]
        if "heads" not in self._arguments:
            return ()
        if self._is_spans(trees := self._arguments["heads"]):
            return () if isinstance(trees, Tensor) else split_sentences(trees)[0][:-1]
        tensor, axis = next(self._trees(trees))
        return tuple(torch.as_tensor(tensor).shape[: axis or 0])

    def _stays_shared(self, name: str, kind: ResultKind) -> bool:
        """As in `State.as_given`. A cost gives each sentence scores of its own."""
        deferred, part, given = self._deferred, self._parts[name], self._scores.get(name)
        has_costs = deferred.costs or any("gold" in _by_name(change) for change in deferred.changes)
        is_shared = not part.position_axes if given is None else given.ndim == part.rank
        return is_shared and not (kind == "scores" and has_costs and self._batch_size != 1)

    def _semiring_value_spec(self) -> tuple[tuple[int, ...], torch.dtype]:
        """The shape and the dtype of one value."""
        require_rules(self._deferred.cls)
        semiring, name = (
            inputs.semiring_for(self._deferred.cls, self._arguments["semiring"]),
            next(iter(self._scores)),
        )
        scores = torch.zeros(
            self._batch_size, *self._shape(self._parts[name]), dtype=self.dtype, device=self.device
        )
        lifted = semiring.lift(scores, name)
        lowered = semiring.lower(lifted.new_zeros(self._batch_size, *lifted.shape[scores.ndim :]))
        return tuple(lowered.shape[1:]), lowered.dtype

    def _batch_axes(self) -> BatchAxes:
        deferred = self._deferred
        yield from self._by_part(self._scores)
        yield from ((each, 0) for each in self._lengths)
        for name, each in self._inputs.items():
            if isinstance(each, Tensor):
                yield each, SHARED if each.ndim == self._program.inputs[name].rank else 0
        yield from ((constraint.indices, 0) for constraint in deferred.constraints)
        for hamming in deferred.costs:
            yield from ((entries, 0) for entries in hamming.gold.values())
            yield from self._by_part(hamming.cost)
        for arguments in (*map(_by_name, deferred.changes), self._arguments):
            for name, value in arguments.items():
                if name in ("heads", "gold"):
                    yield from self._trees(value)
                elif name == "cost":
                    yield from self._by_part(value)
                elif isinstance(value, Deferred):
                    yield from OutputSpec(value)._batch_axes()

    def _trees(self, trees: Any) -> BatchAxes:
        if columns := _columns(self._deferred.cls):
            given = trees if columns > 1 and isinstance(trees, tuple | list) else [trees]
            yield from ((each, self._axis(torch.as_tensor(each), 1)) for each in given)
        elif self._is_spans(trees):
            yield trees, 0
        else:
            tensors = inputs.by_part(
                f"a tree of {self._deferred.cls.__name__}", self._parts, trees, whole=True
            )
            yield from ((each, self._axis(each, self._parts[name].rank)) for name, each in tensors.items())

    def _is_spans(self, trees: Any) -> bool:
        return issubclass(self._deferred.cls._codec_type, SpansCodec) and is_spans(trees)

    def _by_part(self, given: Any) -> BatchAxes:
        for name, part in self._parts.items():
            tensor = given.get(name) if isinstance(given, Mapping) else given
            if isinstance(tensor, Tensor):
                yield tensor, SHARED if tensor.ndim == part.rank else self._axis(tensor, part.rank)

    def _axis(self, tensor: Tensor, rank: int) -> Axis:
        """The axis before the last `rank`, if it has the batch size."""
        axis = tensor.ndim - rank - 1
        return axis if axis >= 0 and tensor.shape[axis] == self._batch_size else None


def _by_name(call: QueryCall) -> dict[str, Any]:
    return inspect.signature(QUERIES[call.query]).bind(None, *call.args, **call.kwargs).arguments
