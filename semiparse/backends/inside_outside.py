"""log Z, its first two derivatives and samples, in the narrowest arithmetic that is sure of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.gradients import linear_in, pulled_back, with_gradient_of
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem, Solver
from semiparse.backends.running import dtype_of
from semiparse.semirings.scaled import OUT_OF_RANGE, Scaled, ScaledDual
from semiparse.tensors import for_each, scaled_by_sentence

# A shared part has flows for each sentence. More than this are not kept for a backward pass.
_SHARED_FLOW_BYTES = 2**26


class SumKernels(NamedTuple):
    """What is differentiated here. Their own results have no gradient."""

    totals: Callable[[Problem, Scaled, Inputs], list[Tensor]]  # (B) for each of the algebra's results.
    gradients: Callable[[Problem, Scaled, Inputs], tuple[list[Tensor], ByPart]]  # Those, and the flows.
    drawn_trees: Callable[[Problem, Scaled, int, Tensor], Parses]  # So many, from seeds. They score log Z.


@dataclass(frozen=True)
class InsideOutside:
    """Its problems have no costs. Scores too vast even for float64 kernels go to PyTorch."""

    kernels: SumKernels
    pytorch: Solver

    def log_partition(self, problem: Problem) -> Tensor:
        if not problem.needs_gradient:
            return self._total(problem)
        shared = sum([part.nbytes for part in problem.scores.values() if part.shape[0] == 1])
        at_once = max(min(_SHARED_FLOW_BYTES, problem.max_bytes) // shared, 1) if shared else math.inf
        if at_once >= len(problem.lengths):
            return self.marginals(problem)[0]
        return torch.cat([self._without_keeping_flows(piece) for piece in problem.in_pieces(int(at_once))])

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        if not problem.needs_gradient:
            return self.flows(problem)
        value, *parts = _Marginals.apply(self, problem, *problem.scores.values())
        return value, problem.named(parts)

    def entropy(self, problem: Problem) -> Tensor:
        """log Z less the mean score: one pass over dual numbers, with the scores as their own direction."""
        algebra, inputs = ScaledDual(dtype_of(problem)), [problem.scores, _finite(problem.scores)]
        if problem.needs_gradient:
            (log_partition, mean), slopes = self.kernels.gradients(problem, algebra, inputs)
        else:
            (log_partition, mean), slopes = self.kernels.totals(problem, algebra, inputs), {}
        if not _in_range(log_partition):
            return self.pytorch.entropy(problem)
        value = (log_partition - mean).masked_fill_(log_partition == -math.inf, 0)
        return _Entropy.apply(self, problem, value, slopes, *problem.scores.values()) if slopes else value

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        for wide in _widening(problem):
            parses = self.kernels.drawn_trees(wide, Scaled(dtype_of(wide)), count, seeds)
            if _in_range(parses.scores[0]):
                return parses
        return self.pytorch.sample(wide, count, seeds)

    def flows(self, problem: Problem) -> tuple[Tensor, ByPart]:
        """`marginals`, where they need no gradient."""
        for wide in _widening(problem):
            (value,), parts = self.kernels.gradients(wide, Scaled(dtype_of(wide)), [wide.scores])
            if _in_range(value):
                break
        else:
            value, parts = self.pytorch.marginals(wide)
        return value, _like(problem.like, parts)

    def curvature(self, problem: Problem, directions: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradient of Σ directions × marginals, with a row for each sentence."""
        problem = problem.with_scores(problem.by_sentence())
        directions = [for_each(len(problem.lengths), each) for each in directions]

        def marginals(*scores: Tensor) -> list[Tensor]:
            return list(self.pytorch.marginals(problem.with_scores(problem.named(scores)))[1].values())

        def slow(*scores: Tensor) -> Sequence[Tensor]:
            return pulled_back(marginals, scores, directions)

        @torch.no_grad()
        def fast(*scores: Tensor) -> Sequence[Tensor]:
            for wide in _widening(problem):
                inputs = [wide.scores, _like(wide.like, problem.named(directions))]
                (value, _), parts = self.kernels.gradients(wide, ScaledDual(dtype_of(wide)), inputs)
                if _in_range(value):
                    return list(_like(problem.like, parts).values())
            return slow(*scores)

        slopes = with_gradient_of(slow, fast, list(problem.scores.values()))
        # A Hessian is its own transpose, so kernels also give the gradient by the directions.
        return linear_in(directions, slopes, partial(self.curvature, problem))

    def _total(self, problem: Problem) -> Tensor:
        for wide in _widening(problem):
            (value,) = self.kernels.totals(wide, Scaled(dtype_of(wide)), [wide.scores])
            if _in_range(value):
                return value
        return self.pytorch.log_partition(wide)

    def _without_keeping_flows(self, problem: Problem) -> Tensor:
        """log Z, whose backward pass parses again."""
        return with_gradient_of(
            lambda *scores: self.marginals(problem.with_scores(problem.named(scores)))[:1],
            lambda *scores: [self._total(problem.with_scores(problem.named(scores)))],
            list(problem.scores.values()),
        )[0]


