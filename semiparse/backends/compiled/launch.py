"""Handing tensors to kernels, and taking their results back. Nothing here has a gradient."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.compiled.layout import MARGIN, Layout
from semiparse.backends.compiled.options import arity, most_options
from semiparse.backends.compiled.threads import share_work
from semiparse.backends.problem import Derivations, Problem
from semiparse.deduction.schedule import Program
from semiparse.entries import stack
from semiparse.trees import Array

if TYPE_CHECKING:
    from semiparse.backends.compiled.build import Task

WORK_PER_THREAD = 300_000  # In Σ n ** time_degree. Less is done before another thread has woken.

_kernels: dict[tuple[Program, str, Any], Callable[..., bool]] = {}
_layout_of = cache(Layout)


@lru_cache(maxsize=64)
def _chart_sizes(program: Program, longest: int) -> Array:
    """By sentence length."""
    return np.array([_layout_of(program).chart_size(n) for n in range(longest + 1)])


class Launch:
    """One batch, ready for a kernel that needs `charts` charts on each thread."""

    def __init__(self, problem: Problem, task: Task, charts: int = 1) -> None:
        self.program, self.task, self.lengths = problem.program, task, problem.lengths
        self.longest, self.size = int(self.lengths.max(initial=1)), problem.like.shape[1]
        self.chart_sizes = _chart_sizes(self.program, self.longest)
        needed = charts * int(self.chart_sizes[-1]) * problem.like.element_size()
        problem.require_bytes(needed)
        self.threads = min(torch.get_num_threads(), len(self.lengths), problem.max_bytes // needed)
        if self.threads > 1:
            work = int((self.lengths**self.program.time_degree).sum()) * (1 if task == "best" else 4)
            self.threads = min(self.threads, work // WORK_PER_THREAD)
        self.scores = tuple(_matrix(part) for part in problem.scores.values())
        self.dtype = self.scores[0].dtype

    def new_chart(self) -> Any:
        return np.empty(self.chart_sizes[-1], self.dtype)

    def run(self, arguments_of_a_thread: Callable[[], tuple[Any, ...]]) -> bool:
        queue, longest_first = np.zeros(1, np.int64), np.argsort(-self.lengths)
        batch = queue, longest_first, self.lengths, self.chart_sizes[self.lengths], self.size, self.scores
        key = self.program, self.task, self.dtype
        if key not in _kernels:
            from semiparse.backends.compiled.build import build  # Numba is slow to import.

            _kernels[key] = build(_layout_of(self.program), self.task, (batch, *arguments_of_a_thread()))
        return share_work(lambda: _kernels[key](batch, *arguments_of_a_thread()), self.threads)


def totals(problem: Problem, task: Task) -> tuple[Tensor, list[Tensor]]:
    """The goal's value for each sentence and, if the task is "marginals", its gradient for each part."""
    with_gradient = task == "marginals"
    launch = Launch(problem, task, charts=1 + with_gradient)
    values = np.empty(len(problem.lengths), launch.dtype)
    gradients = [part.new_empty(part.shape) for part in problem.scores.values()] if with_gradient else []
    outputs = tuple(map(_matrix, gradients)) or launch.scores  # Only typed, where there is no gradient.

    def arguments() -> tuple[Any, ...]:
        chart = launch.new_chart()
        return values, outputs, chart, launch.new_chart() if with_gradient else chart

    launch.run(arguments)
    return torch.from_numpy(values), gradients


def trees(problem: Problem, count: int, seeds: Array | None = None) -> Derivations:
    """The `count` best trees or, given a seed for each sentence, `count` samples."""
    launch = Launch(problem, "best" if seeds is None else "sample")
    program, batch_size = problem.program, len(problem.lengths)
    gold, costs = _gold_and_costs(problem, launch.dtype)
    marks_per_part = _layout_of(program).marks_per_part(launch.longest)
    mark_bytes = (len(costs) * marks_per_part + 2 * MARGIN) // 8 + 4 if problem.hamming else 0
    values = np.empty((count, batch_size), launch.dtype)
    options, children = most_options(program, launch.longest), arity(program)

    def arguments() -> tuple[Any, ...]:
        steps = 2 * room * len(program.regions)
        scratch = (
            np.empty(options),  # terms
            np.empty((options, children), np.int64),
            np.empty(steps * children + 1, np.int64),  # stack
            np.empty(len(costs), np.int64),  # filled
            np.empty((count if seeds is None else 0, steps), np.int32),  # routes
            np.empty(count),  # regrets
            np.empty((count, 3), np.int64),  # origins
        )
        hamming = gold, costs, np.zeros(mark_bytes, np.uint8), marks_per_part
        return (
            values,
            entries,
            problem.lengths if seeds is None else seeds,
            hamming,
            launch.new_chart(),
            scratch,
        )

    room = launch.longest  # Enough for one entry of each part for each word.
    while True:
        entries = np.full((len(costs), count, batch_size, room), -1)
        if launch.run(arguments):
            by_part = entries.reshape(len(costs), count * batch_size, room)
            return Derivations(torch.from_numpy(values), dict(zip(program.parts, by_part, strict=True)))
        room *= 2


def _matrix(part: Tensor) -> Any:
    """(B, entries of a sentence), sharing the tensor's memory if it is contiguous."""
    return part.detach().contiguous().numpy(force=True).reshape(len(part), part.shape[1] ** (part.ndim - 1))


def _gold_and_costs(problem: Problem, dtype: Any) -> tuple[Array, Any]:
    """(parts, B, E) and (parts,)."""
    parts, batch_size = problem.program.parts, len(problem.lengths)
    if problem.hamming is None:
        return np.empty((0, 0, 0), np.int64), np.zeros(len(parts), dtype)
    gold, cost = problem.hamming
    entries = stack([gold.get(name, np.empty((batch_size, 0), np.int64)) for name in parts])
    return entries.reshape(len(parts), batch_size, entries.shape[1]), np.array(
        [cost.get(name, 0) for name in parts], dtype
    )
