"""The PyTorch back end: any semiring, on any device, differentiable to any order."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from einops import repeat
from torch import Tensor

from semiparse.backends.gradients import gradient
from semiparse.backends.noise import generator_from
from semiparse.backends.problem import ByPart, Parses, Problem, require_bytes, rounding_misleads
from semiparse.backends.pytorch.inside import Chart, chart_entries
from semiparse.backends.pytorch.ranked import ranked_trees
from semiparse.backends.pytorch.trace import Best, Drawn, trace
from semiparse.backends.surprise import entropy_from_marginals
from semiparse.deduction.program import Program
from semiparse.entries import stack
from semiparse.semirings import CountingSemiring, KBestSemiring, LogSemiring, MaxSemiring, Semiring
from semiparse.tensors import scaled_by_sentence

SAMPLING_BYTES = 2**23  # Samples are drawn side by side until their charts reach this size.
_COARSEST_FLOAT32 = 2**13  # Past this log Z, float32 would round a probability by more than 0.1%.
_SHRINK = 2.0**-64
_OPERATIONS_FOR_A_STEP = 12  # At one width.


@dataclass(frozen=True)
class TorchSolver:
    """It widens float32 that is too coarse only on the CPU, as another device would have to stop to tell."""

    program: Program

    keeps_small_marginals = True

    def chart_entries(self, longest: int, batch_size: int) -> int:
        return chart_entries(self.program, longest, batch_size)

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
        return semiring.lower(Chart(self.program, problem, semiring).goal())

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        items = Chart(self.program, problem, semiring, crop=False).items()
        return {name: semiring.lower(values) for name, values in items.items()}

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        entries = k * self.chart_entries(problem.longest, len(problem.lengths))
        require_bytes(entries * problem.like.element_size(), problem.max_bytes, problem.longest, trees=k)
        if k == 1:
            scores = self.evaluate(problem, MaxSemiring())[None]
        else:
            scores = self.evaluate(problem, KBestSemiring(k)).T
        if scores.is_cpu and rounding_misleads(scores, problem):
            return self.best_scores(problem.in_float64(), k).float()
        return scores.where(scores.isfinite(), scores.detach())  # No tree, so no gradient.

    def best_trees(self, problem: Problem, k: int) -> Parses:
        parses = trace(self.program, problem, Best()) if k == 1 else ranked_trees(self.program, problem, k)
        if parses.scores.is_cpu and rounding_misleads(parses.scores, problem):
            return self.best_trees(problem.in_float64(), k)
        return parses

    @torch.no_grad()
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        problem, batch_size = problem.with_scores(problem.by_sentence()), len(problem.lengths)
        numbers = count * batch_size * problem.longest * len(problem.scores)
        require_bytes(8 * numbers, problem.max_bytes, problem.longest, trees=count)
        size = self.chart_entries(problem.size - 1, batch_size or 1) * problem.like.element_size()
        at_once, drawn = max(1, min(SAMPLING_BYTES, problem.max_bytes) // size), []
        chooser = Drawn(generator_from(seeds, problem.like.device))
        for done in range(0, count, at_once):
            copies = min(at_once, count - done)
            scores = {
                name: repeat(part, "b ... -> (s b) ...", s=copies) for name, part in problem.scores.items()
            }
            copied = problem._replace(scores=scores, lengths=np.tile(problem.lengths, copies))
            drawn.append(trace(self.program, copied, chooser))
            if _too_coarse(drawn[-1].scores):
                drawn[-1] = trace(self.program, copied.in_float64(), chooser)
        entries = {name: stack([each.entries[name] for each in drawn]) for name in problem.scores}
        return Parses(torch.cat([each.scores[0] for each in drawn]).view(count, batch_size), entries)

    def count(self, problem: Problem) -> Tensor:
        return self.evaluate(problem, CountingSemiring())

    def log_partition(self, problem: Problem) -> Tensor:
        value = self.evaluate(problem, LogSemiring())
        if _too_coarse(value):
            return self.evaluate(problem.in_float64(), LogSemiring())
        if not value.is_cpu or value.isfinite().all():
            return value
        # Even float64 may have overflowed. Scores so vast keep only their order, which shrinking keeps too.
        factor = torch.full_like(value, _SHRINK).masked_fill(value.isfinite(), 1)
        shrunk = {name: scaled_by_sentence(factor, part) for name, part in problem.by_sentence().items()}
        return self.evaluate(problem.with_scores(shrunk), LogSemiring()) / factor

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        return gradient(problem.with_scores(problem.by_sentence()), self.log_partition)

    def entropy(self, problem: Problem) -> Tensor:
        return entropy_from_marginals(self, problem)


def _too_coarse(log_partition: Tensor) -> bool:
    return (
        log_partition.is_cpu
        and log_partition.dtype == torch.float32
        and not (log_partition.abs() < _COARSEST_FLOAT32).all()
    )
