"""Samples that have a gradient."""

from __future__ import annotations

from collections.abc import Collection
from typing import Literal, get_args

import numpy as np
from einops import repeat
from torch import Tensor

from semiparse.backends.noise import generator_from, gumbel_like
from semiparse.backends.problem import ByPart, Problem, require_bytes
from semiparse.entries import to_indicators
from semiparse.semirings import LogSemiring
from semiparse.structures.state import State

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
    tempering, solver, problem = LogSemiring(temperature), state.solver, state.problem()
    numbers = count * sum(part.numel() for part in problem.by_sentence().values())
    require_bytes(numbers * problem.like.element_size(), problem.max_bytes, problem.longest, count)

    def by_sample(rows: ByPart, count: int) -> ByPart:
        return {name: rows[name].unflatten(0, (count, state.batch_size)) for name in parts}

    is_exact = method == "straight-through"
    problem = problem.with_costs_added() if is_exact else _perturbed(problem, parts, count, seeds)
    tempered = problem.with_scores(
        {name: tempering.lift(part, name) for name, part in problem.scores.items()}
    )
    if method == "relaxed":
        return by_sample(solver.marginals(tempered)[1], count)
    trees = solver.sample(problem, count, seeds) if is_exact else solver.best_trees(problem, 1)
    hard = by_sample(to_indicators(trees.entries, problem.scores), count)
    if not tempered.needs_gradient:
        return hard
    soft = by_sample(solver.marginals(tempered)[1], 1 if is_exact else count)
    return {name: hard[name] + (soft[name] - soft[name].detach()) for name in parts}


def _perturbed(problem: Problem, parts: Collection[str], count: int, seeds: Tensor) -> Problem:
    """So many copies of the batch, with Gumbel noise on every entry of these parts."""
    generator = generator_from(seeds, problem.like.device)
    scores = {
        name: repeat(part, "b ... -> (s b) ...", s=count) for name, part in problem.by_sentence().items()
    }
    # Noise is drawn in the order of memory, which must not depend on the caller's strides.
    scores |= {name: scores[name] + gumbel_like(scores[name].contiguous(), generator) for name in parts}
    return problem.with_scores(scores)._replace(lengths=np.tile(problem.lengths, count))
