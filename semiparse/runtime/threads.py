"""Run a kernel's tasks on as many threads as the work repays, in a way that Ctrl-C can stop.

Python threads around code that releases the GIL coexist with PyTorch's threads, the user's, and `fork`.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from itertools import pairwise

import numpy as np

from semiparse.runtime import scratch
from semiparse.runtime.cpu import Arguments, CompiledKernel, Launch
from semiparse.runtime.team import TeamLaunch

# In instructions, of which a processor runs several in a nanosecond.
_WORK_PER_THREAD = 2 * 10**6  # Less would be done before a thread has woken up.
_LONG_WORK = 3 * 10**8  # More runs off the caller's thread, which stays free for Ctrl-C.
_CHUNKS_PER_THREAD = 4
_POLL_SECONDS = 0.1  # On some systems a signal does not end a wait.


def is_brief(work: float, max_threads: int) -> bool:
    """Whether this much work is best done on the calling thread alone."""
    return work < _LONG_WORK and (max_threads < 2 or work < 2 * _WORK_PER_THREAD)


def run_tasks(kernel: CompiledKernel, arguments: Arguments, work: np.ndarray, max_threads: int) -> None:
    """`work` estimates the instructions of each task."""
    work = work.cumsum()
    threads = max(int(min(max_threads, len(work), work[-1] // _WORK_PER_THREAD)), 1)
    cuts = work.searchsorted(np.linspace(0, work[-1], _CHUNKS_PER_THREAD * threads + 1), side="right")
    nbytes = kernel.scratch_bytes(arguments)
    buffers = [scratch.take(nbytes) for _ in range(threads)]
    launches = [Launch(kernel, arguments, buffer) for buffer in buffers]
    _run_chunks(launches, list(pairwise(cuts.tolist())), interruptible=work[-1] > _LONG_WORK)
    scratch.give_back(*buffers)


def run_as_team(kernel: CompiledKernel, arguments: Arguments, phases: int, work: float) -> None:
    """Run a kernel whose tasks share their scratch memory, on `team_size` threads."""
    size, buffer = arguments["team_size"], scratch.take(kernel.scratch_bytes(arguments))
    _run_chunks(
        [TeamLaunch(kernel, arguments, buffer)] * size,
        [(member, phases) for member in range(size)],
        work > _LONG_WORK,
    )
    scratch.give_back(buffer)


def _run_chunks(launches: Sequence[Launch], chunks: Sequence[tuple[int, int]], interruptible: bool) -> None:
    """Each launch gets a thread, which takes chunks of tasks until none is left.

    Python handles no signal while a thread is in machine code. So if the work must be `interruptible`,
    the calling thread only waits.
    """
    queue = deque(chunks)

    def work(launch: Launch) -> None:
        with suppress(IndexError):
            while True:
                launch.run(*queue.popleft())

    workers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # No thread can start once the interpreter is shutting down.
            for launch in launches if interruptible else launches[1:]:
                workers.append(_pool().submit(work, launch))
        if not (interruptible and workers):
            work(launches[0])
            workers = [worker for worker in workers if not worker.cancel()]
        while wait(workers, _POLL_SECONDS).not_done:
            pass
    finally:
        for launch in launches:
            launch.stop()
    for worker in workers:
        worker.result()


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="semiparse")  # Threads start on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)
