"""The inside pass: a few tensor operations for each rule and width."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.lifting import lifted
from semiparse.backends.pytorch.memory import working_bytes
from semiparse.backends.pytorch.tables import Rows, Tables
from semiparse.deduction.derivations import Entry
from semiparse.deduction.language import GOAL, Symbol
from semiparse.deduction.program import Program
from semiparse.semirings import CountingSemiring, Semiring
from semiparse.semirings.guarded import GuardedSum


class TensorChart:
    """Every item's value in one semiring. A table has a row for each entry: (rows, B, components)."""

    def __init__(self, program: Program, problem: Problem, semiring: Semiring, crop: bool = True) -> None:
        self.program, self.semiring, self.device = program, semiring, problem.like.device
        self.size = problem.longest + 1 if crop else problem.size
        problem = problem.with_costs_added()
        if isinstance(semiring, CountingSemiring):  # Its values are float64, and take that much memory.
            problem = problem.in_float64()
        problem.require(
            working_bytes(program, problem._replace(longest=self.size - 1), int(np.size(semiring.zero)))
        )
        self.lengths = torch.from_numpy(problem.lengths).to(self.device, torch.int32)
        self.all_full = bool((problem.lengths == self.size - 1).all())

        tables = self._as_tables(lifted(program, problem, semiring))
        like, self._unread = next(iter(tables.values())), dict(tables)
        self.zero, self.one = (like.new_tensor(value) for value in (semiring.zero, semiring.one))
        self.value_shape = like.shape[1:]
        self._sum = GuardedSum(semiring, self.zero, self.one, self.value_shape)
        for item in program.regions:
            tables[item] = self.zero.expand(math.prod(self.shape(item)) + 1, *self.value_shape).clone()
        self.tables = Tables(tables)
        for move in plan.moves(program, self.size, self.device):
            self._apply(move)

    def goal(self) -> Tensor:
        """(B, components)"""
        values = self.table(GOAL.symbol)[:, 0, 0]
        for table in self._unread.values():  # Short sentences may not need a part. Its derivatives are 0.
            if table.requires_grad:
                values = values * table[:0].sum(dim=0).exp()
        if values.requires_grad:  # No tree, so no gradient.
            return values.where(~(self.zero.isinf() & (values == self.zero)), values.detach())
        return values

    def items(self) -> dict[str, Tensor]:
        return {item.name: self.table(item) for item in self.program.items}

    def on_host(self) -> Callable[[int, Entry], float]:
        """The value of an entry in a sentence."""
        symbols = *self.program.regions, *self.program.parts.values()
        tables = {each: self.table(each).numpy(force=True) for each in symbols}
        return lambda sentence, entry: tables[entry.symbol].item(sentence, *entry.indices)

    def shape(self, symbol: Symbol) -> tuple[int, ...]:
        return self.program.shape(symbol, self.size)

    def table(self, symbol: Symbol) -> Tensor:
        """(B, ..., components)"""
        shape = self.shape(symbol)
        rows = Rows(symbol, torch.arange(math.prod(shape), device=self.device), shape)
        return self.tables.read([rows])[0].movedim(symbol.rank, 0)

    def sum_terms(self, move: plan.Move, terms: Tensor) -> Tensor:
        """(K, C, B, components) to each cell's sum."""
        return self._sum(terms)

    def accumulate(self, move: plan.Move, earlier_and_own: Tensor) -> Tensor:
        return self._sum(earlier_and_own)

    def _as_tables(self, parts: ByPart) -> dict[Symbol, Tensor]:
        tables: dict[Symbol, Tensor] = {}
        for name, part in self.program.parts.items():
            cropped = parts[name][:, *map(slice, self.shape(part))].flatten(1, part.rank)
            tables[part] = cropped.transpose(0, 1).clone(memory_format=torch.contiguous_format)
        return tables

    def _apply(self, move: plan.Move) -> None:
        times, step = self.semiring.times, move.step
        premises = self.tables.read(move.reads)
        for atom in step.premises:
            self._unread.pop(atom.symbol, None)
        inner, factors = premises[: len(step.inner)], list(premises[len(step.inner) : len(step.premises)])
        if inner:
            factors.insert(0, self.sum_terms(move, self._zero_outside(reduce(times, inner), move.terms)))
        values = reduce(times, factors or [self.one.expand(*move.conclusion.shape, *self.value_shape)])
        if not (move.always and self.all_full):
            values = self._zero_outside(values, move.cells)
        if step.accumulates:
            values = self.accumulate(move, torch.stack([premises[-1], values]))
        self.tables.write(move.conclusion, values)

    def _zero_outside(self, values: Tensor, lengths: plan.Lengths | None) -> Tensor:
        if lengths is None:
            return values
        admitted = lengths.admit(self.lengths)
        return values.where(admitted[(..., *[None] * (values.ndim - admitted.ndim))], self.zero)
