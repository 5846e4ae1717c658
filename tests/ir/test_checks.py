"""The verifier and the interpreter catch faulty kernels, and the printer shows what was built."""

import numpy as np
import pytest

from semiparse.ir import F32, I64, Builder, Lanes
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


def test_among_threads_scalar_code_races_unless_it_has_barriers():
    def counting(with_barriers):
        b = Builder("count")
        counter, barrier = b.array("counter", I64, 1), b.barrier if with_barriers else lambda: None
        with b.loop("turn", 1, 3):
            before = counter[0]
            barrier()
            counter[0] = before + 1
            barrier()
        return b.kernel

    found = np.zeros(1, I64)
    with pytest.raises(KernelError, match=r"race for counter\[0\]"):
        interpret(counting(False), {"counter": found}, range(1), threaded=True)
    interpret(counting(True), {"counter": found}, range(1), threaded=True)
    assert found == 3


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
