"""Kernels under threads, forks and Ctrl-C."""

import multiprocessing
import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.testing import assert_close

from semiparse import Eisner, HeadSplitEisner2O
from tests.support.brute_force import random_scores
from tests.support.parameters import on_both_backends, on_both_solvers, with_many_parts_or_no_rules
from tests.support.processes import run_in_new_process
from tests.support.tensors import dependency_answers


def interrupt_a_long_query(structure, threads):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A job in the background inherits SIG_IGN.
    torch.set_num_threads(threads)
    _ = structure(torch.zeros(1, 3, 3)).log_partition
    threading.Timer(0.5, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        _ = structure(torch.zeros(2001).expand(10_000, 2001, 2001)).log_partition
    assert Eisner(torch.zeros(1, 5, 5)).count == 30


@pytest.mark.parametrize("threads", [1, 2])
@on_both_solvers
def test_ctrl_c_stops_a_kernel_that_would_run_for_hours(structure, threads):
    run_in_new_process(interrupt_a_long_query, structure, threads)


@with_many_parts_or_no_rules
def test_threads_give_the_serial_answers(structure):
    scores = random_scores(structure, 24, 45, torch.float32)

    def ask(_=None):
        dist = structure(scores, range(21, 45))
        samples = dist.sample(generator=torch.Generator().manual_seed(0))
        return [each.tolist() for each in (dist.argmax, dist.arc_marginals[:, 0], samples)]

    serial = ask()
    torch.set_num_threads(2)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(ask, range(8))) == [serial] * 8


@on_both_backends
def test_a_forked_child_on_one_thread_answers_after_its_parent_used_several(backend):
    # Kernels use threads only for much work.
    batch_size, size = (24, 45) if backend == "compiled" else (8, 16)
    scores = random_scores(HeadSplitEisner2O, batch_size, size, torch.float32)

    def in_the_child():
        torch.set_num_threads(1)  # Without this it hangs in PyTorch's first parallel operation.
        assert_close(
            dependency_answers(HeadSplitEisner2O(scores, backend=backend)), expected, atol=1e-4, rtol=1e-4
        )

    torch.set_num_threads(2)
    torch.ones(2**22).exp()  # Large enough to start PyTorch's threads.
    expected = dependency_answers(HeadSplitEisner2O(scores, backend=backend))
    child = multiprocessing.get_context("fork").Process(target=in_the_child, daemon=True)
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0
