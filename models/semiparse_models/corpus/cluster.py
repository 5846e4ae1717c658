"""Starting a Dask cluster, or joining one."""

import logging
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from multiprocessing import resource_tracker

import dask.config
from distributed import Client, LocalCluster, Status

from semiparse_models.corpus.dispatch import ClusterConverter, SchedulerLost
from semiparse_models.corpus.worker import Order
from semiparse_models.errors import InputError

logger = logging.getLogger(__name__)

LOOPBACK = "127.0.0.1"
_PATIENCE_SECONDS = 15
# Dask has a worker give freed memory back at once, and then each tensor must fault its pages in again.
_WITHOUT_TRIMMING = {"distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None}


@contextmanager
def on_a_cluster(
    order: Order, workers: int | None, scheduler: str | None, host: str | None
) -> Iterator[ClusterConverter]:
    """A running one if `scheduler` is given, and else one that lasts as long as the block."""
    for name in ("distributed", "distributed.client"):  # They tell at length of each fault, mended or not.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with ExitStack() as stack:
        try:
            own = None
            if scheduler is None:
                stack.enter_context(dask.config.set(_WITHOUT_TRIMMING))
                with _interrupts_deferred():
                    own = stack.enter_context(_local_cluster(workers, host or LOOPBACK))
                logger.info("the scheduler listens on %s", scheduler := own.scheduler_address)
            client = stack.enter_context(Client(scheduler, timeout=_PATIENCE_SECONDS, set_as_default=False))
        except (OSError, ValueError, RuntimeError) as error:
            failure = f"reach the scheduler at {scheduler}" if scheduler else "start a cluster"
            raise InputError(f"cannot {failure}: {error.__cause__ or error}") from None
        try:
            yield ClusterConverter(client, order, partial(_replace_closed_workers, own) if own else None)
        except SchedulerLost:
            raise InputError(
                f"the scheduler at {scheduler} has gone; the files that were finished are kept"
            ) from None


@contextmanager
def _interrupts_deferred() -> Iterator[None]:
    """Dask cannot close a cluster that is half started. Workers inherit the mask, and never see Ctrl-C."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # Starting it later would clear the mask.
    received: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM)
    handlers = [signal.signal(number, lambda each, _: received.append(each)) for number in stops]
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
