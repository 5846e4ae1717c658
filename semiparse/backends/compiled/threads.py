"""Running one serial kernel on several threads.

Numba's `parallel=True` brings a threading layer of its own, which does not get on with torch's, with
forks or with Python threads. Plain threads around a kernel that releases the GIL do.
"""

from __future__ import annotations

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="semiparse")  # Threads start on demand.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def share_work(work: Callable[[], bool], threads: int) -> bool:
    """Call `work`, which empties a shared queue, here and on other threads. True if every call is."""
    helpers = []
    with suppress(RuntimeError):  # No thread can start once the interpreter is shutting down.
        for _ in range(threads - 1):
            helpers.append(_pool().submit(work))
    succeeded = work()
    return all([succeeded, *(helper.cancel() or helper.result() for helper in helpers)])
