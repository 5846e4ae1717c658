"""Noticing that input has fallen silent, so that what has come can be answered."""

import queue
import threading
from collections.abc import Iterable, Iterator
from typing import TypeVar

_PATIENCE_SECONDS = 0.3

Item = TypeVar("Item")


def with_pauses(items: Iterable[Item]) -> Iterator[Item | None]:
    """The items, with a `None` whenever the next is slow to come, as from a terminal or a pipe."""
    arrivals: queue.Queue[Item | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for item in items:
                arrivals.put(item)
            arrivals.put(StopIteration())
        except Exception as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            arrival = arrivals.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            yield None
            continue
        if isinstance(arrival, StopIteration):
            return
        if isinstance(arrival, Exception):
            raise arrival
        yield arrival
