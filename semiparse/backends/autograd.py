"""Autograd helpers that work in whatever mode the caller is in: `no_grad`, inference mode, or neither."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.utils.arrays import BoolArray
from semiparse.utils.tensors import expand_batch, flatten_rows, needs_gradient, unsqueeze_like

Function = Callable[..., Sequence[Tensor]]


Outcome = tuple[Tensor, dict[str, Any]]  # Totals (..., B), and other results (B, ...).


def gradient(problem: Problem, value_of: Callable[[Problem], Tensor]) -> tuple[Tensor, ByPart]:
    """A value, and its gradient with respect to the scores. Both have graphs if the scores have one."""
    keep_graph = problem.needs_gradient
    with _recording(list(problem.scores.values()), keep_graph) as parts:
        value = value_of(problem._replace(scores=problem.by_part(parts)))
        if not value.requires_grad:
            raise ValueError("the semiring's value has no gradient with respect to the scores")
        gradients = torch.autograd.grad(value.sum(), parts, create_graph=keep_graph, materialize_grads=True)
    return value if keep_graph else value.detach(), problem.by_part(gradients)


def vjp(function: Function, inputs: Sequence[Tensor], weights: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """The vector-Jacobian product: the gradient of Σ weights × function(*inputs), for constant weights."""
    keep_graph = torch.is_grad_enabled()
    with _recording(inputs, keep_graph) as leaves:
        pairs = zip(function(*leaves), weights, strict=True)
        live = [(output, weight) for output, weight in pairs if weight is not None and output.requires_grad]
        if not live:
            return [torch.zeros_like(each) for each in leaves]
        outputs, weights = zip(*live, strict=True)
        return torch.autograd.grad(outputs, leaves, weights, create_graph=keep_graph, materialize_grads=True)


def with_recomputed_gradient(slow: Function, fast: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """`fast(*inputs)`. If its gradient is ever needed, it comes from `slow`, which computes the same."""
    if needs_gradient(inputs):
        return _Recomputed.apply(slow, fast, *inputs)
    return fast(*inputs)


def with_linear_gradient(
    inputs: Sequence[Tensor],
    values: Sequence[Tensor],
    transpose: Callable[[Sequence[Tensor]], Sequence[Tensor]],
) -> Sequence[Tensor]:
    """Attach a gradient to values that are a linear map of the inputs, given that map's transpose."""
    return _Linear.apply(transpose, *values, *inputs) if needs_gradient(inputs) else values


@contextmanager
def _recording(tensors: Sequence[Tensor], keep_graph: bool) -> Iterator[list[Tensor]]:
    """Turn autograd on, and yield aliases of the tensors to differentiate with respect to."""

    def leaf(tensor: Tensor) -> Tensor:
        if keep_graph and tensor.requires_grad:
            return tensor.view_as(tensor)  # One tensor may serve as two parts.
        return (tensor.clone() if tensor.is_inference() else tensor).detach().requires_grad_()

    with torch.inference_mode(False), torch.enable_grad():
        yield [leaf(tensor) for tensor in tensors]


class _Recomputed(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, slow: Function, fast: Function, *inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.slow = slow
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*inputs)
        return tuple(fast(*inputs))

    @staticmethod
    def backward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, None, *vjp(ctx.slow, ctx.saved_tensors, weights)


class _Linear(torch.autograd.Function):
    """It takes as many inputs as values."""

    @staticmethod
    def forward(ctx: Any, transpose: Any, *values_and_inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.transpose = transpose
        return tuple(value.detach() for value in values_and_inputs[: len(values_and_inputs) // 2])

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        return None, *weights, *ctx.transpose(weights)


def isolate_nans(
    compute: Callable[[Problem], Outcome],
    problem: Problem,
    undefined: BoolArray,
    totals: Tensor,
    results: dict[str, Any],
) -> Outcome:
    """The results of `compute`, whose gradient is NaN only if it involves an `undefined` sentence.

    Autograd would multiply that sentence's NaN derivatives by their weight of 0, and spoil a shared part's.
    """
    if not undefined.any() or not any(map(_has_graph, [totals, *results.values()])):
        return totals, results
    problem = problem.reserve(2 * problem.dense_bytes)
    is_undefined = torch.from_numpy(undefined).to(problem.like.device)
    rows = {name: expand_batch(len(is_undefined), part) for name, part in problem.scores.items()}
    blanked = {name: part.masked_fill(unsqueeze_like(is_undefined, part), 0) for name, part in rows.items()}
    clean_totals, clean_results = compute(problem._replace(scores=blanked))
    nan_if_used = _NanIfUsed.apply(sum(flatten_rows(part).sum(dim=1) for part in rows.values()))

    def merged(own: Any, clean: Any) -> Any:
        if not _has_graph(own):
            return own
        return (own.detach() + unsqueeze_like(nan_if_used, own).to(own.dtype)).where(
            unsqueeze_like(is_undefined, own), clean
        )

    return (
        merged(totals.movedim(-1, 0), clean_totals.movedim(-1, 0)).movedim(0, -1),
        {name: merged(own, clean_results[name]) for name, own in results.items()},
    )


def without_unused_nans(rows: Sequence[Tensor], totals: Tensor, incoming: Sequence[Tensor]) -> list[Tensor]:
    """`isolate_nans` for a backward pass that may not wait: 0 for a NaN total with no incoming gradient."""
    is_unused = totals.isnan()
    for gradient in incoming:
        is_unused &= flatten_rows(gradient == 0).all(dim=1)
    return [each.masked_fill(unsqueeze_like(is_unused, each), 0) for each in rows]


def undefined_where(is_undefined: Tensor, values: Tensor) -> Tensor:
    """NaN in place of some values. Their gradient is NaN too, if a loss involves them."""
    return values.where(~is_undefined, _NanIfUsed.apply(values) + math.nan)


def _has_graph(result: Any) -> bool:
    return isinstance(result, Tensor) and result.requires_grad


class _NanIfUsed(torch.autograd.Function):
    """Returns zeros. Its gradient is NaN wherever the incoming gradient is not 0."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Tensor:
        return incoming[0].masked_fill(incoming[0] != 0, math.nan)
