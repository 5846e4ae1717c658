"""What a back end is asked, and what it answers."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from semiparse.deduction.schedule import Program
from semiparse.entries import Entries, to_indicators, total_score
from semiparse.semirings import LossAugmentedMaxSemiring
from semiparse.trees import Array


class Hamming(NamedTuple):
    """A cost on each entry that the gold tree lacks."""

    gold: Entries
    cost: dict[str, float]

    def add_to(self, scores: dict[str, Tensor]) -> dict[str, Tensor]:
        semiring = LossAugmentedMaxSemiring(to_indicators(self.gold, scores), self.cost)
        return {name: semiring.lift(part, name) for name, part in scores.items()}


@dataclass(frozen=True)
class Problem:
    program: Program
    scores: dict[str, Tensor]  # In the order of `program.parts`, with one dtype, float32 or float64.
    lengths: Array
    max_bytes: int
    hamming: Hamming | None = None  # Not yet added to `scores`, so that a kernel need not copy them.

    @property
    def like(self) -> Tensor:
        """A tensor with the batch size, N, dtype and device of them all."""
        return next(iter(self.scores.values()))

    @property
    def needs_gradient(self) -> bool:
        return torch.is_grad_enabled() and any(part.requires_grad for part in self.scores.values())

    def with_cost_added(self) -> Problem:
        return self if self.hamming is None else self.with_scores(self.hamming.add_to(self.scores))

    def with_scores(self, scores: dict[str, Tensor]) -> Problem:
        return replace(self, scores=scores, hamming=None)


def require_bytes(needed: int, max_bytes: int, lengths: Array) -> None:
    if needed > max_bytes:
        raise MemoryError(
            f"the charts for {lengths.max(initial=0)} words would need at least {needed:,} bytes "
            f"({needed / 2**30:.1f} GiB), over the limit of {max_bytes:,}: raise max_bytes, "
            "or use shorter sentences or a smaller batch"
        )


class Derivations(NamedTuple):
    """Some trees for each sentence. Where a value is not finite there is no tree, and no entries."""

    values: Tensor  # (trees of a sentence, B), without a gradient
    entries: Entries

    def values_with_gradient(self, problem: Problem) -> Tensor:
        """The values, with each tree's indicators as its gradient."""
        if not problem.needs_gradient:
            return self.values
        linear = total_score(problem.scores, self.entries).view_as(self.values)  # It lacks any cost.
        return self.values + (linear - linear.detach())


class Backend(Protocol):
    """The queries from which all others follow. Results that are tensors are differentiable."""

    def chart_entries(self, program: Program, longest: int, batch_size: int) -> int: ...
    def best_scores(self, problem: Problem, k: int) -> Tensor: ...
    def best_trees(self, problem: Problem, k: int) -> Derivations: ...
    def sample(self, problem: Problem, count: int, generator: torch.Generator | None) -> Derivations: ...
    def count(self, problem: Problem) -> Tensor: ...
    def log_partition(self, problem: Problem) -> Tensor: ...
    def marginals(self, problem: Problem) -> tuple[Tensor, dict[str, Tensor]]: ...
