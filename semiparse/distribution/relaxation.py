"""Samples that have a gradient: straight-through, perturb-and-MAP, and its relaxation."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, get_args

from torch import Tensor

from semiparse.backends.entries import to_indicators
from semiparse.backends.problem import ByPart, Problem
from semiparse.distribution.state import State
from semiparse.semirings import LogSemiring
from semiparse.utils.tensors import generator_from, gumbel_like, needs_gradient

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
    noise = {}
    if not is_exact:
        problem, generator = problem.repeat(count), generator_from(seeds, problem.like.device)
        # Noise is drawn in the order of memory, which must not depend on the caller's strides.
        noise = {name: gumbel_like(problem.scores[name].contiguous(), generator) for name in parts}

    def perturbed(problem: Problem) -> Problem:
        """The noise is added in each attempt's own dtype, as in float32 a mask would absorb it."""
        scores = {name: problem.scores[name] + each.to(problem.like) for name, each in noise.items()}
        return problem._replace(scores=problem.scores | scores)

    def by_sample(rows: ByPart, count: int) -> ByPart:
        return {name: state.result(rows[name]).unflatten(0, (count, state.batch_size)) for name in parts}

    def relaxed() -> ByPart:
        solution = policy.solve(
            problem, lambda each: policy.solver.marginals(perturbed(each).lifted(tempering))
        )
        return by_sample(solution.results, 1 if is_exact else count)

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
