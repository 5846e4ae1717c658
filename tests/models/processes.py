"""Runs the command in another process, without the seconds that importing PyTorch would take there.

The processes are forked from a server that has done the imports once. They skip the interpreter's start-up
and shutdown, so a test of either needs `support.COMMAND`.
"""

import os
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager

from semiparse_models.cli import main
from tests.support.processes import FORK_SERVER


def _main(arguments, environment, log):
    os.environ.update(environment)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # `nohup` would have it ignored.
    if log:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT), sys.stderr.fileno())
    sys.argv = ["semiparse", *arguments]
    main()


@contextmanager
def started(*arguments, environment=(), log=None):
    """The running command, which is killed at the end of the block. `log` gets its standard error."""
    process = FORK_SERVER.Process(target=_main, args=(list(map(str, arguments)), dict(environment), log))
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def wait_until(condition, process):
    while not condition():
        assert process.is_alive(), "the process ended first"
        time.sleep(0.01)


def in_two_processes(arguments):
    """Train with the environment that `torchrun --nproc-per-node 2` sets."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    shared |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        processes = [
            stack.enter_context(started(*arguments, environment=shared | {"RANK": rank, "LOCAL_RANK": rank}))
            for rank in "01"
        ]
        for process in processes:
            process.join(300)
            assert process.exitcode == 0
