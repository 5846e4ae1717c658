"""The inside pass in PyTorch: a gather, a product, a sum and a scatter for each step and width."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.guarded_sum import GuardedSum
from semiparse.backends.pytorch.tables import Rows, Tables
from semiparse.deduction.derivations import Entry
from semiparse.deduction.language import GOAL, Symbol
from semiparse.deduction.program import Program
from semiparse.semirings import CountingSemiring, Semiring

_INDEX_BYTES = 8


class TensorChart:
    """Every item's value in one semiring. A table has one row for each entry: (rows, B, components)."""

    def __init__(self, program: Program, problem: Problem, semiring: Semiring, crop: bool = True) -> None:
        self.program, self.semiring, self.device = program, semiring, problem.like.device
        self.size = problem.longest + 1 if crop else problem.size
        problem = problem.with_costs_added()
        if isinstance(semiring, CountingSemiring):  # Its values are float64, and take that much memory.
            problem = problem.in_float64()
        problem.check_memory(
            working_bytes(program, problem._replace(longest=self.size - 1), int(np.size(semiring.zero)))
        )
        self.lengths = torch.from_numpy(problem.lengths).to(self.device, torch.int32)
        self.all_full = bool((problem.lengths == self.size - 1).all())

        tables = self._as_tables(lift_scores(program, problem, semiring))
        like, self._unread = next(iter(tables.values())), dict(tables)
        self.zero, self.one = (like.new_tensor(value) for value in (semiring.zero, semiring.one))
        self.value_shape = like.shape[1:]
        self._sum = GuardedSum(semiring, self.zero, self.one, self.value_shape)
        for item in program.regions:
            tables[item] = self.zero.expand(math.prod(self.shape(item)) + 1, *self.value_shape).clone()
        self.tables = Tables(tables)
        for step_plan in plan.step_plans(program, self.size, self.device):
            self._apply(step_plan)

    def goal(self) -> Tensor:
        """(B, components)"""
        values = self.table(GOAL.symbol)[:, 0, 0]
        for table in self._unread.values():  # A short sentence may not read a part. Its gradient must be 0.
            if table.requires_grad:
                values = values * table[:0].sum(dim=0).exp()
        if values.requires_grad:  # No tree, so no gradient.
            return values.where(~(self.zero.isinf() & (values == self.zero)), values.detach())
        return values

    def items(self) -> dict[str, Tensor]:
        return {item.name: self.table(item) for item in self.program.items}

    def on_host(self) -> Callable[[int, Entry], float]:
        """A function from a sentence and an entry to its value, on a copy of the chart."""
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

    def sum_terms(self, step_plan: plan.StepPlan, terms: Tensor) -> Tensor:
        """Sum (K, C, B, components) over the K terms of each of C cells."""
        return self._sum(terms)

    def accumulate(self, step_plan: plan.StepPlan, earlier_and_own: Tensor) -> Tensor:
        return self._sum(earlier_and_own)

    def _as_tables(self, parts: ByPart) -> dict[Symbol, Tensor]:
        tables: dict[Symbol, Tensor] = {}
        for name, part in self.program.parts.items():
            cropped = parts[name][:, *map(slice, self.shape(part))].flatten(1, part.rank)
            tables[part] = cropped.transpose(0, 1).clone(memory_format=torch.contiguous_format)
        return tables

    def _apply(self, step_plan: plan.StepPlan) -> None:
        times, step = self.semiring.times, step_plan.step
        premises = self.tables.read(step_plan.reads)
        for atom in step.premises:
            self._unread.pop(atom.symbol, None)
        inner, factors = premises[: len(step.inner)], list(premises[len(step.inner) : len(step.premises)])
        if inner:
            factors.insert(
                0, self.sum_terms(step_plan, self._zero_outside(reduce(times, inner), step_plan.terms))
            )
        values = reduce(times, factors or [self.one.expand(*step_plan.conclusion.shape, *self.value_shape)])
        if not (step_plan.always and self.all_full):
            values = self._zero_outside(values, step_plan.cells)
        if step.accumulates:
            values = self.accumulate(step_plan, torch.stack([premises[-1], values]))
        self.tables.write(step_plan.conclusion, values)

    def _zero_outside(self, values: Tensor, lengths: plan.LengthRange | None) -> Tensor:
        if lengths is None:
            return values
        is_active = lengths.contains(self.lengths)
        return values.where(is_active[(..., *[None] * (values.ndim - is_active.ndim))], self.zero)


def usable_entries(program: Program, problem: Problem) -> ByPart:
    """For each part, a mask that broadcasts to (B, ...): the entries that some tree can use."""
    device, lengths = problem.like.device, problem.lengths
    distinct = lengths[:1] if (lengths == problem.longest).all() else lengths
    on_device = torch.from_numpy(distinct).to(device, torch.int32)
    masks = {name: torch.zeros((), dtype=torch.bool, device=device) for name in program.parts}
    for part, zone in plan.usable(program, problem.size, device):
        masks[part.name] = masks[part.name] | zone.contains(on_device, batch_first=True)
    return masks


def lift_scores(program: Program, problem: Problem, semiring: Semiring) -> ByPart:
    """(B, ..., components) for each part. An unusable entry has no gradient, and is never NaN."""
    scores, masks = problem.batched_scores(), usable_entries(program, problem)
    return {name: _lift_part(semiring, name, scores[name], masks[name]) for name in program.parts}


def _lift_part(semiring: Semiring, part: str, scores: Tensor, usable: Tensor) -> Tensor:
    # A NaN in an unusable entry would still reach the gradient, whether it is a score or comes from `lift`.
    values = semiring.lift(blanked := scores.where(usable, 0), part)
    if values is blanked:
        return values
    components = (1,) * (values.ndim - scores.ndim)
    return values.where(usable.view(usable.shape + components), values.new_tensor(semiring.zero))


class _Terms(NamedTuple):
    """The terms for one sentence, counted once for each premise and once more for their product."""

    at_once: int  # In the largest step, at its largest width.
    in_all: int


def chart_size(program: Program, longest: int, batch_size: int) -> int:
    symbols = *program.regions, *program.parts.values()
    return batch_size * sum(math.prod(program.shape(symbol, longest + 1)) for symbol in symbols)


def working_bytes(program: Program, problem: Problem, components: int = 1) -> int:
    """The tables, the lifted scores, the terms of a step, the plan, and what autograd saves.

    The factors are measured, and err on the high side.
    """
    batch_size, terms = len(problem.lengths), _terms(program, problem.longest + 1)
    value_bytes = problem.like.element_size() * components
    tables = chart_size(program, problem.longest, batch_size) * value_bytes
    lifting = 2 * problem.dense_bytes * components
    # A product of two values of k components may take k log k numbers.
    step = 2 * terms.at_once * batch_size * value_bytes * components.bit_length()
    plan = _INDEX_BYTES * (terms.in_all + 3 * terms.at_once)
    saved = terms.in_all * batch_size * value_bytes * components.bit_length() if problem.needs_gradient else 0
    return 2 * tables + lifting + step + plan + saved


@lru_cache(maxsize=1024)
def _terms(program: Program, size: int) -> _Terms:
    at_once = in_all = 0
    for step in program.all_steps:
        factor, degree = step.growth
        terms = (len(step.premises) + 1) * factor * size**degree // math.factorial(degree)
        is_spread = step in program.steps and step.widths[1] == math.inf
        at_once, in_all = max(at_once, terms * degree // size if is_spread else terms), in_all + terms
    return _Terms(at_once, in_all)
