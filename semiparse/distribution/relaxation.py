"""Samples that have a gradient."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, get_args

import numpy as np
from einops import repeat
from torch import Tensor

from semiparse.backends.entries import to_indicators
from semiparse.backends.problem import ByPart, HammingCost, Problem
from semiparse.distribution.state import State
from semiparse.semirings import LogSemiring
from semiparse.utils.random import generator_from, gumbel_like
from semiparse.utils.tensors import expand_batch, needs_gradient

Method = Literal["straight-through", "perturb-and-map", "relaxed"]


def samples(
    state: State,
    parts: Collection[str],
    count: int,
    method: Method,
    temperature: float | Tensor,
    seeds: Tensor,
) -> ByPart:
    """(count, B, ...) for each of these parts."""
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {', '.join(map(repr, get_args(Method)))}, not {method!r}")
    tempering, policy, problem = LogSemiring(temperature), state.policy(), state.problem()
    is_exact = method == "straight-through"
    problem = problem.reserve((3 if is_exact else 6) * count * problem.dense_bytes, count)
    problem, noise = (problem, {}) if is_exact else _copies_and_noise(problem, parts, count, seeds)

    def perturbed(problem: Problem) -> Problem:
        """Noise is added to each attempt's own scores, as a mask would round it away in float32."""
        scores = {name: problem.scores[name] + each.to(problem.like) for name, each in noise.items()}
        return problem._replace(scores=problem.scores | scores)

    def by_sample(rows: ByPart, count: int) -> ByPart:
        return {name: state.result(rows[name]).unflatten(0, (count, state.batch_size)) for name in parts}

    def relaxed() -> ByPart:
        solved = policy.solve(
            problem, lambda each: policy.solver.marginals(perturbed(each).lifted(tempering))
        )
        return by_sample(solved.results, 1 if is_exact else count)

    if method == "relaxed":
        return relaxed()
    if is_exact:
        trees = policy.sample(problem, count, seeds)
    else:
        trees = policy.solve(problem, lambda each: policy.solver.best_trees(perturbed(each), 1))
    hard = by_sample(to_indicators(trees.results, problem.scores), count)
    if not (problem.needs_gradient or (isinstance(temperature, Tensor) and needs_gradient([temperature]))):
        return hard
    return {name: hard[name] + (soft - soft.detach()) for name, soft in relaxed().items()}


def _copies_and_noise(
    problem: Problem, parts: Collection[str], count: int, seeds: Tensor
) -> tuple[Problem, ByPart]:
    """So many copies of the batch, and Gumbel noise for every entry of these parts."""
    generator, batch_size = generator_from(seeds, problem.like.device), len(problem.lengths)

    def copies(rows: Tensor) -> Tensor:
        return repeat(expand_batch(batch_size, rows), "b ... -> (s b) ...", s=count)

    scores = {name: copies(part) for name, part in problem.scores.items()}
    costs = tuple(
        HammingCost(
            {name: np.tile(entries, (count, 1)) for name, entries in gold.items()},
            {name: copies(each) if isinstance(each, Tensor) else each for name, each in cost.items()},
            rates,
        )
        for gold, cost, rates in problem.costs
    )
    # Noise is drawn in the order of memory, which must not depend on the caller's strides.
    noise = {name: gumbel_like(scores[name].contiguous(), generator) for name in parts}
    return problem._replace(scores=scores, lengths=np.tile(problem.lengths, count), costs=costs), noise
