"""Taking gradients by the scores, whatever autograd mode the caller is in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.utils.tensors import needs_gradient

Function = Callable[..., Sequence[Tensor]]


def gradient(problem: Problem, value_of: Callable[[Problem], Tensor]) -> tuple[Tensor, ByPart]:
    """A value and its gradient by the scores. Both keep their graphs if the scores have one."""
    keep_graph = problem.needs_gradient
    with tracked(list(problem.scores.values()), keep_graph) as parts:
        value = value_of(problem._replace(scores=problem.named(parts)))
        if not value.requires_grad:
            raise ValueError("the semiring's value has no gradient with respect to the scores")
        gradients = torch.autograd.grad(value.sum(), parts, create_graph=keep_graph, materialize_grads=True)
    return value if keep_graph else value.detach(), problem.named(gradients)


def vjp(function: Function, inputs: Sequence[Tensor], weights: Sequence[Tensor | None]) -> Sequence[Tensor]:
    """The gradient of Σ weights × function(*inputs), with the weights held constant."""
    keep_graph = torch.is_grad_enabled()
    with tracked(inputs, keep_graph) as stand_ins:
        pairs = zip(function(*stand_ins), weights, strict=True)
        live = [(output, weight) for output, weight in pairs if weight is not None and output.requires_grad]
        if not live:
            return [torch.zeros_like(each) for each in stand_ins]
        outputs, weights = zip(*live, strict=True)
        return torch.autograd.grad(
            outputs, stand_ins, weights, create_graph=keep_graph, materialize_grads=True
        )


def with_recomputed_gradient(slow: Function, fast: Function, inputs: Sequence[Tensor]) -> Sequence[Tensor]:
    """`fast(*inputs)`. If a gradient is ever asked for, it comes from `slow`, which computes the same."""
    if needs_gradient(inputs):
        return _Recomputed.apply(slow, fast, *inputs)
    return fast(*inputs)


def linear_in(
    inputs: Sequence[Tensor],
    values: Sequence[Tensor],
    transpose: Callable[[Sequence[Tensor]], Sequence[Tensor]],
) -> Sequence[Tensor]:
    """The values, with a gradient by the inputs too. Autograd takes it without running the values' own."""
    return _Linear.apply(transpose, *values, *inputs) if needs_gradient(inputs) else values


@contextmanager
def tracked(tensors: Sequence[Tensor], keep_graph: bool) -> Iterator[list[Tensor]]:
    """Turn autograd on, over stand-ins for the tensors."""

    def stand_in(tensor: Tensor) -> Tensor:
        if keep_graph and tensor.requires_grad:
            return tensor.view_as(tensor)  # One tensor may serve as two parts.
        return (tensor.clone() if tensor.is_inference() else tensor).detach().requires_grad_()

    with torch.inference_mode(False), torch.enable_grad():
        yield [stand_in(tensor) for tensor in tensors]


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
    """There are as many inputs as values."""

    @staticmethod
    def forward(ctx: Any, transpose: Any, *values_and_inputs: Tensor) -> tuple[Tensor, ...]:
        ctx.transpose = transpose
        return tuple(value.detach() for value in values_and_inputs[: len(values_and_inputs) // 2])

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        return None, *weights, *ctx.transpose(weights)
