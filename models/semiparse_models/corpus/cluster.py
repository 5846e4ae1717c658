"""Starts or joins a Dask cluster, and sends it shards. Only the client reads and writes the corpus."""

import logging
import signal
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from itertools import groupby
from multiprocessing import resource_tracker
from operator import itemgetter
from typing import Any

import dask.config
from distributed import Client, Future, KilledWorker, LocalCluster, Status
from distributed.comm import CommClosedError

from semiparse_models import limits
from semiparse_models.corpus.job import Shard, ShardOutput
from semiparse_models.corpus.worker import RemoteJob
from semiparse_models.errors import InputError

logger = logging.getLogger(__name__)

_POLL_SECONDS = 2
_SHARDS_PER_THREAD = 4  # In flight at once: enough to keep workers busy, in bounded memory.

_Submitted = tuple[Future, str] | Exception  # The string describes the task in error messages.

LOOPBACK = "127.0.0.1"
_CONNECT_SECONDS = 15
# By default a Dask worker returns freed memory at once, so every new tensor causes page faults.
_WITHOUT_TRIMMING = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


class SchedulerLost(Exception):
    """The connection to the scheduler broke. Unlike an error in one file, this ends the run."""


@contextmanager
def _scheduler_call() -> Iterator[None]:
    try:
        yield
    except (CancelledError, CommClosedError, OSError, RuntimeError) as error:
        raise SchedulerLost from error


class ClusterExecutor:
    def __init__(self, client: Client, job: RemoteJob, restart_workers: Callable[[], None] | None) -> None:
        """`restart_workers` is given if this run started the cluster."""
        self._client, self._job, self._restart_workers = client, job, restart_workers
        self._in_flight: deque[tuple[int, _Submitted]] = deque()

    def warnings(self) -> list[str]:
        try:
            return self._result(self._submit(self._job.warnings), "loading the model")
        except ImportError as error:
            raise InputError(
                f"the scheduler and each worker need this version of semiparse: {error}"
            ) from None

    def run(self, files: Iterable[Iterable[Shard]]) -> Iterator[Iterator[Iterable[ShardOutput]]]:
        abandoned: set[int] = set()
        for number, submitted in groupby(self._prefetch(self._send(files, abandoned)), itemgetter(0)):
            yield (self._outputs(sent) for _, sent in submitted)
            abandoned.add(number)

    def _send(
        self, files: Iterable[Iterable[Shard]], abandoned: set[int]
    ) -> Iterator[tuple[int, _Submitted]]:
        for number, shards in enumerate(files):
            try:
                for shard in shards:
                    if number in abandoned:
                        break
                    future = self._submit(
                        self._job.outputs, replace(shard, lines=(), is_stream=False), _text_of(shard)
                    )
                    yield number, (future, f"parsing {shard.source} from line {shard.first_line}")
            except (InputError, OSError) as error:
                yield number, error

    def _prefetch(self, sending: Iterable[tuple[int, _Submitted]]) -> Iterator[tuple[int, _Submitted]]:
        for sent in sending:
            self._in_flight.append(sent)
            if len(self._in_flight) > _SHARDS_PER_THREAD * max(self._threads(), 1):
                yield self._in_flight.popleft()
        while self._in_flight:
            yield self._in_flight.popleft()

    def _outputs(self, sent: _Submitted) -> list[ShardOutput]:
        if isinstance(sent, Exception):
            raise sent
        return self._result(*sent)

    def _submit(self, function: Any, *arguments: Any) -> Future:
        with _scheduler_call():
            return self._client.submit(function, *arguments, pure=False)

    def _result(self, future: Future, activity: str) -> Any:
        with _scheduler_call():
            if isinstance(self._wait(future), KilledWorker):
                # Dask fails every task that was queued on a dying worker, so retry this one by itself.
                for other, _ in (sent for _, sent in self._in_flight if isinstance(sent, tuple)):
                    self._wait(other)
                future.retry()
            if (error := self._wait(future)) is None:
                return future.result()
        if isinstance(error, KilledWorker):
            raise InputError(f"workers died repeatedly while {activity}; they may be out of memory")
        raise error

    def _wait(self, future: Future) -> BaseException | None:
        """Wait for a task and return any exception. Meanwhile, check that there are workers."""
        had_workers = True
        while True:
            with suppress(TimeoutError):
                return future.exception(timeout=_POLL_SECONDS)
            if self._restart_workers:
                self._restart_workers()
                continue
            has_workers = bool(self._threads())
            if had_workers and not has_workers:
                logger.info("waiting for a worker to join")
            had_workers = has_workers

    def _threads(self) -> int:
        """The current number of worker threads."""
        with _scheduler_call():
            return sum(self._client.nthreads().values())


def _text_of(shard: Shard) -> str:
    lines, size = [], 0
    for line in shard.lines:
        lines.append(line)
        if (size := size + len(line)) > limits.SHARD_CHARACTERS:
            raise InputError(
                f"{shard.source}, line {shard.first_line + len(lines) - 1}: the paragraph or sentence is "
                f"over the limit of {limits.SHARD_CHARACTERS:,} characters for a worker; "
                "a blank line ends one"
            )
    return "\n".join(lines)


@contextmanager
def cluster_executor(
    job: RemoteJob, workers: int | None, scheduler: str | None, host: str | None
) -> Iterator[ClusterExecutor]:
    """Connect to `scheduler` if it is given, or else start a local cluster that ends with the block."""
    for name in ("distributed", "distributed.client"):  # They log every failure, even recovered ones.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        try:
            local = None
            if scheduler is None:
                stack.enter_context(dask.config.set(_WITHOUT_TRIMMING))
                with _interrupts_deferred():
                    local = stack.enter_context(_local_cluster(workers, host or LOOPBACK))
                logger.info("the scheduler listens on %s", scheduler := local.scheduler_address)
            client = stack.enter_context(Client(scheduler, timeout=_CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            failure = f"reach the scheduler at {scheduler}" if scheduler else "start a cluster"
            raise InputError(f"cannot {failure}: {error.__cause__ or error}") from None
        try:
            yield ClusterExecutor(client, job, partial(_replace_closed_workers, local) if local else None)
        except SchedulerLost:
            raise InputError(
                f"the scheduler at {scheduler} has gone; the files that were finished are kept"
            ) from None


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Defer signals, as Dask cannot close a half-started cluster. Workers inherit the SIGINT mask."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would clear the mask.
    received: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda signum, _: received.append(signum)) for number in stops]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        for number, handler in zip(stops, handlers, strict=True):
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


def _local_cluster(workers: int | None, host: str) -> LocalCluster:
    return LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host=host,
        dashboard_address=f"{host}:0",  # Without an address, its HTTP server would take every interface.
        scheduler_kwargs={"dashboard": False},
        memory_limit=0,  # Dask would pause a worker to let it spill, but a model cannot be spilled.
        silence_logs=logging.CRITICAL,
    )


def _replace_closed_workers(cluster: LocalCluster) -> None:
    """Dask restarts a worker that dies, but gives up on one that dies as it starts."""
    wanted = len(cluster.worker_spec)
    if closed := [name for name, nanny in list(cluster.workers.items()) if nanny.status == Status.closed]:
        cluster.sync(cluster.scale_down, closed)
    cluster.scale(wanted)
