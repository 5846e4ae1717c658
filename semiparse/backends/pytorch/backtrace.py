"""One tree for each sentence, from backpointers. That is several times faster than a backward pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import from_indicators
from semiparse.backends.problem import Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.chart import TensorChart
from semiparse.backends.solver import ScoredTrees
from semiparse.deduction.language import GOAL
from semiparse.deduction.program import Program, Step
from semiparse.semirings import MaxSemiring
from semiparse.semirings.builtin import logsumexp
from semiparse.utils.arrays import ravel_padded_index, unravel_index
from semiparse.utils.tensors import gumbel_like


class Argmax:
    def select(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The ⊕ of the terms, which it overwrites, and the index of the selected one."""
        # `max(dim=0)` would give the same first winner, but is not vectorised on the CPU.
        best, count = terms.amax(dim=0), len(terms)
        countdown = torch.arange(count, 0, -1, dtype=terms.dtype, device=terms.device)[:, None, None]
        winner = terms.eq_(best).mul_(countdown).amax(dim=0).clamp_(min=1)  # NaN equals nothing.
        return best, count - winner.long()


@dataclass
class GumbelMax(Argmax):
    """In the log semiring, samples one term of each sum in proportion to its weight."""

    generator: torch.Generator

    def select(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        return logsumexp(terms), super().select(terms + gumbel_like(terms, self.generator))[1]


class _BackpointerChart(TensorChart):
    """A chart that records each selection, (C, B), by step and width."""

    def __init__(self, program: Program, problem: Problem, selector: Argmax) -> None:
        self._selector = selector
        self.chosen_terms: dict[tuple[Step, int], Tensor] = {}
        self.overrides_earlier: dict[tuple[Step, int], Tensor] = {}
        super().__init__(program, problem, MaxSemiring())

    def sum_terms(self, step_plan: plan.StepPlan, terms: Tensor) -> Tensor:
        total, self.chosen_terms[step_plan.step, step_plan.width] = self._selector.select(terms)
        return total

    def accumulate(self, step_plan: plan.StepPlan, earlier_and_own: Tensor) -> Tensor:
        total, self.overrides_earlier[step_plan.step, step_plan.width] = self._selector.select(
            earlier_and_own
        )
        return total


@torch.no_grad()
def backtrace(program: Program, problem: Problem, selector: Argmax) -> ScoredTrees:
    chart = _BackpointerChart(program, problem, selector)
    scores, size = chart.goal(), chart.size
    # How often each sentence's tree uses each row, passed down from the goal.
    uses = {
        symbol: scores.new_zeros(math.prod(chart.shape(symbol)) + 1, len(scores), dtype=torch.int32)
        for symbol in (*program.regions, *program.parts.values())
    }
    uses[GOAL.symbol][0] = scores.isfinite()
    for step_plan in reversed(list(plan.step_plans(program, size, chart.device))):
        step, cells = step_plan.step, step_plan.conclusion
        used = uses[cells.symbol].index_select(0, cells.flat)  # C, B
        if step.accumulates:
            by_earlier_steps = used.where(chart.overrides_earlier.pop((step, step_plan.width)) == 0, 0)
            uses[cells.symbol].index_copy_(0, cells.flat, by_earlier_steps)
            used = used - by_earlier_steps
        choice = chart.chosen_terms.pop((step, step_plan.width)).T if step.inner else None  # B, C
        for rows in step_plan.reads[: len(step.premises)]:
            if choice is not None and len(rows.shape) == 2:
                uses[rows.symbol].scatter_add_(0, rows.flat.view(rows.shape).gather(0, choice).T, used)
            else:
                uses[rows.symbol].scatter_add_(0, rows.flat[:, None].expand_as(used), used)
    entries = {}
    for name, part in program.parts.items():
        cropped = from_indicators(uses[part].T)
        indices = unravel_index(np.maximum(cropped, 0), chart.shape(part))
        entries[name] = np.where(
            cropped < 0, -1, ravel_padded_index(indices, program.shape(part, problem.size))
        )
    return ScoredTrees(scores[None], entries)
