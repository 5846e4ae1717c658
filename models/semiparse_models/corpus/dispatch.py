"""Sending parts to Dask's workers. Only the client reads and writes, so they need not see the corpus."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Any

from distributed import Client, Future, KilledWorker
from distributed.comm import CommClosedError

from semiparse_models import limits
from semiparse_models.corpus.job import Output, Part
from semiparse_models.corpus.worker import Order
from semiparse_models.errors import InputError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
_PARTS_A_THREAD = 4  # In flight: enough that a slow part leaves no worker idle, and memory stays flat.

_Sent = tuple[Future, str] | Exception  # With the place of its first line.


class SchedulerLost(Exception):
    """Unlike a fault in one file, it ends the run."""


@contextmanager
def _connected() -> Iterator[None]:
    try:
        yield
    except (CancelledError, CommClosedError, OSError, RuntimeError) as error:
        raise SchedulerLost from error


class ClusterConverter:
    def __init__(self, client: Client, order: Order, revive: Callable[[], None] | None) -> None:
        """`revive` brings back lost workers, if the cluster is this run's own."""
        self._client, self._order, self._revive = client, order, revive
        self._in_flight: deque[tuple[int, _Sent]] = deque()

    def warnings(self) -> list[str]:
        try:
            return self._answer(self._submit(self._order.warnings), "loading the model")
        except ImportError as error:
            raise InputError(
                f"the scheduler and each worker need this version of semiparse: {error}"
            ) from None

    def convert(self, files: Iterable[Iterable[Part]]) -> Iterator[Iterator[Iterable[Output]]]:
        given_up: set[int] = set()
        for number, its_parts in groupby(self._ahead(self._send(files, given_up)), itemgetter(0)):
            yield (self._outputs(sent) for _, sent in its_parts)
            given_up.add(number)

    def _send(self, files: Iterable[Iterable[Part]], given_up: set[int]) -> Iterator[tuple[int, _Sent]]:
        for number, parts in enumerate(files):
            try:
                for part in parts:
                    if number in given_up:
                        break
                    future = self._submit(
                        self._order.outputs, replace(part, lines=(), may_pause=False), _text_of(part)
                    )
                    yield number, (future, f"parsing {part.source} from line {part.first_line}")
            except (InputError, OSError) as error:
                yield number, error

    def _ahead(self, sending: Iterable[tuple[int, _Sent]]) -> Iterator[tuple[int, _Sent]]:
        for sent in sending:
            self._in_flight.append(sent)
            if len(self._in_flight) > _PARTS_A_THREAD * max(self._threads(), 1):
                yield self._in_flight.popleft()
        while self._in_flight:
            yield self._in_flight.popleft()

    def _outputs(self, sent: _Sent) -> list[Output]:
        if isinstance(sent, Exception):
            raise sent
        return self._answer(*sent)

    def _submit(self, function: Any, *arguments: Any) -> Future:
        with _connected():
            return self._client.submit(function, *arguments, pure=False)

    def _answer(self, future: Future, activity: str) -> Any:
        with _connected():
            if isinstance(self._outcome(future), KilledWorker):
                # Dask blames every task that a dying worker was given. Alone, an innocent one gets through.
                for other, _ in (sent for _, sent in self._in_flight if isinstance(sent, tuple)):
                    self._outcome(other)
                future.retry()
            if (error := self._outcome(future)) is None:
                return future.result()
        if isinstance(error, KilledWorker):
            raise InputError(f"one worker after another died {activity}; was memory short?")
        raise error

    def _outcome(self, future: Future) -> BaseException | None:
        """It waits until the task has ended, and meanwhile sees that there are workers."""
        had_workers = True
        while True:
            with suppress(TimeoutError):
                return future.exception(timeout=_POLL_SECONDS)
            if self._revive:
                self._revive()
                continue
            has_workers = bool(self._threads())
            if had_workers and not has_workers:
                logger.info("waiting for a worker to join")
            had_workers = has_workers

    def _threads(self) -> int:
        """Workers may come and go."""
        with _connected():
            return sum(self._client.nthreads().values())


def _text_of(part: Part) -> str:
    lines, size = [], 0
    for line in part.lines:
        lines.append(line)
        if (size := size + len(line)) > limits.SENT_CHARACTERS:
            raise InputError(
                f"{part.source}, line {part.first_line + len(lines) - 1}: the paragraph or sentence is over "
                f"the limit of {limits.SENT_CHARACTERS:,} characters for a worker; a blank line ends one"
            )
    return "\n".join(lines)
