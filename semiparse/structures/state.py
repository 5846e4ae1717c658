"""All that a structure holds."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.arrays import Array
from semiparse.backends.choice import solver_for
from semiparse.backends.problem import ByPart, Hamming, Problem, Solver, require_bytes
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.program import Program
from semiparse.deduction.schedule import program_of
from semiparse.semirings import CountingSemiring, Semiring
from semiparse.semirings.adapter import neutral_score
from semiparse.tensors import for_each
from semiparse.trees import UNKNOWN


class Known(NamedTuple):
    """It forbids a part's entries whose index on one axis is not the given one, unless that is `UNKNOWN`."""

    part: str
    axis: int  # The batch is axis 0.
    indices: Array  # With as many axes as the scores, and broadcast to them.

    def apply_to(self, scores: ByPart) -> ByPart:
        part = scores[self.part]
        known = torch.from_numpy(self.indices).to(part.device)
        own = torch.arange(part.shape[self.axis], device=part.device).view(
            -1, *[1] * (part.ndim - 1 - self.axis)
        )
        return scores | {self.part: part.where((known == UNKNOWN) | (known == own), -math.inf)}


class Batch(NamedTuple):
    """What the given scores have in common."""

    lengths: Array
    longest: int
    size: int  # N
    sizes: Sizes
    dtype: torch.dtype  # Of the results.
    device: torch.device


class State(NamedTuple):
    """A changed structure has a new state. Masks and costs wait for a query, and so for its autograd mode."""

    owner: type  # The class whose rules are run.
    scores: ByPart  # As they were given. A part that is not here scores 0.
    batch: Batch
    multiroot: bool
    backend: str
    max_bytes: int
    answers: dict[object, Any]  # Of the queries that are `lazy`.
    masks: tuple[Known, ...] = ()
    costs: tuple[Hamming, ...] = ()

    def changed(self, **fields: Any) -> State:
        return self._replace(**fields, answers={})

    def of_sentence(self, number: int) -> State:
        """A batch of one, with the masks and the costs of its entries in its scores."""
        scores, lengths = self.problem(parsing=False).by_sentence(), self.batch.lengths[number : number + 1]
        return self.changed(
            scores={name: part[number : number + 1] for name, part in scores.items()},
            batch=self.batch._replace(lengths=lengths, longest=int(lengths[0])),
            masks=(),
            costs=(),
        )

    @property
    def batch_size(self) -> int:
        return len(self.batch.lengths)

    @property
    def program(self) -> Program:
        return program_of(self.owner, self.multiroot, self.batch.sizes)

    def shape(self, part: str) -> tuple[int, ...]:
        """For one sentence."""
        return _shape(self.program, part, self.batch.size)

    @property
    def solver(self) -> Solver:
        return solver_for(self.program, self.backend, self.batch.device)

    def problem(self, parsing: bool = True) -> Problem:
        """If it is for `parsing`, charts that cannot fit are refused before any score is copied."""
        (lengths, longest, size, _, dtype, device), program = self.batch, self.program
        if parsing:
            entries = self.solver.chart_entries(longest, len(lengths))
            require_bytes(entries * dtype.itemsize, self.max_bytes, longest)
        scores = {}
        for name, part in program.parts.items():
            given = self.scores.get(name)
            if given is None:
                given = _zeros(program, name, size, dtype, device)
            elif given.ndim == part.rank:
                given = given.unsqueeze(0)
            scores[name] = given if given.dtype == dtype else given.to(dtype)
        for mask in self.masks:
            scores = mask.apply_to(scores)
        return Problem(scores, lengths, longest, size, self.max_bytes, self.costs)

    def problem_in(self, semiring: Semiring) -> Problem:
        """As a semiring needs it. A part that was left out must change no product."""
        problem = self.problem()
        if isinstance(semiring, CountingSemiring):
            problem = problem.beside_float64()
        absent = problem.scores.keys() - self.scores.keys()
        if absent and (score := neutral_score(semiring)):
            return problem._replace(
                scores=problem.scores | {name: problem.scores[name] + score for name in absent}
            )
        return problem

    def with_constant(self, totals: Tensor) -> Tensor:
        """(..., B) totals from a solver, and the share of the costs that is no entry's."""
        for cost in self.costs:
            totals = cost.with_constant(totals, self.problem(parsing=False).scores)
        return totals

    def as_given(self, by_part: ByPart) -> ByPart:
        """From a problem's shapes to the user's: a shared part has no batch axis, and others have B rows."""
        shaped, parts = {}, self.program.parts
        for name, tensor in by_part.items():
            given = self.scores.get(name)
            shared = not parts[name].position_axes if given is None else given.ndim == parts[name].rank
            tensor = tensor.clone() if given is None else tensor  # The zeros are kept for others.
            shaped[name] = tensor[0] if shared and len(tensor) == 1 else for_each(self.batch_size, tensor)
        return shaped


@lru_cache(maxsize=4096)
def _shape(program: Program, part: str, size: int) -> tuple[int, ...]:
    return program.shape(program.parts[part], size)


@lru_cache(maxsize=256)
def _zeros(program: Program, part: str, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For a part that was left out. Only its last axis takes memory."""
    shape = _shape(program, part, size)
    with torch.inference_mode(False):
        return torch.zeros(shape[-1], dtype=dtype, device=device).expand(1, *shape)
