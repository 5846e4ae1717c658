"""Sharing a kernel's tasks among threads, in a way that Ctrl-C can stop.

Plain threads around code that releases the GIL get on with torch's, with forks and with the user's own.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache

from semiparse.runtime.cpu import Launch

_PATIENCE = 0.1  # Seconds between looks for a signal, which does not end a wait on every system.


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="semiparse")  # Threads start on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share(calls: Sequence[Launch], shares: Sequence[tuple[int, int]], interruptible: bool) -> None:
    """Do each share of the tasks, with a thread for each call.

    Python handles no signal on a thread that is in machine code. So this one takes part only in
    work that need not be `interruptible`, and otherwise waits.
    """
    left = deque(shares)

    def work(call: Launch) -> None:
        with suppress(IndexError):
            while True:
                call.run(*left.popleft())

    helpers: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # No thread can start once the interpreter is shutting down.
            for call in calls if interruptible else calls[1:]:
                helpers.append(_pool().submit(work, call))
        if not (interruptible and helpers):
            work(calls[0])
            helpers = [helper for helper in helpers if not helper.cancel()]
        while wait(helpers, _PATIENCE).not_done:
            pass
    finally:
        for call in calls:
            call.stop()
    for helper in helpers:
        helper.result()
