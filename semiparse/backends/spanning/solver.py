"""What both solvers of spanning trees have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NoReturn

import torch
from torch import Tensor

from semiparse.backends.precision import PrecisionPolicy
from semiparse.backends.problem import ByPart, Parses, Problem
from semiparse.backends.spanning.counting import exact_counts
from semiparse.backends.surprise import entropy_from_marginals
from semiparse.semirings import Semiring


@dataclass(frozen=True)
class SpanningSolver(ABC):
    """Its problems have one part, `arc`."""

    multiroot: bool

    keeps_small_marginals = False

    @abstractmethod
    def chart_entries(self, longest: int, batch_size: int) -> int: ...

    @abstractmethod
    def best_trees(self, problem: Problem, k: int) -> Parses: ...

    @abstractmethod
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses: ...

    @abstractmethod
    def log_partition(self, problem: Problem) -> Tensor: ...

    @abstractmethod
    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]: ...

    def usable(self, problem: Problem) -> ByPart:
        own = torch.arange(problem.size, device=problem.like.device)
        is_there = own <= torch.from_numpy(problem.lengths).to(own.device)[:, None]
        return {"arc": is_there[:, :, None] & (is_there & (own > 0))[:, None] & (own[:, None] != own)}

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        return self.best_trees(problem, k).scores_with_gradient(problem).to(problem.like.dtype)

    def count(self, problem: Problem) -> Tensor:
        problem = problem.reserve(5 * problem.nbytes)
        allowed = problem.scores["arc"].isfinite()
        roughly = (
            PrecisionPolicy(self)
            .log_partition(problem.with_scores({"arc": allowed.double().log()}))
            .totals.exp()
        )
        return exact_counts(roughly, allowed, problem.lengths, self.multiroot)

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return entropy_from_marginals(self, problem)

    def evaluate(self, problem: Problem, semiring: Semiring) -> NoReturn:
        raise NotImplementedError("a structure without rules refuses a semiring before it asks its solver")

    chart = evaluate
