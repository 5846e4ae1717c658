"""Running a kernel with a task for each sentence: on the host, with as many threads as the work repays."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.targets import HOST, Compiled, HostArray, Target
from semiparse.ir import F32, F64, DType
from semiparse.runtime import threads
from semiparse.runtime.cpu import CompiledKernel, Launch
from semiparse.semirings.algebra import Algebra
from semiparse.semirings.log_algebra import ExtendedFloat

# A processor does several units of work in a nanosecond.
_WORK_PER_THREAD = 2 * 10**6  # Less is done before a thread has woken.
_LONG_WORK = 3 * 10**8  # More keeps the caller's thread free for Ctrl-C.
_SHARES_PER_THREAD = 4
_PER_WALK = 4  # A walk visits about one cell in n, but has no lanes.


def dtype_of(problem: Problem) -> DType:
    return F64 if problem.like.dtype == torch.float64 else F32


def input_buffer(
    target: Target,
    problem: Problem,
    part: Tensor,
    shape: tuple[int, ...],
    contiguous: bool,
    shared: bool = True,
) -> HostArray:
    """A kernel checks no bounds, so this is the last guard on the shape of what it reads."""
    if contiguous and part.stride()[-1] != 1:
        problem.require(part.nbytes)
    buffer, batch_size = target.buffer(part, contiguous), len(problem.lengths)
    if buffer.shape != (batch_size, *shape) and not (shared and buffer.shape == (1, *shape)):
        raise ValueError(
            f"scores of shape {(batch_size, *shape)} have become {tuple(buffer.shape)}: "
            "neither a change in place nor a semiring's `lift` may alter their axes"
        )
    return buffer


def room_for_totals(
    target: Target, problem: Problem, algebra: Algebra
) -> tuple[list[Tensor], dict[str, Any]]:
    """(B) for each of the algebra's results: as tensors, and as the arguments `total0`, `total1`, ..."""
    shape = (len(problem.lengths),)
    outputs = {f"total{k}": target.empty(shape, dtype) for k, dtype in enumerate(algebra.results)}
    return [target.tensor(each) for each in outputs.values()], outputs


def room_for_gradients(
    target: Target, problem: Problem, algebra: ExtendedFloat
) -> tuple[tuple[list[Tensor], ByPart], dict[str, Any]]:
    """The same with the flow to each part in each sentence, as `gradient:name`. Hold their `dense_bytes`."""
    totals, outputs = room_for_totals(target, problem, algebra)
    batch_size = len(problem.lengths)
    flows = {
        name: target.empty((batch_size, *part.shape[1:]), algebra.dtype)
        for name, part in problem.scores.items()
    }
    outputs |= {f"gradient:{name}": flow for name, flow in flows.items()}
    return (totals, {name: target.tensor(flow) for name, flow in flows.items()}), outputs


def run(
    target: Target, function: Compiled, problem: Problem, arguments: dict[str, Any], walks: int = 0
) -> None:
    """It adds the arguments `lengths` and `size`. `walks` is how many trees are read off each chart."""
    lengths = problem.lengths
    arguments["lengths"], arguments["size"] = lengths, problem.size
    scratch_bytes = function.scratch_bytes(arguments)
    problem.require(scratch_bytes * target.charts_at_once(len(lengths)))
    if target is HOST and _needs_threads(function, problem, walks):
        _on_threads(function, problem, arguments, walks)
    else:
        target.launch(function, len(lengths), arguments)


def _needs_threads(function: CompiledKernel, problem: Problem, walks: int) -> bool:
    most_work = len(problem.lengths) * _work_for_one(function, problem.longest, walks)
    return most_work >= _LONG_WORK or (most_work >= 2 * _WORK_PER_THREAD and torch.get_num_threads() > 1)


def _on_threads(function: CompiledKernel, problem: Problem, arguments: dict[str, Any], walks: int) -> None:
    done = _work(function, problem.lengths.astype(F64), walks).cumsum()
    limits = (
        torch.get_num_threads(),
        len(problem.lengths),
        problem.free_bytes // function.scratch_bytes(arguments),
        done[-1] // _WORK_PER_THREAD,
    )
    calls = [Launch(function, arguments) for _ in range(max(int(min(limits)), 1))]
    cuts = done.searchsorted(np.linspace(0, done[-1], _SHARES_PER_THREAD * len(calls) + 1), side="right")
    threads.share(calls, list(pairwise(cuts.tolist())), interruptible=done[-1] > _LONG_WORK)


def _work(function: CompiledKernel, n: Any, walks: int) -> Any:
    inside = sum([count * n**depth / math.factorial(depth) for depth, count in function.effort.items()])
    return inside + _PER_WALK * walks * inside / n


_work_for_one = lru_cache(maxsize=4096)(_work)
