"""The PyTorch back end: any semiring, on any device, differentiable to any order."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch
from einops import repeat
from torch import Tensor

from semiparse.backends.problem import Derivations, Problem
from semiparse.backends.pytorch.inside import Chart, chart_entries
from semiparse.backends.pytorch.trace import Best, Draw, trace
from semiparse.entries import from_indicators, stack
from semiparse.semirings import CountingSemiring, KBestSemiring, LogSemiring, MaxSemiring, Semiring

SAMPLING_BYTES = 2**23  # Samples are drawn side by side until their charts reach this size.


def evaluate(problem: Problem, semiring: Semiring) -> Tensor:
    return Chart(problem, semiring).goal()


def chart(problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
    return Chart(problem, semiring, crop=False).items()


def gradient(problem: Problem, value_of: Callable[[Problem], Tensor]) -> tuple[Tensor, dict[str, Tensor]]:
    """A value and its gradient by the scores. Both keep their graphs if the scores have one."""
    keep_graph = problem.needs_gradient
    with _tracked(problem, keep_graph) as tracked:
        value = value_of(tracked)
        if not value.requires_grad:
            raise ValueError("the semiring's value has no gradient with respect to the scores")
        gradients = _gradients(value, tracked, create_graph=keep_graph)
    return value if keep_graph else value.detach(), gradients


def best_scores(problem: Problem, k: int) -> Tensor:
    values = evaluate(problem, MaxSemiring())[None] if k == 1 else evaluate(problem, KBestSemiring(k)).T
    return values.where(values.isfinite(), values.detach())  # No tree, so no gradient.


def best_trees(problem: Problem, k: int) -> Derivations:
    if k == 1:
        return trace(problem, Best())
    with _tracked(problem) as tracked:  # The gradient of each rank's score marks its tree.
        ranks = []
        for value in best_scores(tracked, k):
            entries = {name: from_indicators(part) for name, part in _gradients(value, tracked).items()}
            ranks.append(Derivations(value.detach(), entries))
    return _join(ranks, k)


@torch.no_grad()
def sample(problem: Problem, count: int, generator: torch.Generator | None) -> Derivations:
    problem = problem.with_cost_added()
    entries = chart_entries(problem.program, problem.like.shape[1] - 1, len(problem.lengths) or 1)
    at_once = max(1, min(SAMPLING_BYTES, problem.max_bytes) // (entries * problem.like.element_size()))
    drawn = []
    for done in range(0, count, at_once):
        copies = min(at_once, count - done)
        scores = {name: repeat(part, "b ... -> (s b) ...", s=copies) for name, part in problem.scores.items()}
        drawn.append(
            trace(replace(problem, scores=scores, lengths=np.tile(problem.lengths, copies)), Draw(generator))
        )
    return _join(drawn, count)


def count(problem: Problem) -> Tensor:
    return evaluate(problem, CountingSemiring())


def log_partition(problem: Problem) -> Tensor:
    value = evaluate(problem, LogSemiring())
    return value.where(value != -math.inf, value.detach())


def marginals(problem: Problem) -> tuple[Tensor, dict[str, Tensor]]:
    return gradient(problem, log_partition)


def hessian_product(problem: Problem, directions: dict[str, Tensor]) -> dict[str, Tensor]:
    """The gradient of Σ directions × marginals, with the directions held constant."""
    keep_graph = torch.is_grad_enabled()
    with _tracked(problem, keep_graph) as tracked:
        first = marginals(tracked)[1]
        outputs = {name: first[name] for name in directions if first[name].requires_grad}
        second = torch.autograd.grad(
            list(outputs.values()),
            list(tracked.scores.values()),
            [directions[name] for name in outputs],
            create_graph=keep_graph,
            materialize_grads=True,
        )
    return dict(zip(problem.scores, second, strict=True))


@contextmanager
def _tracked(problem: Problem, keep_graph: bool = False) -> Iterator[Problem]:
    """Turn autograd on, over stand-ins for the scores, whatever mode the caller is in."""

    def stand_in(part: Tensor) -> Tensor:
        if keep_graph and part.requires_grad:
            return part.view_as(part)  # One tensor may serve as two parts.
        return (part.clone() if part.is_inference() else part).detach().requires_grad_()

    with torch.inference_mode(False), torch.enable_grad():
        yield replace(problem, scores={name: stand_in(part) for name, part in problem.scores.items()})


def _gradients(value: Tensor, problem: Problem, create_graph: bool = False) -> dict[str, Tensor]:
    parts = list(problem.scores.values())
    gradients = torch.autograd.grad(
        value.sum(), parts, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return dict(zip(problem.scores, gradients, strict=True))


def _join(pieces: list[Derivations], count: int) -> Derivations:
    values = torch.cat([piece.values.flatten() for piece in pieces])
    entries = {name: stack([piece.entries[name] for piece in pieces]) for name in pieces[0].entries}
    return Derivations(values.view(count, len(values) // count), entries)
