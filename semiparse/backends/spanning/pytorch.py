"""The solver of spanning trees that runs in PyTorch, on any device."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from semiparse.backends.problem import ByPart, Parses, Problem
from semiparse.backends.spanning.batched import Eliminated
from semiparse.backends.spanning.partitions import ranked_heads
from semiparse.backends.spanning.solver import SpanningSolver
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.random import generator_from, gumbel_like

_OPERATIONS_FOR_A_WORD = 25
_BYTES_FOR_A_WORD = 64  # Of one tree, while it is searched for or drawn.
_ENTRIES_AT_ONCE = 2**24  # The search for the k best solves its problems side by side up to this size.


@dataclass(frozen=True)
class TorchSpanningSolver(SpanningSolver):
    def chart_entries(self, longest: int, batch_size: int) -> int:
        return batch_size * (longest + 1) ** 3 // 3

    def working_bytes(self, problem: Problem) -> int:
        """The odds of each step, a few matrices for the current one, and what autograd saves."""
        odds = self.chart_entries(problem.longest + self.multiroot, len(problem.lengths))
        return (
            1 + 6 * problem.needs_gradient
        ) * odds * problem.like.element_size() + 12 * problem.dense_bytes

    def operations(self, longest: int) -> int:
        """Roughly, in one pass."""
        return _OPERATIONS_FOR_A_WORD * longest

    def terms(self, words: Any) -> Any:
        return words**3 / 3

    def log_partition(self, problem: Problem) -> Tensor:
        return Eliminated(self._with_one_root(problem), maximising=False).total

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        if problem.needs_gradient:
            problem = problem.reserve(self.working_bytes(problem))
        eliminated, extra = Eliminated(self._with_one_root(problem), maximising=False), int(self.multiroot)
        # Column 0 has the arc into the old root, if there are several.
        flows, padding = eliminated.marginals()[:, extra:, extra + 1 :], problem.size - problem.longest - 1
        flows = pad(flows.where(_is_word(problem)[:, None, 1:], 0), (1, padding, 0, padding))
        if problem.needs_gradient:  # One word has one tree, and then the flows depend on no score.
            flows = flows + problem.like[:, :0].sum()
        return eliminated.total, {"arc": flows.to(problem.like.dtype)}

    @torch.no_grad()
    def best_trees(self, problem: Problem, k: int) -> Parses:
        problem = _holding_trees(problem, k)
        arc = self._with_one_root(problem)
        if k == 1:
            return self._parses(problem, *(each[None] for each in _best(arc)))
        room = min(_ENTRIES_AT_ONCE, problem.free_bytes // 4 // arc.element_size())
        at_once = max(room // self.chart_entries(problem.longest, 1), 1)
        return self._parses(problem, *ranked_heads(arc, problem.lengths + self.multiroot, k, _best, at_once))

    @torch.no_grad()
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        problem = _holding_trees(problem, count)
        eliminated = Eliminated(self._with_one_root(problem), maximising=False)
        generator = generator_from(seeds, problem.like.device)
        heads = eliminated.trees(count, lambda like: gumbel_like(like, generator))
        return self._parses(problem, eliminated.total.expand(count, -1), heads)

    def _with_one_root(self, problem: Problem) -> Tensor:
        """The same trees, all of one size. Padding hangs from word 1, and a multiroot from a new root."""
        problem = problem.with_costs_added()
        problem.require(self.working_bytes(problem))
        size, is_word = problem.longest + 1, _is_word(problem)
        own = torch.arange(size, device=is_word.device)
        arc = problem.scores["arc"][:, :size, :size].where(
            self.usable(problem)["arc"][:, :size, :size], -math.inf
        )
        arc = arc.masked_fill((own[:, None] == 1) & (~is_word & (own > 0))[:, None], 0)
        if self.multiroot:
            arc = pad(arc, (1, 0, 1, 0), value=-math.inf)
            arc[:, 0, 1] = 0
        return arc

    def _parses(self, problem: Problem, scores: Tensor, heads: Tensor) -> Parses:
        """From (trees, B) scores and (trees, B, N) heads in the graph with one root."""
        extra = int(self.multiroot)
        words: IntArray = arange(problem.longest) + 1
        entries = (heads[:, :, extra + 1 :].numpy(force=True) - extra) * problem.size + words
        entries[~scores.isfinite().numpy(force=True)[:, :, None] | (words > problem.lengths[:, None])] = -1
        return Parses(scores, {"arc": entries.reshape(-1, problem.longest)})


def _best(arc: Tensor) -> tuple[Tensor, Tensor]:
    eliminated = Eliminated(arc, maximising=True)
    (heads,), total = eliminated.trees(1, lambda like: 0.0), eliminated.total
    added_up = arc.gather(1, heads[:, None])[:, 0, 1:].sum(dim=1, dtype=total.dtype)  # With less rounding.
    return added_up.where(total.isfinite(), total), heads


def _is_word(problem: Problem) -> Tensor:
    """(B, longest + 1)"""
    own = arange(problem.longest + 1)
    return torch.from_numpy((own > 0) & (own <= problem.lengths[:, None])).to(problem.like.device)


def _holding_trees(problem: Problem, trees: int) -> Problem:
    return problem.reserve(trees * len(problem.lengths) * problem.longest * _BYTES_FOR_A_WORD, trees)
