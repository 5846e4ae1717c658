"""All that a structure holds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import torch

from semiparse.arrays import Array
from semiparse.backends import solver_for
from semiparse.backends.problem import ByPart, Hamming, Problem, Solver, require_bytes
from semiparse.deduction.reading import parts_of
from semiparse.deduction.schedule import Program, program_of
from semiparse.trees import UNKNOWN


class KnownHeads(NamedTuple):
    """It forbids the arcs that disagree with (B, N) heads."""

    heads: Array

    def apply_to(self, scores: ByPart) -> ByPart:
        known = torch.from_numpy(self.heads).to(scores["arc"].device)[:, None, :]
        allowed = (known == UNKNOWN) | (known == torch.arange(known.shape[2], device=known.device)[:, None])
        return scores | {"arc": scores["arc"].where(allowed, -math.inf)}


@dataclass(frozen=True, eq=False)
class State:
    """A changed structure has a new state. Masks and costs wait for a query, and so for its autograd mode."""

    owner: type  # The class whose rules are run.
    scores: ByPart  # As they were given.
    lengths: Array
    multiroot: bool
    backend: str
    max_bytes: int
    masks: tuple[KnownHeads, ...] = ()
    costs: tuple[Hamming, ...] = ()
    answers: dict[object, Any] = field(default_factory=dict, init=False)  # Of the queries that are `lazy`.

    @property
    def like(self) -> torch.Tensor:
        """A tensor with the batch size, N and device of them all."""
        return next(iter(self.scores.values()))

    @property
    def batch_size(self) -> int:
        return len(self.lengths)

    @property
    def size(self) -> int:
        """N"""
        return self.like.shape[1]

    @property
    def dtype(self) -> torch.dtype:
        """Of the results."""
        return (
            torch.float64 if torch.float64 in [part.dtype for part in self.scores.values()] else torch.float32
        )

    @property
    def program(self) -> Program:
        return program_of(self.owner, self.multiroot)

    @property
    def solver(self) -> Solver:
        return solver_for(self.program, self.backend if self.like.is_cpu else "torch")

    def problem(self, parsing: bool = True) -> Problem:
        """If it is for `parsing`, charts that cannot fit are refused before any score is copied."""
        dtype = self.dtype
        if parsing:
            longest = max(self.lengths.tolist(), default=1)
            entries = self.solver.chart_entries(longest, self.batch_size)
            require_bytes(entries * dtype.itemsize, self.max_bytes, longest)
        scores = {name: part if part.dtype == dtype else part.to(dtype) for name, part in self.scores.items()}
        for mask in self.masks:
            scores = mask.apply_to(scores)
        return Problem(scores, self.lengths, self.max_bytes, self.costs)


class Setting:
    """A field of the state, as an attribute of the structure."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, structure: Any, owner: type) -> Any:
        return getattr(structure._state, self._name)

    def __set__(self, structure: Any, value: Any) -> None:
        if hasattr(structure, "_state"):  # A subclass may set it before the constructor does.
            structure._state = replace(structure._state, **{self._name: value})


class PartNames:
    """They can be read from a class, too."""

    def __get__(self, structure: object, owner: type) -> tuple[str, ...]:
        return tuple(parts_of(owner))
