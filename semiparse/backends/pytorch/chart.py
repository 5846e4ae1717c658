"""The inside pass in PyTorch: a gather, a product, a sum and a scatter for each step and time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache, partial, reduce
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.launch import kernel_dtype
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.guarded_sum import GuardedSum
from semiparse.backends.pytorch.tables import Rows, Tables
from semiparse.deduction.derivations import Entry
from semiparse.deduction.language import EQUAL, GOAL, UNEQUAL, Comparison, Symbol
from semiparse.deduction.program import Program
from semiparse.semirings import CountingSemiring, MaxSemiring, Semiring
from semiparse.semirings.algebra import max_accurate_score
from semiparse.utils.tensors import unsqueeze_like

_INDEX_BYTES = 8

BestScore = Callable[[Problem], Tensor]


class TensorChart:
    """Every item's value in one semiring. A table has one row for each entry: (rows, B, components)."""

    def __init__(
        self,
        program: Program,
        problem: Problem,
        semiring: Semiring,
        crop: bool = True,
        lifted: ByPart | None = None,
    ) -> None:
        self.program, self.semiring, self.device = program, semiring, problem.like.device
        sequences = problem.sequences
        longest = sequences.longest if crop else tuple(size - 1 for size in sequences.padded)
        self.padded = tuple(n + 1 for n in longest)
        problem = problem.with_costs_added()
        if isinstance(semiring, CountingSemiring):  # Its values are float64, and take that much memory.
            problem = problem.in_float64()
        whole = problem._replace(sequences=sequences._replace(longest=longest))
        problem.check_memory(working_bytes(program, whole, int(np.size(semiring.zero))))
        self.lengths = plan.lengths_on(self.device, sequences.lengths)
        self.all_full = bool((problem.lengths == longest[0]).all())

        lifted = lifted or lift_scores(problem, semiring, usable_entries(program, problem))
        tables: dict[Symbol, Tensor] = {
            part: self._as_table(part, lifted[name]) for name, part in program.parts.items()
        }
        self._inputs = {
            each: self._as_table(each, torch.from_numpy(sequences.inputs[name]).to(self.device))
            for name, each in program.inputs.items()
        }
        like, self._unread = next(iter(tables.values())), dict(tables)
        self.zero, self.one = (like.new_tensor(value) for value in (semiring.zero, semiring.one))
        self.value_shape = like.shape[1:]
        self._sum = GuardedSum(semiring, self.zero, self.one, self.value_shape)
        for item in program.regions:
            tables[item] = self.zero.expand(math.prod(self.shape(item)) + 1, *self.value_shape).clone()
        if program.inputs:  # A comparison reads row 0 where its indices are equal, and otherwise row 1.
            outcomes = torch.stack([each.expand(self.value_shape) for each in (self.one, self.zero)])
            tables |= {EQUAL: outcomes, UNEQUAL: outcomes.flip(0)}
        self.tables = Tables(tables)
        for step_plan in plan.step_plans(program, self.padded, self.device):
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
        return self.program.shape(symbol, self.padded)

    def table(self, symbol: Symbol) -> Tensor:
        """(B, ..., components)"""
        shape = self.shape(symbol)
        rows = Rows(symbol, torch.arange(math.prod(shape), device=self.device), (math.prod(shape),))
        return self.tables.read([rows])[0].view(*shape, *self.value_shape).movedim(symbol.rank, 0)

    def rows_read(self, step_plan: plan.StepPlan) -> Sequence[Rows]:
        """The step's reads, with the labels that this batch's inputs give."""
        if not step_plan.lookups:
            return step_plan.reads
        reads = list(step_plan.reads)
        for number, lookups in step_plan.lookups.items():
            symbol, flat, shape = reads[number]
            flat = flat[:, None] + sum(self._inputs[x.input][x.flat] * x.strides[:, None] for x in lookups)
            reads[number] = Rows(
                symbol, (flat != 0).long() if isinstance(symbol, Comparison) else flat, shape
            )
        return reads

    def sum_terms(self, step_plan: plan.StepPlan, terms: Tensor) -> Tensor:
        """Sum (K, C, B, components) over the K terms of each of C cells."""
        return self._sum(terms)

    def accumulate(self, step_plan: plan.StepPlan, earlier_and_own: Tensor) -> Tensor:
        return self._sum(earlier_and_own)

    def _as_table(self, symbol: Symbol, values: Tensor) -> Tensor:
        shape, components = self.shape(symbol), values.shape[symbol.rank + 1 :]
        cropped = values[:, *map(slice, shape)].reshape(len(values), math.prod(shape), *components)
        return cropped.transpose(0, 1).clone(memory_format=torch.contiguous_format)

    def _apply(self, step_plan: plan.StepPlan) -> None:
        times, step = self.semiring.times, step_plan.step
        premises = self.tables.read(self.rows_read(step_plan))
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


