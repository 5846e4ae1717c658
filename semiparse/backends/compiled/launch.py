"""Handing tensors to kernels, and taking their results back. Nothing here has a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.compiled import sweeps
from semiparse.backends.compiled.layout import VALUE, Layout, layout_of, records
from semiparse.backends.compiled.options import arity, most_options, options
from semiparse.backends.compiled.source import Source
from semiparse.backends.compiled.threads import share_work
from semiparse.backends.problem import Derivations, Problem, require_bytes
from semiparse.entries import stack
from semiparse.trees import Array

WORK_PER_THREAD = 400_000  # In Σ n ** time_degree of max-plus. Less is done before a thread has woken.

_drivers: dict[tuple[Any, ...], Callable[..., bool]] = {}


@cache
def _address(dtype: Any, write: Callable[..., Source], layout: Layout, *settings: Any) -> int:
    from semiparse.backends.compiled import build  # Numba is slow to import.

    return build.function_address(write(layout, *settings), dtype)


class Launch:
    """One batch, for a kernel that needs some charts on each thread."""

    def __init__(self, problem: Problem, algebra: sweeps.Algebra, charts: int = 1) -> None:
        self.layout, self.lengths, like = layout_of(problem.program), problem.lengths, problem.like
        self.dtype = np.dtype(np.float64 if like.dtype == torch.float64 else np.float32)
        by_length = records(self.layout, int(self.lengths.max(initial=1)))
        self.longest, self.chart_size, self.gold_bits = by_length[-1, 0, :3].tolist()
        needed = charts * self.chart_size * self.dtype.itemsize
        require_bytes(needed, problem.max_bytes, self.lengths)
        self.threads = min(torch.get_num_threads(), len(self.lengths), problem.max_bytes // needed)
        if self.threads > 1:
            work = int((self.lengths**problem.program.time_degree).sum()) * (
                4 if algebra is sweeps.LOG else 1
            )
            self.threads = min(self.threads, work // WORK_PER_THREAD)
        self.records = by_length[self.lengths]
        self.scores = [part.resolve_neg() for part in problem.scores.values()]
        self.inside = _address(self.dtype, sweeps.inside, self.layout, algebra)

    def describe(self, gradients: Sequence[Tensor] = ()) -> None:
        """Put the addresses and strides of the scores, and of their gradients, in the records."""
        size, tables, steps = self.scores[0].shape[1], [], []
        for part in self.scores:
            tables.append([part.data_ptr(), *part.stride()[1:]])
            steps.append(part.stride(0))
        for number, part in enumerate(self.scores):
            contiguous = [size**power for power in reversed(range(part.ndim - 1))]
            tables.append([gradients[number].data_ptr() if gradients else 0, *contiguous])
            steps.append(size * contiguous[0])
        rows = self.records[:, self.layout.row(self.layout.parts[0], VALUE) :]
        rows[:] = [table + [0] * (self.layout.columns - len(table)) for table in tables]
        rows[:, :, 0] += np.arange(len(rows))[:, None] * (np.array(steps) * self.dtype.itemsize)

    def run(
        self, driver: str, settings: tuple[bool, ...], second: int, arguments: Callable[[], tuple[Any, ...]]
    ) -> bool:
        """`second` is the address of the function after `inside`. Each thread calls `arguments`."""
        longest_first, ahead = np.argsort(-self.lengths), max(self.threads, 1)
        upcoming = np.concatenate([longest_first[ahead:], longest_first[:ahead]])
        batch = np.zeros(1, np.int64), longest_first, upcoming, self.records

        def all_arguments() -> tuple[Any, ...]:
            return batch, (self.inside, second), np.empty(self.chart_size, self.dtype), *arguments()

        key = driver, settings, self.dtype
        if key not in _drivers:
            from semiparse.backends.compiled import build

            _drivers[key] = build.driver(driver, settings, all_arguments())
        return share_work(lambda: _drivers[key](*all_arguments()), self.threads)


def totals(
    problem: Problem, algebra: sweeps.Algebra, with_gradient: bool = False
) -> tuple[Tensor, list[Tensor]]:
    """The goal's value for each sentence and, in the log semiring if wanted, its gradient for each part."""
    launch = Launch(problem, algebra, charts=1 + with_gradient)
    values, size = np.empty(len(problem.lengths), launch.dtype), problem.like.shape[1]
    # NumPy asks for huge pages, which makes the first write to an n³ array several times cheaper.
    gradients = [
        torch.from_numpy(np.empty(part.shape, launch.dtype)) for part in launch.scores if with_gradient
    ]
    launch.describe(gradients)
    outside = _address(launch.dtype, sweeps.outside, launch.layout) if with_gradient else 0
    flow_size = launch.chart_size * with_gradient
    launch.run("totals", (with_gradient,), outside, lambda: (values, np.empty(flow_size, launch.dtype), size))
    return torch.from_numpy(values), gradients


def trees(problem: Problem, count: int, seeds: Array | None = None) -> Derivations:
    """The `count` best trees or, given a seed for each sentence, `count` samples."""
    program, batch_size, parts = problem.program, len(problem.lengths), len(problem.scores)
    sampling, ranking, charged = seeds is not None, seeds is None and count > 1, problem.hamming is not None
    launch = Launch(problem, sweeps.LOG if sampling else sweeps.CHARGED_MAX if charged else sweeps.MAX)
    launch.describe()
    list_options = _address(launch.dtype, options, launch.layout, charged)
    values = np.empty((count, batch_size), launch.dtype)
    gold, costs = _gold_and_costs(problem, launch.dtype)
    most, children = most_options(program, launch.longest), arity(program)

    def arguments() -> tuple[Any, ...]:
        steps = 2 * room * len(program.regions)
        hamming = gold, costs, np.zeros(launch.gold_bits // 8 + 4 if charged else 0, np.uint8)
        scratch = (
            np.empty(most),
            np.empty((most, children), np.int64),
            np.empty(steps * children, np.int64),
            np.empty(parts, np.int64),
        )
        ranks = (
            (np.empty(count), np.empty((count, 3), np.int64), np.empty((count, steps), np.int64))
            if ranking
            else None
        )
        return (values, entries), hamming, scratch, ranks, seeds

    room = launch.longest  # Usually a tree has at most one entry of a part for each word.
    while True:
        entries = np.full((parts, count, batch_size, room), -1)
        if launch.run("trees", (sampling, ranking, charged), list_options, arguments):
            by_part = entries.reshape(parts, count * batch_size, room)
            return Derivations(torch.from_numpy(values), dict(zip(program.parts, by_part, strict=True)))
        room *= 2


def _gold_and_costs(problem: Problem, dtype: Any) -> tuple[Array, Any]:
    """(parts, B, E) and (parts,)."""
    parts, batch_size = problem.program.parts, len(problem.lengths)
    if problem.hamming is None:
        return np.empty((0, 0, 0), np.int64), np.empty(0, dtype)
    gold, cost = problem.hamming
    entries = stack([gold.get(name, np.empty((batch_size, 0), np.int64)) for name in parts])
    costs = np.array([cost.get(name, 0) for name in parts], dtype)
    return entries.reshape(len(parts), batch_size, entries.shape[1]), costs
