"""Keeping one sentence's NaN out of the gradient of a loss that leaves that sentence out.

Autograd would multiply the sentence's NaN derivatives by their weight of 0, and get NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from semiparse.backends.problem import Problem
from semiparse.utils.arrays import BoolArray
from semiparse.utils.tensors import expand_batch, unsqueeze_like

Answer = tuple[Tensor, dict[str, Any]]  # Totals (..., B), and other results (B, ...).


def isolated(
    compute: Callable[[Problem], Answer],
    problem: Problem,
    undefined: BoolArray,
    totals: Tensor,
    results: dict[str, Any],
) -> Answer:
    """What `compute` gave, with a gradient that is NaN only if it is asked of an `undefined` sentence."""
    if not undefined.any() or not any(map(_has_graph, [totals, *results.values()])):
        return totals, results
    problem = problem.reserve(2 * problem.dense_bytes)
    flags = torch.from_numpy(undefined).to(problem.like.device)
    rows = {name: expand_batch(len(flags), part) for name, part in problem.scores.items()}
    blanked = {name: part.masked_fill(unsqueeze_like(flags, part), 0) for name, part in rows.items()}
    clean_totals, clean_results = compute(problem._replace(scores=blanked))
    alarm = _NanIfUsed.apply(sum(part.flatten(1).sum(dim=1) for part in rows.values()))

    def merged(own: Any, clean: Any) -> Any:
        if not _has_graph(own):
            return own
        return (own.detach() + unsqueeze_like(alarm, own).to(own.dtype)).where(
            unsqueeze_like(flags, own), clean
        )

    return (
        merged(totals.movedim(-1, 0), clean_totals.movedim(-1, 0)).movedim(0, -1),
        {name: merged(own, clean_results[name]) for name, own in results.items()},
    )


def _has_graph(result: Any) -> bool:
    return isinstance(result, Tensor) and result.requires_grad


class _NanIfUsed(torch.autograd.Function):
    """Zeros, whose gradient is NaN wherever the incoming one is not 0."""

    @staticmethod
    def forward(ctx: Any, values: Tensor) -> Tensor:
        return torch.zeros_like(values)

    @staticmethod
    def backward(ctx: Any, *incoming: Tensor) -> Tensor:
        return incoming[0].masked_fill(incoming[0] != 0, math.nan)