def _widening(problem: Problem) -> Iterator[Problem]:
    yield problem
    if problem.like.dtype != torch.float64:
        yield problem.in_float64()


def _in_range(log_partition: Tensor) -> bool:
    return OUT_OF_RANGE not in log_partition.tolist()


def _finite(scores: ByPart) -> ByPart:
    """Infinite, NaN and vastly negative scores have no probability, but would spoil a direction."""
    return {name: part.nan_to_num(0, 0, 0).clamp(min=-(2.0**60)) for name, part in scores.items()}


def _like(like: Tensor, parts: ByPart) -> ByPart:
    return {name: part if part.dtype == like.dtype else part.to(like.dtype) for name, part in parts.items()}


def _weighted(weights: Tensor, rows: Tensor, scores: Tensor) -> Tensor:
    """A gradient for the scores, from one for each sentence."""
    if len(scores) == len(rows):
        return scaled_by_sentence(weights, rows)
    if not rows.is_cpu:  # Autocast would narrow any matrix product there, and on the CPU all but `mv`.
        return _summed_to(scaled_by_sentence(weights, rows), scores)
    return rows.flatten(1).T.mv(weights).view_as(scores)


def _summed_to(rows: Tensor, scores: Tensor) -> Tensor:
    return rows.sum_to_size(scores.shape)


class _Marginals(torch.autograd.Function):
    """log Z and the marginals."""

    @staticmethod
    def forward(ctx: Any, sums: InsideOutside, problem: Problem, *scores: Tensor) -> tuple[Tensor, ...]:
        value, parts = sums.flows(problem)
        ctx.sums, ctx.problem, ctx.names = sums, problem.with_scores({}), tuple(problem.scores)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*scores, *parts.values())
        return value, *parts.values()

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        (of_value, *of_parts), saved = incoming, ctx.saved_tensors
        scores, marginals = saved[: len(of_parts)], saved[len(of_parts) :]
        gradients: Sequence[Any] = [None] * len(scores)
        if any(each is not None for each in of_parts):
            problem = ctx.problem.with_scores(dict(zip(ctx.names, scores, strict=True)))
            directions = [
                part.new_zeros(()).expand_as(part) if each is None else each
                for each, part in zip(of_parts, marginals, strict=True)
            ]
            gradients = list(map(_summed_to, ctx.sums.curvature(problem, directions), scores))
        if of_value is not None:
            weights = of_value.to(marginals[0].dtype).contiguous()
            slopes = [_weighted(weights, *pair) for pair in zip(marginals, scores, strict=True)]
            gradients = [
                slope if g is None else g + slope for g, slope in zip(gradients, slopes, strict=True)
            ]
        return None, None, *gradients


class _Entropy(torch.autograd.Function):
    """An entropy that is already known, and so are the slopes of the marginals along the scores."""

    @staticmethod
    def forward(
        ctx: Any, sums: InsideOutside, problem: Problem, value: Tensor, slopes: ByPart, *scores: Tensor
    ) -> Tensor:
        ctx.sums, ctx.problem, ctx.names = sums, problem.with_scores({}), tuple(problem.scores)
        ctx.save_for_backward(*scores, *slopes.values())
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        scores, slopes = dict(zip(ctx.names, saved, strict=False)), saved[len(ctx.names) :]
        if torch.is_grad_enabled():  # They will be differentiated in turn.
            slopes = ctx.sums.curvature(ctx.problem.with_scores(scores), list(_finite(scores).values()))
        weights = -incoming[0].to(slopes[0].dtype)
        gradients = (_weighted(weights, *pair) for pair in zip(slopes, scores.values(), strict=True))
        return None, None, None, None, *gradients
