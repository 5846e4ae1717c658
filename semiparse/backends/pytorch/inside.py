"""The inside pass: a few tensor operations for each rule and width."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import Problem, require_bytes
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.tables import Rows, Tables
from semiparse.deduction.language import GOAL, Symbol
from semiparse.deduction.schedule import Program
from semiparse.semirings import Semiring


def chart_entries(program: Program, longest: int, batch_size: int) -> int:
    return batch_size * sum(
        (longest + 1) ** symbol.rank for symbol in (*program.regions, *program.parts.values())
    )


class Chart:
    """Every item's value in one semiring. A table has a row for each entry: (size ** rank, B, components)."""

    def __init__(self, problem: Problem, semiring: Semiring, crop: bool = True) -> None:
        self.program, self.semiring, self.device = problem.program, semiring, problem.like.device
        self.size = int(problem.lengths.max(initial=1)) + 1 if crop else problem.like.shape[1]
        entries = chart_entries(self.program, self.size - 1, len(problem.lengths)) * int(
            np.size(semiring.zero)
        )
        require_bytes(entries * problem.like.element_size(), problem.max_bytes, problem.lengths)
        self.lengths = torch.from_numpy(problem.lengths).to(self.device, torch.int32)
        self.all_full = bool((problem.lengths == self.size - 1).all())

        scores = problem.with_cost_added().scores
        usable = {part: torch.zeros((), dtype=torch.bool, device=self.device) for part in self.program.usable}
        for part, lengths in plan.usable(self.program, problem.like.shape[1], self.device):
            usable[part] = usable[part] | lengths.admit(
                self.lengths[:1] if self.all_full else self.lengths, batch_first=True
            )
        lifted = {part: self._lift(part, scores[part.name], mask) for part, mask in usable.items()}
        like = next(iter(lifted.values()))
        self.zero, self.one = (like.new_tensor(value) for value in (semiring.zero, semiring.one))
        self.value_shape = like.shape[1:]
        rows = {item: self.size**item.rank + 1 for item in self.program.regions}
        empty = {item: self.zero.expand(count, *self.value_shape).clone() for item, count in rows.items()}
        self.tables = Tables({**lifted, **empty})
        for move in plan.moves(self.program, self.size, self.device):
            self._apply(move)

    def goal(self) -> Tensor:
        return self.semiring.lower(self._whole(GOAL.symbol)[0, 0])

    def items(self) -> dict[str, Tensor]:
        """(B, N, ..., components) for each item."""
        items = sorted(self.program.regions.keys() - {GOAL.symbol}, key=lambda item: item.name)
        return {item.name: self.semiring.lower(self._whole(item).movedim(item.rank, 0)) for item in items}

    def _whole(self, item: Symbol) -> Tensor:
        shape = (1, 1) if item is GOAL.symbol else (self.size,) * item.rank
        return self.tables.read([Rows(item, torch.arange(math.prod(shape), device=self.device), shape)])[0]

    def _lift(self, part: Symbol, scores: Tensor, usable: Tensor) -> Tensor:
        # A NaN where no tree looks would still reach the gradient, be it a score or the semiring's own.
        values = self.semiring.lift(blanked := scores.where(usable, 0), part.name)
        if values is not blanked:
            components = (1,) * (values.ndim - scores.ndim)
            values = values.where(
                usable.view(usable.shape + components), values.new_tensor(self.semiring.zero)
            )
        cropped = values[(slice(None), *[slice(self.size)] * part.rank)].flatten(1, part.rank)
        return cropped.transpose(0, 1).clone(memory_format=torch.contiguous_format)

    def _apply(self, move: plan.Move) -> None:
        semiring, step = self.semiring, move.step
        premises = self.tables.read(move.reads)
        inner, factors = premises[: len(step.inner)], list(premises[len(step.inner) :])
        earlier = factors.pop() if step.accumulates else None
        if inner:
            factors.insert(0, semiring.sum(self._zero_outside(reduce(semiring.times, inner), move.terms)))
        values = reduce(
            semiring.times, factors or [self.one.expand(*move.conclusion.shape, *self.value_shape)]
        )
        if not (move.always and self.all_full):
            values = self._zero_outside(values, move.cells)
        if earlier is not None:
            values = semiring.sum(torch.stack([earlier, values]))
        self.tables.write(move.conclusion, values)

    def _zero_outside(self, values: Tensor, lengths: plan.Lengths | None) -> Tensor:
        if lengths is None:
            return values
        admitted = lengths.admit(self.lengths)
        return values.where(admitted[(..., *[None] * (values.ndim - admitted.ndim))], self.zero)
