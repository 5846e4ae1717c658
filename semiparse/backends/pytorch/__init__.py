"""The PyTorch back end: any semiring, on any device, differentiable to any order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import repeat
from torch import Tensor

from semiparse.backends.autograd import gradient
from semiparse.backends.entries import stack
from semiparse.backends.problem import ByPart, Parses, Problem
from semiparse.backends.pytorch.inside import TensorChart
from semiparse.backends.pytorch.lifting import usable
from semiparse.backends.pytorch.memory import chart_entries, working_bytes
from semiparse.backends.pytorch.ranked import ranked_trees
from semiparse.backends.pytorch.trace import Best, Drawn, trace
from semiparse.backends.running import dtype_of
from semiparse.backends.surprise import entropy_from_marginals
from semiparse.deduction.program import Program
from semiparse.semirings import CountingSemiring, KBestSemiring, LogSemiring, MaxSemiring, Semiring
from semiparse.semirings.algebra import max_accurate_score
from semiparse.utils.random import generator_from

SAMPLING_BYTES = 2**25  # Samples are drawn side by side until they take so much memory.
_OPERATIONS_FOR_A_STEP = 12  # At one width.


@dataclass(frozen=True)
class TorchSolver:
    program: Program

    keeps_small_marginals = True

    def chart_entries(self, longest: int, batch_size: int) -> int:
        return chart_entries(self.program, longest, batch_size)

    def working_bytes(self, problem: Problem) -> int:
        return working_bytes(self.program, problem)

    def usable(self, problem: Problem) -> ByPart:
        return usable(self.program, problem)

    def operations(self, longest: int) -> int:
        """Roughly, in one pass."""
        return _OPERATIONS_FOR_A_STEP * (
            len(self.program.steps) * (longest - 1) + len(self.program.all_steps)
        )

    def terms(self, words: Any) -> Any:
        """Roughly, for a sentence of so many words, or for each of an array."""
        growths = (step.growth for step in self.program.all_steps)
        return sum(factor * words**degree / math.factorial(degree) for factor, degree in growths)

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        return semiring.lower(TensorChart(self.program, problem, semiring).goal())

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        items = TensorChart(self.program, problem, semiring, crop=False).items()
        return {name: semiring.lower(values) for name, values in items.items()}

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        problem.require(working_bytes(self.program, problem, components=k), trees=k)
        if k == 1:
            scores = self.evaluate(problem, MaxSemiring())[None]
        else:
            scores = self.evaluate(problem, KBestSemiring(k)).T
        scores = self._vouched(scores, problem)
        return scores.where(scores.isfinite(), scores.detach())  # No tree, so no gradient.

    def best_trees(self, problem: Problem, k: int) -> Parses:
        parses = trace(self.program, problem, Best()) if k == 1 else ranked_trees(self.program, problem, k)
        return parses._replace(scores=self._vouched(parses.scores, problem))

    @torch.no_grad()
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        problem, batch_size = problem.with_costs_added(), len(problem.lengths)
        problem = problem.reserve(
            8 * count * batch_size * problem.longest * (2 * len(problem.scores) + 2), count
        )
        at_once = max(1, min(SAMPLING_BYTES, problem.free_bytes // 2) // max(self.working_bytes(problem), 1))
        drawn = []
        chooser = Drawn(generator_from(seeds, problem.like.device))
        for done in range(0, count, at_once):
            copies = min(at_once, count - done)
            scores = {
                name: repeat(part, "b ... -> (s b) ...", s=copies)
                for name, part in problem.batched_scores().items()
            }
            copied = problem._replace(scores=scores, lengths=np.tile(problem.lengths, copies))
            drawn.append(trace(self.program, copied, chooser))
        entries = {name: stack([each.entries[name] for each in drawn]) for name in problem.scores}
        log_partition = torch.cat([each.scores[0] for each in drawn]).view(count, batch_size)
        return Parses(self._vouched(log_partition, problem), entries)

    def count(self, problem: Problem) -> Tensor:
        return self.evaluate(problem, CountingSemiring())

    def log_partition(self, problem: Problem) -> Tensor:
        return self._vouched(self.evaluate(problem, LogSemiring()), problem)

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        problem = problem.with_costs_added()
        if problem.needs_gradient:  # The backward pass is recorded too, and then has one of its own.
            problem = problem.reserve(2 * self.working_bytes(problem))
        return gradient(problem.with_scores(problem.batched_scores()), self.log_partition)

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return entropy_from_marginals(self, problem)

    def _vouched(self, totals: Tensor, problem: Problem) -> Tensor:
        """(..., B) with +inf where a score is high enough to cancel a mask, and so to hide its rounding."""
        limit, parts = max_accurate_score(dtype_of(problem)), problem.scores
        if totals.is_meta or not totals.numel():
            return totals
        if all(part.detach().amax() < limit for part in parts.values()):
            return totals
        flags, too_high = self.usable(problem), torch.zeros_like(totals, dtype=torch.bool)
        for name, part in parts.items():
            too_high |= ((part >= limit) & flags[name]).flatten(1).any(dim=1)
        return totals.masked_fill(too_high & totals.isfinite(), math.inf)
