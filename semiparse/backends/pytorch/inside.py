"""The inside pass: a few tensor operations for each rule and width."""

from __future__ import annotations

from functools import reduce

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.table import Table
from semiparse.deduction.language import GOAL, Atom, Part, Symbol
from semiparse.semirings import Semiring


def chart_bytes(problem: Problem, size: int | None = None) -> int:
    """The size of the tables, for values of one component."""
    size = size or int(problem.lengths.max(initial=1)) + 1
    rows = sum(size**symbol.rank for symbol in (*problem.program.regions, *problem.program.parts.values()))
    return rows * len(problem.lengths) * problem.like.element_size()


class Chart:
    """Every item's value in one semiring. A table has a row for each entry: (size ** rank, B, components)."""

    def __init__(self, problem: Problem, semiring: Semiring, crop: bool = True) -> None:
        self.program, self.semiring, self.device = problem.program, semiring, problem.like.device
        self.size = int(problem.lengths.max(initial=1)) + 1 if crop else problem.like.shape[1]
        problem.require_bytes(chart_bytes(problem, self.size) * int(np.size(semiring.zero)))
        self.lengths = torch.from_numpy(problem.lengths).to(self.device, torch.int32)
        self.all_full = bool((problem.lengths == self.size - 1).all())

        scores = problem.with_cost_added().scores
        lifted = {part: self._lift(part, scores[name]) for name, part in self.program.parts.items()}
        like = next(iter(lifted.values()))
        self.zero, self.one = (like.new_tensor(value) for value in (semiring.zero, semiring.one))
        self.value_shape = like.shape[1:]
        self.tables: dict[Symbol, Table] = {part: Table(values) for part, values in lifted.items()}
        for item in self.program.regions:
            self.tables[item] = Table(self.zero.expand(self.size**item.rank, *self.value_shape).clone())
        for move in plan.moves(self.program, self.size, self.device):
            self._apply(move)

    def goal(self) -> Tensor:
        first_row = torch.zeros(1, dtype=torch.int64, device=self.device)
        return self.semiring.lower(self.tables[GOAL.symbol].read(first_row)[0])

    def items(self) -> dict[str, Tensor]:
        """(B, N, ..., components) for each item."""
        dense = {}
        for item in self.program.regions.keys() - {GOAL.symbol}:
            rows = torch.arange(self.size**item.rank, device=self.device).view((self.size,) * item.rank)
            dense[item.name] = self.semiring.lower(self.tables[item].read(rows).movedim(item.rank, 0))
        return dict(sorted(dense.items()))

    def _lift(self, part: Part, scores: Tensor) -> Tensor:
        # What no rule reads is blanked first: a NaN there would reach the gradient through `lift`.
        read = torch.zeros(scores.shape, dtype=torch.bool, device=self.device)
        for lengths in plan.readable(self.program, part, scores.shape[1], self.device):
            read |= lengths.admit(self.lengths).movedim(-1, 0)
        values = self.semiring.lift(scores.where(read, 0), part.name)
        cropped = values[(slice(None), *[slice(self.size)] * part.rank)].movedim(0, part.rank)
        table = cropped.new_empty(self.size**part.rank, *cropped.shape[part.rank :])
        table.view(cropped.shape).copy_(cropped)
        return table

    def _apply(self, move: plan.Move) -> None:
        semiring, step = self.semiring, move.step
        factors = self._read(step.outer, move.outer)
        if step.inner:
            terms = reduce(semiring.times, self._read(step.inner, move.inner))
            factors.insert(0, semiring.sum(self._zero_outside(terms, move.terms)))
        values = reduce(semiring.times, factors or [self.one.expand(len(move.conclusion), *self.value_shape)])
        if not (move.always and self.all_full):
            values = self._zero_outside(values, move.cells)
        table = self.tables[step.conclusion.symbol]
        if step.accumulates:
            values = semiring.sum(torch.stack([table.read(move.conclusion), values]))
        table.write(move.conclusion, values)

    def _read(self, atoms: tuple[Atom, ...], rows: tuple[Tensor, ...]) -> list[Tensor]:
        return [self.tables[atom.symbol].read(each) for atom, each in zip(atoms, rows, strict=True)]

    def _zero_outside(self, values: Tensor, lengths: plan.Lengths | None) -> Tensor:
        if lengths is None:
            return values
        admitted = lengths.admit(self.lengths)
        return values.where(admitted[(..., *[None] * (values.ndim - admitted.ndim))], self.zero)
