"""Handing tensors to kernels, and taking their results back. Nothing here has a gradient."""

from __future__ import annotations

from collections.abc import Callable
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
    """One batch, ready for a kernel. It owns the tensors whose addresses the threads are given."""

    def __init__(self, problem: Problem, algebra: sweeps.Algebra, with_gradient: bool = False) -> None:
        self.layout, self.lengths, self.size = (
            layout_of(problem.program),
            problem.lengths,
            problem.like.shape[1],
        )
        self.dtype = np.dtype(np.float64 if problem.like.dtype == torch.float64 else np.float32)
        by_length = records(self.layout, int(self.lengths.max(initial=1)))
        self.longest, self.chart_size, self.gold_bits = by_length[-1, 0, :3].tolist()

        bytes_per_thread = (1 + with_gradient) * self.chart_size * self.dtype.itemsize
        require_bytes(bytes_per_thread, problem.max_bytes, self.lengths)
        self.threads = min(
            torch.get_num_threads(), len(self.lengths), int(problem.max_bytes // bytes_per_thread)
        )
        if self.threads > 1:
            effort = 4 if algebra is sweeps.LOG else 1
            work = effort * int((self.lengths**problem.program.time_degree).sum())
            self.threads = min(self.threads, work // WORK_PER_THREAD)

        self.scores = [part.resolve_neg() for part in problem.scores.values()]
        # NumPy asks for huge pages, which makes the first write to an n³ array several times cheaper.
        self.gradients = [
            torch.from_numpy(np.empty(part.shape, self.dtype)) for part in self.scores if with_gradient
        ]
        self.records = by_length[self.lengths]
        self._record_tensors()
        self.inside = _address(self.dtype, sweeps.inside, self.layout, algebra)

    def _record_tensors(self) -> None:
        """Put the addresses and strides of the scores, and of their gradients, in the records."""
        tensors = [(part.data_ptr(), part.stride()) for part in self.scores]
        for number, part in enumerate(self.scores):
            contiguous = tuple(self.size**power for power in reversed(range(part.ndim)))
            tensors.append((self.gradients[number].data_ptr() if self.gradients else 0, contiguous))
        rows = self.records[:, self.layout.row(self.layout.parts[0], VALUE) :]
        rows[:] = [
            (start, *strides[1:], *[0] * (self.layout.columns - len(strides))) for start, strides in tensors
        ]
        batch_strides = np.array([strides[0] for _, strides in tensors], np.int64) * self.dtype.itemsize
        rows[:, :, 0] += np.outer(np.arange(len(rows)), batch_strides)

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
    launch = Launch(problem, algebra, with_gradient)
    values = np.empty(len(problem.lengths), launch.dtype)
    outside = _address(launch.dtype, sweeps.outside, launch.layout) if with_gradient else 0

    def arguments() -> tuple[Any, ...]:
        flow = np.empty(launch.chart_size if with_gradient else 0, launch.dtype)
        return values, flow, launch.size

    launch.run("totals", (with_gradient,), outside, arguments)
    return torch.from_numpy(values), launch.gradients


def trees(problem: Problem, count: int, seeds: Array | None = None) -> Derivations:
    """The `count` best trees or, given a seed for each sentence, `count` samples."""
    program, batch_size, parts = problem.program, len(problem.lengths), len(problem.scores)
    sampling, ranking, charged = seeds is not None, seeds is None and count > 1, problem.hamming is not None
    launch = Launch(problem, sweeps.LOG if sampling else sweeps.CHARGED_MAX if charged else sweeps.MAX)
    list_options = _address(launch.dtype, options, launch.layout, charged)
    values = np.empty((count, batch_size), launch.dtype)
    gold, costs = _gold_and_costs(problem, launch.dtype)
    most, premises = most_options(program, launch.longest), arity(program)

    def arguments() -> tuple[Any, ...]:
        steps = 2 * room * len(program.regions)
        hamming = gold, costs, np.zeros(launch.gold_bits // 8 + 4 if charged else 0, np.uint8)
        terms, children = np.empty(most), np.empty((most, premises), np.int64)
        agenda, filled = np.empty(steps * premises, np.int64), np.empty(parts, np.int64)
        ranks = None
        if ranking:  # Regrets, branches and routes.
            ranks = np.empty(count), np.empty((count, 3), np.int64), np.empty((count, steps), np.int64)
        return (values, entries), hamming, (terms, children, agenda, filled), ranks, seeds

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
