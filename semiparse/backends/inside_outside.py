"""log Z, its first two derivatives and samples, from kernels, and joined to autograd."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.autograd import linear_in, vjp, with_recomputed_gradient
from semiparse.backends.precision import PrecisionPolicy
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem, Solver
from semiparse.backends.running import dtype_of
from semiparse.semirings.log_algebra import DualExtendedFloat, ExtendedFloat
from semiparse.utils.tensors import expand_batch, scaled_by_sentence

# A shared part has flows for each sentence. More than this are not kept for a backward pass.
_SHARED_FLOW_BYTES = 2**26


class SumKernels(NamedTuple):
    """What is differentiated here. Their own results have no gradient."""

    totals: Callable[[Problem, ExtendedFloat, Inputs], list[Tensor]]  # (B) for each of the algebra's results.
    gradients: Callable[
        [Problem, ExtendedFloat, Inputs], tuple[list[Tensor], ByPart]
    ]  # Those, and the flows.
    drawn_trees: Callable[
        [Problem, ExtendedFloat, int, Tensor], Parses
    ]  # So many, from seeds. They score log Z.


@dataclass(frozen=True)
class InsideOutside:
    """Its problems have no costs. PyTorch gives the derivatives past the second."""

    kernels: SumKernels
    pytorch: Solver

    def log_partition(self, problem: Problem) -> Tensor:
        if not problem.needs_gradient:
            return self._total(problem)
        problem = problem.reserve(2 * problem.nbytes)  # For the gradient.
        shared = sum([part.nbytes for part in problem.scores.values() if part.shape[0] == 1])
        at_once = max(min(_SHARED_FLOW_BYTES, problem.free_bytes // 2) // shared, 1) if shared else math.inf
        if at_once >= len(problem.lengths):
            return self._differentiable_flows(problem)[0]
        return torch.cat([self._without_keeping_flows(piece) for piece in problem.split(int(at_once))])

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        if not problem.needs_gradient:
            return self.flows(problem)
        # The backward pass holds the marginals and their gradient, beside flows of its own.
        return self._differentiable_flows(problem.reserve(2 * problem.dense_bytes + problem.nbytes))

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """log Z less the mean score: one pass over dual numbers, with the scores as their own direction."""
        problem = problem.reserve((1 + problem.needs_gradient) * problem.nbytes)
        algebra, inputs = DualExtendedFloat(dtype_of(problem)), [problem.scores, _finite(problem.scores)]
        if problem.needs_gradient:
            (log_partition, mean), slopes = self.kernels.gradients(problem, algebra, inputs)
        else:
            (log_partition, mean), slopes = self.kernels.totals(problem, algebra, inputs), {}
        value = (log_partition - mean).masked_fill_(log_partition == -math.inf, 0)
        if slopes:
            value = _Entropy.apply(self, problem, value, slopes, *problem.scores.values())
        return log_partition, value

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        return self.kernels.drawn_trees(problem, ExtendedFloat(dtype_of(problem)), count, seeds)

    def flows(self, problem: Problem) -> tuple[Tensor, ByPart]:
        """`marginals`, where they need no gradient."""
        (value,), parts = self.kernels.gradients(problem, ExtendedFloat(dtype_of(problem)), [problem.scores])
        return value, parts

    def hessian_vector_product(self, problem: Problem, directions: Sequence[Tensor]) -> Sequence[Tensor]:
        """The gradient of Σ directions × marginals, with a row for each sentence."""
        problem = problem.with_scores(problem.batched_scores())
        directions = [expand_batch(len(problem.lengths), each) for each in directions]

        def marginals(*scores: Tensor) -> list[Tensor]:
            solved = PrecisionPolicy(self.pytorch).marginals(problem.with_scores(problem.named(scores)))
            return [part.to(problem.like.dtype) for part in solved.results.values()]

        def slow(*scores: Tensor) -> Sequence[Tensor]:
            return vjp(marginals, scores, directions)

        @torch.no_grad()
        def fast(*scores: Tensor) -> Sequence[Tensor]:
            inputs = [problem.scores, problem.named(each.to(problem.like.dtype) for each in directions)]
            return list(
                self.kernels.gradients(problem, DualExtendedFloat(dtype_of(problem)), inputs)[1].values()
            )

        slopes = with_recomputed_gradient(slow, fast, list(problem.scores.values()))
        # A Hessian is its own transpose, so kernels also give the gradient by the directions.
        return linear_in(directions, slopes, partial(self.hessian_vector_product, problem))

    def _total(self, problem: Problem) -> Tensor:
        return self.kernels.totals(problem, ExtendedFloat(dtype_of(problem)), [problem.scores])[0]

    def _differentiable_flows(self, problem: Problem) -> tuple[Tensor, ByPart]:
        value, *parts = _Marginals.apply(self, problem, *problem.scores.values())
        return value, problem.named(parts)

    def _without_keeping_flows(self, problem: Problem) -> Tensor:
        """log Z, whose backward pass parses again."""
        return with_recomputed_gradient(
            lambda *scores: self._differentiable_flows(problem.with_scores(problem.named(scores)))[:1],
            lambda *scores: [self._total(problem.with_scores(problem.named(scores)))],
            list(problem.scores.values()),
        )[0]


def _finite(scores: ByPart) -> ByPart:
    """Infinite, NaN and vastly negative scores have no probability, but would spoil a direction."""
    return {name: part.nan_to_num(0, 0, 0).clamp_(min=-(2.0**60)) for name, part in scores.items()}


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
            gradients = list(map(_summed_to, ctx.sums.hessian_vector_product(problem, directions), scores))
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
            slopes = ctx.sums.hessian_vector_product(
                ctx.problem.with_scores(scores), list(_finite(scores).values())
            )
        weights = -incoming[0].to(slopes[0].dtype)
        gradients = (_weighted(weights, *pair) for pair in zip(slopes, scores.values(), strict=True))
        return None, None, None, None, *gradients
