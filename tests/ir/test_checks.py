"""The verifier and the interpreter catch faulty kernels, and the printer shows what was built."""

import numpy as np
import pytest

from semiparse.ir import F32, I32, I64, WARP, Builder, Lanes
from semiparse.ir.interpreter import interpret
from semiparse.ir.nodes import KernelError
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.ir.printer import format_kernel
from tests.ir.running import interpreted


def past_the_end(b, array, scratch):
    array[9] = 1


def unwritten(b, array, scratch):
    array[b.task] = scratch[0]


def no_barrier(b, array, scratch):
    lane = Lanes(b, 0, 3)
    scratch[lane] = 1
    scratch[4 + lane] = scratch[1 + Lanes(b, 0, 2)]


def two_lanes_add(b, array, scratch):
    array.accumulate(Lanes(b, 0, 1), 1)
    array.accumulate(1 + Lanes(b, 0, 1), 1)


def one_entry_for_two_tasks(b, array, scratch):
    array[0] = b.task


def no_active_lane(b, array, scratch):
    scratch[Lanes(b, 3, 2)] = 1


@pytest.mark.parametrize(
    ("write", "message"),
    [
        (past_the_end, r"array\[9\] is out of bounds"),
        (unwritten, r"scratch\[0\] is read before it is written"),
        (no_barrier, r"lanes \[0, 1\] race for scratch\[1\]"),
        (two_lanes_add, r"lanes \[0, 1\] race for array\[1\]"),
        (one_entry_for_two_tasks, r"two tasks race for array\[0\]"),
        (no_active_lane, "the active lanes cannot be 3 to 2"),
    ],
)
def test_the_interpreter_catches(write, message):
    b = Builder("faulty")
    write(b, b.array("array", I64, 1), b.scratch("scratch", I64, "size"))
    with pytest.raises(KernelError, match=message):
        interpreted(b.kernel, 2, array=np.zeros(9, I64), size=9)


def threaded(kernel, **arguments):
    interpret(verify(eliminate_dead_code(kernel)), arguments, range(1), threads=2 * WARP)


def test_threads_see_each_others_stores_only_after_a_barrier():
    def reversing(with_barrier):
        b = Builder("reverse", lanes=1, index=I32)
        copy, array = b.scratch("copy", I64, 2 * WARP), b.array("array", I64, 1)
        copy[b.thread] = array[b.thread]
        if with_barrier:
            b.barrier()
        array[b.thread] = copy[2 * WARP - 1 - b.thread]
        return b.kernel

    found = np.arange(2 * WARP)
    with pytest.raises(KernelError, match=r"race for copy\[63\]"):
        threaded(reversing(False), array=found)
    threaded(reversing(True), array=found)
    assert found.tolist() == list(range(2 * WARP))[::-1]


@pytest.mark.parametrize(
    ("threads", "operation", "message"),
    [
        (WARP, lambda b: b.barrier(), "a barrier needs all"),
        (WARP + 1, lambda b: b.thread.shuffle_xor(b.constant(1)), "all the threads of one warp"),
        (WARP, lambda b: b.thread.shuffle_xor(b.constant(WARP)), "all the threads of one warp"),
    ],
)
def test_threads_that_diverge_may_not_synchronise(threads, operation, message):
    b = Builder("diverge", lanes=1, index=I32)
    with b.if_(b.thread < threads):
        result = operation(b)
        b.array("array", I32, 1)[b.thread] = 0 if result is None else result
    with pytest.raises(KernelError, match=message):
        threaded(b.kernel, array=np.zeros(2 * WARP, I32))


def test_types_must_agree():
    b = Builder("mixed")
    b.array("out", F32, 1)[0] = b.task
    with pytest.raises(KernelError, match="store cannot take float32, int64"):
        verify(b.kernel)


@pytest.mark.parametrize("formula", [lambda i, x: i * 0.5, lambda i, x: x // 2.0, lambda i, x: i / 2])
def test_integers_and_floats_do_not_pass_for_each_other(formula):
    def build():
        b = Builder("mixed")
        formula(b.task, b.task.to(F32))
        verify(b.kernel)

    with pytest.raises(KernelError):
        build()


def test_a_value_cannot_leave_its_block():
    b = Builder("leak")
    with b.loop("i", 0, 3) as i:
        double = 2 * i
    b.array("out", I64, 1)[0] = double
    with pytest.raises(KernelError, match="outside the block"):
        verify(b.kernel)


def test_python_cannot_branch_on_a_value():
    with pytest.raises(TypeError, match=r"use `Builder\.if_` or `where`"):
        bool(Builder("branch").task > 0)


def test_a_kernel_prints_without_what_it_never_uses():
    b = Builder("double", lanes=4)
    memory, n = b.scratch("memory", F32, "size"), b.integer("n")
    with b.loop("i", 0, n - 1, step=4) as i:
        b.comment("twice")
        value = memory[i + Lanes(b, 0, 3)]
        value.sqrt()
        memory[i + Lanes(b, 0, 3)] = value * 2.0
    assert format_kernel(eliminate_dead_code(b.kernel)).splitlines() == [
        "kernel double(",
        "  size: int64 integer,",
        "  memory: float32 scratch,",
        "  n: int64 integer,",
        "), 4 lanes:",
        "  for i from 0 to n - 1 by 4:",
        "    # twice",
        "    %1 = memory[i + lane for 0..3]",
        "    memory[i + lane for 0..3] = %1 * 2.0",
    ]
