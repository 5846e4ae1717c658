"""What the compiled solvers share: log Z, its derivatives and samples from kernels, joined to autograd.

The first derivative of log Z is the marginals, from the outside pass. The second is a Hessian-vector
product, from the same pass over dual numbers. Higher ones come from the PyTorch backend.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import (
    vjp,
    with_linear_gradient,
    with_recomputed_gradient,
    without_unused_nans,
)
from semiparse.backends.counts import score_trees, subtract_trees
from semiparse.backends.entries import TreeEntries
from semiparse.backends.launch import allocate_gradients, as_array, kernel_dtype
from semiparse.backends.precision import PrecisionPolicy
from semiparse.backends.problem import ByPart, Inputs, Problem
from semiparse.backends.solver import ScoredTrees, Solver, as_log_prob
from semiparse.codegen.pipeline import KernelSpec, Output
from semiparse.ir import DType
from semiparse.runtime.cpu import Arguments
from semiparse.semirings.algebra import Algebra
from semiparse.semirings.log_algebra import DualExtendedFloat, ExtendedFloat
from semiparse.utils.tensors import CPU, expand_batch, flatten_rows, scaled_by_sentence, unsqueeze_like
from semiparse.utils.torch_private import is_last_backward

# A shared part has marginals for each sentence. Past this size, the backward pass recomputes them.
_MAX_SAVED_BYTES, _MAX_SAVED_BYTES_ON_GPU = 2**26, 2**30


class KernelSolver(Solver):
    """A subclass says how to pass the scores to its kernels, and how to launch them."""

    pytorch: Solver
    device = CPU  # Where the kernels run.

    @abstractmethod
    def input_arguments(self, problem: Problem, inputs: Inputs) -> Arguments:
        """The kernel's arguments for the scores."""

    @abstractmethod
    def launch(self, spec: KernelSpec, problem: Problem, arguments: Arguments, backtraces: int = 0) -> None:
        """Run a kernel, which is compiled on first use."""

    @abstractmethod
    def launch_for_trees(
        self, spec: KernelSpec, problem: Problem, arguments: Arguments, trees: int
    ) -> ScoredTrees:
        """Run a kernel that writes this many trees for each sentence."""

    def as_argument(self, tensor: Tensor, contiguous: bool = False) -> Any:
        """A tensor for a kernel. If `contiguous`, its last axis gets stride 1.

        The kernel may also write one that is on its device and needs no copy.
        """
        return as_array(tensor, contiguous)

    def part_argument(
        self,
        problem: Problem,
        part: Tensor,
        shape: tuple[int, ...],
        contiguous: bool,
        may_be_shared: bool = True,
    ) -> Any:
        """A kernel checks no bounds, so this is the last check of the shape of what it reads."""
        if contiguous and part.stride()[-1] != 1:
            problem.check_memory(part.nbytes)
        wanted = len(problem.lengths), *shape
        if part.shape != wanted and not (may_be_shared and part.shape == (1, *shape)):
            raise ValueError(
                f"scores of shape {wanted} have become {tuple(part.shape)}: "
                "neither an in-place operation nor a semiring's `lift` may change their axes"
            )
        return self.as_argument(part, contiguous)

    def new_output(self, arguments: Arguments, name: str, shape: tuple[int, ...], dtype: DType) -> Tensor:
        """Add an array to the arguments, and return it as a tensor."""
        arguments[name] = np.empty(shape, dtype)
        return torch.from_numpy(arguments[name])

    def new_totals(self, problem: Problem, algebra: Algebra, arguments: Arguments) -> list[Tensor]:
        dtypes = enumerate(algebra.result_dtypes)
        return [
            self.new_output(arguments, f"total{k}", (len(problem.lengths),), dtype) for k, dtype in dtypes
        ]

    def new_gradients(self, problem: Problem, arguments: Arguments, like_scores: bool) -> ByPart:
        return allocate_gradients(problem, arguments, kernel_dtype(problem), like_scores)

    def run_inside(self, problem: Problem, algebra: Algebra, inputs: Inputs) -> list[Tensor]:
        """(B) for each of the algebra's results, without a gradient."""
        arguments = self.input_arguments(problem, inputs)
        totals = self.new_totals(problem, algebra, arguments)
        self.launch(KernelSpec(Output.TOTAL, algebra), problem, arguments)
        return totals

    def run_inside_outside(
        self, problem: Problem, algebra: Algebra, inputs: Inputs, like_scores: bool = False
    ) -> tuple[list[Tensor], ByPart]:
        """The same, and the last component of each part's adjoint, (B, ...)."""
        problem = problem.reserve(problem.dense_bytes)
        arguments = self.input_arguments(problem, inputs)
        totals = self.new_totals(problem, algebra, arguments)
        gradients = self.new_gradients(problem, arguments, like_scores)
        self.launch(KernelSpec(Output.MARGINALS, algebra), problem, arguments)
        return totals, gradients

    def score_trees(self, scores: ByPart, trees: TreeEntries) -> Tensor:
        return score_trees(scores, trees)

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> ScoredTrees:
        problem = problem.with_costs_added()
        arguments = self.input_arguments(problem, [problem.scores]) | {"seeds": self.as_argument(seeds)}
        spec = KernelSpec(Output.SAMPLES, ExtendedFloat(kernel_dtype(problem)))
        return self.launch_for_trees(spec, problem, arguments, count)

    def log_partition(self, problem: Problem) -> Tensor:
        problem = problem.with_costs_added()
        if not problem.needs_gradient:
            return self.detached_total(problem)
        problem = problem.reserve(2 * problem.nbytes)  # For the gradient.
        if (at_once := _sentences_at_once(problem)) < len(problem.lengths):
            return torch.cat([self._checkpointed_total(piece) for piece in problem.split(int(at_once))])
        found = self.detached_marginals(problem, like_scores=True)
        return _Marginals.apply(self, problem, True, found, *problem.scores.values())[0]

    def log_probs(
        self, problem: Problem, trees: TreeEntries, shape: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        """The gradient of log Z - s(y) is the marginals less y's counts, so one tensor holds both terms."""
        problem = problem.with_costs_added()
        whole = problem.reserve(2 * problem.nbytes * problem.needs_gradient)  # For the gradient.
        if not problem.needs_gradient or shape[1:] or _sentences_at_once(whole) < len(problem.lengths):
            return super().log_probs(problem, trees, shape)
        log_partition, gradients = self.detached_marginals(whole, like_scores=True)
        scores = subtract_trees(problem.scores, trees, gradients)
        found = (scores - log_partition).clamp_(max=0).neg_(), gradients
        log_probs = -_Marginals.apply(self, whole, True, found, *problem.scores.values())[0]
        return log_partition, as_log_prob(log_probs, scores) if -math.inf in scores.tolist() else log_probs

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        problem = problem.with_costs_added()
        if not problem.needs_gradient:
            return self.detached_marginals(problem)
        # The backward pass holds the marginals, their incoming gradient, and its own result.
        return self._differentiable_marginals(problem.reserve(2 * problem.dense_bytes + problem.nbytes))

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        """H = log Z - E[s(y)], in one pass over dual numbers whose direction is the scores s themselves."""
        problem = problem.with_costs_added()
        problem = problem.reserve((1 + problem.needs_gradient) * problem.nbytes)
        algebra = DualExtendedFloat(kernel_dtype(problem))
        inputs = [problem.scores, _as_direction(problem.scores)]
        if problem.needs_gradient:
            (log_partition, mean), tangents = self.run_inside_outside(problem, algebra, inputs)
        else:
            (log_partition, mean), tangents = self.run_inside(problem, algebra, inputs), {}
        value = (log_partition - mean).masked_fill_(log_partition == -math.inf, 0)
        if tangents:
            value = _Entropy.apply(self, problem, value, tangents, *problem.scores.values())
        return log_partition, value

    def detached_marginals(self, problem: Problem, like_scores: bool = False) -> tuple[Tensor, ByPart]:
        (value,), marginals = self.run_inside_outside(
            problem, ExtendedFloat(kernel_dtype(problem)), [problem.scores], like_scores
        )
        return value, marginals

    def hessian_vector_product(self, problem: Problem, directions: Sequence[Tensor]) -> Sequence[Tensor]:
        """∇²log Z · directions, which is the gradient of Σ directions × marginals, for each sentence."""
        problem = problem.with_scores(problem.batched_scores())
        directions = [expand_batch(len(problem.lengths), each) for each in directions]

        def marginals_in_pytorch(*scores: Tensor) -> list[Tensor]:
            own = problem.with_scores(problem.by_part(scores))
            own = own._replace(sequences=own.sequences.read_back(), retries=None) if own.retries else own
            solution = PrecisionPolicy(self.pytorch).marginals(own)
            return [part.to(problem.like.dtype) for part in solution.results.values()]

        def in_pytorch(*scores: Tensor) -> Sequence[Tensor]:
            return vjp(marginals_in_pytorch, scores, directions)

        @torch.no_grad()
        def in_kernel(*scores: Tensor) -> Sequence[Tensor]:
            inputs = [problem.scores, problem.by_part(each.to(problem.like.dtype) for each in directions)]
            return list(
                self.run_inside_outside(problem, DualExtendedFloat(kernel_dtype(problem)), inputs)[1].values()
            )

        products = with_recomputed_gradient(in_pytorch, in_kernel, list(problem.scores.values()))
        # The Hessian is symmetric, so the same kernel gives the gradient with respect to the directions.
        return with_linear_gradient(directions, products, partial(self.hessian_vector_product, problem))

    def detached_total(self, problem: Problem) -> Tensor:
        return self.run_inside(problem, ExtendedFloat(kernel_dtype(problem)), [problem.scores])[0]

    def _differentiable_marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        found = self.detached_marginals(problem)
        value, *marginals = _Marginals.apply(self, problem, False, found, *problem.scores.values())
        return value, problem.by_part(marginals)

    def _checkpointed_total(self, problem: Problem) -> Tensor:
        """log Z, whose backward pass parses again."""
        return with_recomputed_gradient(
            lambda *scores: self._differentiable_marginals(problem.with_scores(problem.by_part(scores)))[:1],
            lambda *scores: [self.detached_total(problem.with_scores(problem.by_part(scores)))],
            list(problem.scores.values()),
        )[0]


def _sentences_at_once(problem: Problem) -> float:
    """For how many sentences the marginals of the shared parts may be kept for the backward pass."""
    shared = sum([part.nbytes for part in problem.scores.values() if part.shape[0] == 1])
    most = _MAX_SAVED_BYTES if problem.like.is_cpu else _MAX_SAVED_BYTES_ON_GPU
    return max(min(most, problem.free_bytes // 2) // shared, 1) if shared else math.inf


def _as_direction(scores: ByPart) -> ByPart:
    """Infinite, NaN and hugely negative scores have probability 0, but would turn a tangent into NaN."""
    return {name: part.nan_to_num(0, 0, 0).clamp_(min=-(2.0**60)) for name, part in scores.items()}


def weighted_rows(weights: Tensor, rows: Tensor, scores: Tensor, in_place: bool = False) -> Tensor:
    """weights (B) × rows (B, ...), summed over the batch if the scores are shared."""
    if len(scores) == len(rows):
        return (
            rows.detach().mul_(unsqueeze_like(weights, rows))
            if in_place
            else scaled_by_sentence(weights, rows)
        )
    if not rows.is_cpu:  # Autocast would narrow any matrix product there, and on the CPU any but `mv`.
        return scaled_by_sentence(weights, rows).sum(dim=0, keepdim=True)
    return flatten_rows(rows).T.mv(weights).view_as(scores)


class _Marginals(torch.autograd.Function):
    """Attaches gradients to log Z and the marginals, which have been `found` already.

    It also serves for log Z - s(y) and the marginals less y's counts, as s(y) is linear in the scores.

    If they are `private`, no caller keeps the marginals, so the last backward pass scales them in place.
    """

    @staticmethod
    def forward(
        ctx: Any,
        solver: KernelSolver,
        problem: Problem,
        private: bool,
        found: tuple[Tensor, ByPart],
        *scores: Tensor,
    ) -> tuple[Tensor, ...]:
        (value, marginals), ctx.private = found, private
        ctx.solver, ctx.problem, ctx.names = solver, problem.with_scores({}), tuple(problem.scores)
        ctx.total = value.detach() if problem.retries else None
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*scores, *marginals.values())
        return value, *marginals.values()

    @staticmethod
    def backward(ctx: Any, *incoming: Any) -> tuple[Tensor | None, ...]:
        (of_value, *of_marginals), saved = incoming, ctx.saved_tensors
        scores, marginals = saved[: len(of_marginals)], saved[len(of_marginals) :]
        gradients: list[Any] = [None] * len(scores)
        if any(each is not None for each in of_marginals):
            problem = ctx.problem.with_scores(dict(zip(ctx.names, scores, strict=True)))
            directions = [
                part.new_zeros(()).expand_as(part) if each is None else each
                for each, part in zip(of_marginals, marginals, strict=True)
            ]
            products = ctx.solver.hessian_vector_product(problem, directions)
            if ctx.total is not None:
                products = without_unused_nans(products, ctx.total, directions)
            gradients = [rows.sum_to_size(part.shape) for rows, part in zip(products, scores, strict=True)]
        if of_value is not None:
            weights = of_value.to(marginals[0].dtype).contiguous()
            ctx.private &= not torch.is_grad_enabled()  # The gradient's own graph would hold them.
            in_place = ctx.private and is_last_backward(weights)
            if ctx.total is not None:
                marginals = without_unused_nans(marginals, ctx.total, [weights])
            terms = [weighted_rows(weights, *pair, in_place) for pair in zip(marginals, scores, strict=True)]
            gradients = [term if g is None else g + term for g, term in zip(gradients, terms, strict=True)]
        return None, None, None, None, *gradients


class _Entropy(torch.autograd.Function):
    """Attaches the gradient ∇H = -∇²log Z · s to an entropy. Both have been computed already."""

    @staticmethod
    def forward(
        ctx: Any, solver: KernelSolver, problem: Problem, value: Tensor, tangents: ByPart, *scores: Tensor
    ) -> Tensor:
        ctx.solver, ctx.problem, ctx.names = solver, problem.with_scores({}), tuple(problem.scores)
        ctx.save_for_backward(*scores, *tangents.values())
        return value.clone()

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> tuple[Tensor | None, ...]:
        saved = ctx.saved_tensors
        scores, products = dict(zip(ctx.names, saved, strict=False)), saved[len(ctx.names) :]
        if torch.is_grad_enabled():  # The gradient will be differentiated in turn, so it needs a graph.
            directions = list(_as_direction(scores).values())
            products = ctx.solver.hessian_vector_product(ctx.problem.with_scores(scores), directions)
        weights = -incoming[0].to(products[0].dtype)
        gradients = (weighted_rows(weights, *pair) for pair in zip(products, scores.values(), strict=True))
        return None, None, None, None, *gradients
