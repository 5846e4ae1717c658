"""One tree for each sentence, from back-pointers: several times cheaper than a backward pass."""

from __future__ import annotations

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import Derivations, Problem
from semiparse.backends.pytorch import plan
from semiparse.backends.pytorch.inside import Chart
from semiparse.deduction.language import GOAL
from semiparse.entries import flatten, from_indicators
from semiparse.semirings import MaxSemiring
from semiparse.semirings.log import logsumexp


class Best(MaxSemiring):
    """Max-plus that remembers which term won each sum. It overwrites the terms."""

    def __init__(self) -> None:
        self.choices: list[Tensor] = []

    def sum(self, values: Tensor) -> Tensor:
        # `max(dim=0)` would give the same first winner, but is not vectorised on the CPU.
        best, count = values.amax(dim=0), len(values)
        countdown = torch.arange(count, 0, -1, dtype=values.dtype, device=values.device)[:, None, None]
        winner = values.eq_(best).mul_(countdown).amax(dim=0).clamp_(min=1)  # NaN equals nothing.
        self.choices.append(count - winner.long())
        return best


class Draw(Best):
    """The log semiring, which draws one term of each sum by its weight."""

    def __init__(self, generator: torch.Generator | None) -> None:
        super().__init__()
        self.generator = generator

    def sum(self, values: Tensor) -> Tensor:
        noise = torch.empty_like(values).exponential_(generator=self.generator)
        super().sum(values - noise.clamp(min=torch.finfo(noise.dtype).tiny).log())  # The Gumbel-max trick.
        return logsumexp(values)


@torch.no_grad()
def trace(problem: Problem, semiring: Best) -> Derivations:
    chart = Chart(problem, semiring)
    values, program, size = chart.goal(), problem.program, chart.size
    # How often each sentence's tree uses each row, passed down from the goal.
    uses = {
        symbol: values.new_zeros(size**symbol.rank + 1, len(values), dtype=torch.int16)
        for symbol in (*program.regions, *program.parts.values())
    }
    uses[GOAL.symbol][0] = values.isfinite()
    for move in reversed(list(plan.moves(program, size, chart.device))):
        step, cells = move.step, move.conclusion
        used = uses[cells.symbol].index_select(0, cells.flat)  # C, B
        if step.accumulates:
            by_earlier_steps = used.where(semiring.choices.pop() == 0, 0)
            uses[cells.symbol].index_copy_(0, cells.flat, by_earlier_steps)
            used = used - by_earlier_steps
        choice = semiring.choices.pop().T if step.inner else None  # B, C
        for rows in move.reads[: len(step.premises)]:
            if choice is not None and len(rows.shape) == 2:
                uses[rows.symbol].scatter_add_(0, rows.flat.view(rows.shape).gather(0, choice).T, used)
            else:
                uses[rows.symbol].scatter_add_(0, rows.flat[:, None].expand_as(used), used)
    entries = {}
    for name, part in program.parts.items():
        cropped = from_indicators(uses[part].T)
        indices = np.unravel_index(np.maximum(cropped, 0), (size,) * part.rank)
        entries[name] = np.where(cropped < 0, -1, flatten(indices, problem.like.shape[1]))
    return Derivations(values[None], entries)
