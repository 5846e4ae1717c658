"""One tree for each sentence, from back-pointers: several times cheaper than a backward pass."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import flatten, from_indicators, unravel_index
from semiparse.backends.problem import Parses, Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.inside import TensorChart
from semiparse.deduction.language import GOAL
from semiparse.deduction.program import Program, Step
from semiparse.semirings import MaxSemiring
from semiparse.semirings.log import logsumexp
from semiparse.utils.random import gumbel_like


class Best:
    def choose(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of the terms, which it overwrites, and the position of the one that is chosen."""
        # `max(dim=0)` would give the same first winner, but is not vectorised on the CPU.
        best, count = terms.amax(dim=0), len(terms)
        countdown = torch.arange(count, 0, -1, dtype=terms.dtype, device=terms.device)[:, None, None]
        winner = terms.eq_(best).mul_(countdown).amax(dim=0).clamp_(min=1)  # NaN equals nothing.
        return best, count - winner.long()


@dataclass
class Drawn(Best):
    """In the log semiring, it draws one term of each sum by its weight."""

    generator: torch.Generator

    def choose(self, terms: Tensor) -> tuple[Tensor, Tensor]:
        return logsumexp(terms), super().choose(terms + gumbel_like(terms, self.generator))[1]


class _Pointers(TensorChart):
    """A chart that remembers each choice, (C, B), by step and width."""

    def __init__(self, program: Program, problem: Problem, chooser: Best) -> None:
        self._chooser = chooser
        self.chosen_terms: dict[tuple[Step, int], Tensor] = {}
        self.overrides_earlier: dict[tuple[Step, int], Tensor] = {}
        super().__init__(program, problem, MaxSemiring())

    def sum_terms(self, move: plan.Move, terms: Tensor) -> Tensor:
        total, self.chosen_terms[move.step, move.width] = self._chooser.choose(terms)
        return total

    def accumulate(self, move: plan.Move, earlier_and_own: Tensor) -> Tensor:
        total, self.overrides_earlier[move.step, move.width] = self._chooser.choose(earlier_and_own)
        return total


@torch.no_grad()
def trace(program: Program, problem: Problem, chooser: Best) -> Parses:
    chart = _Pointers(program, problem, chooser)
    scores, size = chart.goal(), chart.size
    # How often each sentence's tree uses each row, passed down from the goal.
    uses = {
        symbol: scores.new_zeros(math.prod(chart.shape(symbol)) + 1, len(scores), dtype=torch.int32)
        for symbol in (*program.regions, *program.parts.values())
    }
    uses[GOAL.symbol][0] = scores.isfinite()
    for move in reversed(list(plan.moves(program, size, chart.device))):
        step, cells = move.step, move.conclusion
        used = uses[cells.symbol].index_select(0, cells.flat)  # C, B
        if step.accumulates:
            by_earlier_steps = used.where(chart.overrides_earlier.pop((step, move.width)) == 0, 0)
            uses[cells.symbol].index_copy_(0, cells.flat, by_earlier_steps)
            used = used - by_earlier_steps
        choice = chart.chosen_terms.pop((step, move.width)).T if step.inner else None  # B, C
        for rows in move.reads[: len(step.premises)]:
            if choice is not None and len(rows.shape) == 2:
                uses[rows.symbol].scatter_add_(0, rows.flat.view(rows.shape).gather(0, choice).T, used)
            else:
                uses[rows.symbol].scatter_add_(0, rows.flat[:, None].expand_as(used), used)
    entries = {}
    for name, part in program.parts.items():
        cropped = from_indicators(uses[part].T)
        indices = unravel_index(np.maximum(cropped, 0), chart.shape(part))
        entries[name] = np.where(cropped < 0, -1, flatten(indices, program.shape(part, problem.size)))
    return Parses(scores[None], entries)
