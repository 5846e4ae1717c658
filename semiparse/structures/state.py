"""All that a structure holds."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import torch

from semiparse.arrays import Array
from semiparse.backends import solver_for
from semiparse.backends.problem import ByPart, Hamming, Problem, Solver, require_bytes
from semiparse.deduction.schedule import Program, program_of
from semiparse.trees import UNKNOWN

CPU = torch.device("cpu")


class KnownHeads(NamedTuple):
    """It forbids the arcs that disagree with (B, N) heads."""

    heads: Array

    def apply_to(self, scores: ByPart) -> ByPart:
        known = torch.from_numpy(self.heads).to(scores["arc"].device)[:, None, :]
        allowed = (known == UNKNOWN) | (known == torch.arange(known.shape[2], device=known.device)[:, None])
        return scores | {"arc": scores["arc"].where(allowed, -math.inf)}


class Batch(NamedTuple):
    """What the given scores have in common."""

    lengths: Array
    longest: int
    size: int  # N
    dtype: torch.dtype  # Of the results.
    device: torch.device


class State(NamedTuple):
    """A changed structure has a new state. Masks and costs wait for a query, and so for its autograd mode."""

    owner: type  # The class whose rules are run.
    scores: ByPart  # As they were given.
    batch: Batch
    multiroot: bool
    backend: str
    max_bytes: int
    answers: dict[object, Any]  # Of the queries that are `lazy`.
    masks: tuple[KnownHeads, ...] = ()
    costs: tuple[Hamming, ...] = ()

    def changed(self, **fields: Any) -> State:
        return self._replace(**fields, answers={})

    @property
    def batch_size(self) -> int:
        return len(self.batch.lengths)

    @property
    def program(self) -> Program:
        return program_of(self.owner, self.multiroot)

    @property
    def solver(self) -> Solver:
        return solver_for(self.program, self.backend if self.batch.device == CPU else "torch")

    def problem(self, parsing: bool = True) -> Problem:
        """If it is for `parsing`, charts that cannot fit are refused before any score is copied."""
        lengths, longest, _, dtype, _ = self.batch
        if parsing:
            entries = self.solver.chart_entries(longest, len(lengths))
            require_bytes(entries * dtype.itemsize, self.max_bytes, longest)
        scores = {name: part if part.dtype == dtype else part.to(dtype) for name, part in self.scores.items()}
        for mask in self.masks:
            scores = mask.apply_to(scores)
        return Problem(scores, lengths, longest, self.max_bytes, self.costs)