def usable_entries(program: Program, problem: Problem, best_score: BestScore | None = None) -> ByPart:
    """For each part, a mask that broadcasts to (B, ...): the entries that some tree can use.

    If that takes a parse, `best_score` runs it, or else a `TensorChart`.
    """
    device, (lengths, _, padded, _) = problem.like.device, problem.sequences
    are_equal = all((each == each[:1]).all() for each in lengths)
    on_device = plan.lengths_on(device, [each[:1] for each in lengths] if are_equal else lengths)
    masks = {name: torch.zeros((), dtype=torch.bool, device=device) for name in program.parts}
    for part, zone in plan.usable(program, padded, device):
        masks[part.name] = masks[part.name] | zone.contains(on_device, batch_first=True)
    if not program.has_hidden_dead_ends:
        return masks
    return _without_dead_ends(problem, masks, best_score or partial(_best_score, program))


def _best_score(program: Program, problem: Problem) -> Tensor:
    return TensorChart(program, problem, MaxSemiring()).goal()


@torch.no_grad()
def _without_dead_ends(problem: Problem, masks: ByPart, best_score: BestScore) -> ByPart:
    """Exclude the scores that could do harm, such as NaN, in each sentence where no tree has one of them."""
    limit, scores = max_accurate_score(kernel_dtype(problem)), problem.batched_scores()
    harmful = {name: masks[name] & ~(part < limit) for name, part in scores.items()}
    if problem.like.is_meta or not any(each.any() for each in harmful.values()):
        return masks
    counting = problem.with_scores({name: each.to(problem.like.dtype) for name, each in harmful.items()})
    is_spared = best_score(counting) <= 0
    return {name: masks[name] & ~(each & unsqueeze_like(is_spared, each)) for name, each in harmful.items()}


def lift_scores(problem: Problem, semiring: Semiring, masks: ByPart) -> ByPart:
    """(B, ..., components) for each part. An unusable entry has no gradient, and is never NaN."""
    scores = problem.batched_scores()
    return {name: _lift_part(semiring, name, scores[name], usable) for name, usable in masks.items()}


def _lift_part(semiring: Semiring, part: str, scores: Tensor, usable: Tensor) -> Tensor:
    # A NaN in an unusable entry would still reach the gradient, whether it is a score or comes from `lift`.
    values = semiring.lift(blanked := scores.where(usable, 0), part)
    if values is blanked:
        return values
    components = (1,) * (values.ndim - scores.ndim)
    return values.where(usable.view(usable.shape + components), values.new_tensor(semiring.zero))


class _Terms(NamedTuple):
    """The terms for one sentence, counted once for each premise and once more for their product."""

    at_once: int  # In the largest step, in its largest time step.
    in_all: int


def chart_size(program: Program, longest: tuple[int, ...], batch_size: int) -> int:
    symbols = *program.regions, *program.parts.values()
    return batch_size * sum(math.prod(program.shape(symbol, [n + 1 for n in longest])) for symbol in symbols)


def working_bytes(program: Program, problem: Problem, components: int = 1) -> int:
    """The tables, the lifted scores, the terms of a step, the plan, and what autograd saves.

    The factors are measured, and err on the high side.
    """
    batch_size, terms = len(problem.lengths), _terms(program, problem.sequences.longest)
    value_bytes = problem.like.element_size() * components
    tables = chart_size(program, problem.sequences.longest, batch_size) * value_bytes
    lifting = 2 * problem.dense_bytes * components
    # A product of two values of k components may take k log k numbers.
    step = 2 * terms.at_once * batch_size * value_bytes * components.bit_length()
    plan = _INDEX_BYTES * (terms.in_all + 3 * terms.at_once)
    saved = terms.in_all * batch_size * value_bytes * components.bit_length() if problem.needs_gradient else 0
    return 2 * tables + lifting + step + plan + saved


@lru_cache(maxsize=1024)
def _terms(program: Program, longest: tuple[int, ...]) -> _Terms:
    at_once, in_all, padded = 0, 0, [n + 1 for n in longest]
    for step in program.all_steps:
        terms, spans = (len(step.premises) + 1) * step.count_terms(padded), step.conclusion.spans
        widths = (step.zone.max_difference(end, start) for start, end in spans)
        times = [
            size
            for size, weight, width in zip(padded, program.order, widths, strict=False)
            if weight and width == math.inf
        ]
        is_spread = step in program.steps and times
        at_once = max(at_once, terms * sum(step.growth[1]) // max(times) if is_spread else terms)
        in_all += terms
    return _Terms(at_once, in_all)
