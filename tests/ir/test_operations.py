"""The interpreter and the machine code both do what NumPy does."""

import numpy as np
import pytest

from semiparse.ir import BOOL, F32, F64, I32, I64, Builder, Lanes, maximum, minimum, where
from semiparse.ir import math as ir_math
from semiparse.runtime.cost_model import estimate_cost
from semiparse.runtime.cpu import Launch, compile_ir
from tests.ir.running import compiled, each_way

SPECIAL = [0.0, -0.0, 1.0, -1.0, np.inf, -np.inf, np.nan]


def mapped(run, formula, result, *inputs):
    b = Builder("mapped")
    arrays = [b.array(f"in{number}", each.dtype, 1) for number, each in enumerate(inputs)]
    out = b.array("out", result, 1)
    with b.lane_loop("i", 0, len(inputs[0]) - 1) as (i, lane):
        out[i + lane] = formula(*(array[i + lane] for array in arrays))
    values = np.zeros(len(inputs[0]), result)
    run(b.kernel, 1, out=values, **{f"in{number}": each for number, each in enumerate(inputs)})
    return values


@each_way
@pytest.mark.parametrize("dtype", [F32, F64, I32, I64], ids=str)
@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (lambda x, y: 3 - x * y + 2 * -x, None),
        (lambda x, y: abs(x - y), None),
        (lambda x, y: maximum(x, y, 4), lambda x, y: np.maximum(np.maximum(x, y), 4)),
        (lambda x, y: minimum(x, y), np.minimum),
        (lambda x, y: where((x <= y) & ~(x == 3), x, 7), lambda x, y: np.where((x <= y) & (x != 3), x, 7)),
        (lambda x, y: (x > y).to(x.dtype) + y.to(BOOL).to(x.dtype), lambda x, y: 1 * (x > y) + (y != 0)),
    ],
)
def test_arithmetic(run, dtype, formula, reference):
    x, y = np.random.default_rng(0).integers(-9, 9, (2, 19)).astype(dtype)
    assert mapped(run, formula, dtype, x, y).tolist() == (reference or formula)(x, y).tolist()


@each_way
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
@pytest.mark.parametrize("number", [*SPECIAL, 0.1, 1e-42])
def test_constants_keep_every_bit(run, dtype, number):
    found = mapped(run, lambda x: where(x > 0.0, number, x), dtype, np.ones(1, dtype))
    assert found.tobytes() == dtype.type(number).tobytes()


@each_way
def test_integer_division_and_bits(run):
    def formula(x, y):
        return (x // y) ^ (x % y << 3) | (x >> 2)

    x, y = np.random.default_rng(0).integers(1, 2**40, (2, 11)) >> np.array([[0], [25]])
    assert mapped(run, formula, I64, x, y).tolist() == formula(x, y).tolist()


@each_way
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_exp_and_log_over_the_whole_range(run, dtype):
    info, generator = np.finfo(dtype), np.random.default_rng(0)
    reach = 1.2 * float(np.log(info.max))
    x = np.array([*SPECIAL, *generator.uniform(-reach, reach, 150), *generator.normal(size=50)], dtype)
    with np.errstate(all="ignore"):
        powers, edges = np.exp(x), np.array([*SPECIAL, info.max, info.tiny, info.smallest_subnormal], dtype)
        positive = np.concatenate([powers, edges])
        logs = np.log(positive)
    close = {"rtol": 4 * info.eps, "atol": 2 * info.smallest_subnormal}
    np.testing.assert_allclose(mapped(run, ir_math.exp, dtype, x), powers, **close)
    np.testing.assert_allclose(mapped(run, ir_math.log, dtype, positive), logs, **close)


@each_way
def test_diagonals_of_a_strided_array(run):
    b = Builder("diagonals")
    matrices, diagonals = b.array("matrices", F64, 3), b.array("diagonals", F64, 2)
    with b.lane_loop("i", 0, b.integer("n") - 1) as (i, lane):
        diagonals.accumulate((b.task, i + lane), matrices[b.task, i + lane, i + lane])
    given, found = np.arange(3 * 22 * 11.0).reshape(3, 22, 11)[::-1, ::2], np.ones((3, 11))
    run(b.kernel, 3, matrices=given, diagonals=found, n=11)
    assert found.tolist() == (given.diagonal(axis1=1, axis2=2) + 1).tolist()


@each_way
def test_inactive_lanes_leave_scratch_memory_as_it_was(run):
    b = Builder("overwrite")
    memory, out = b.scratch("memory", I32, "size"), b.array("out", I32, 1)
    memory.clear((0,), 12)
    b.barrier()
    with b.lane_loop("i", 1, 10) as (i, lane):
        memory[i + lane] = 5
    b.barrier()
    with b.loop("i", 11, 0, step=-1) as i:
        out[i] = memory[i]
    found = np.ones(12, I32)
    run(b.kernel, 1, size=12, out=found)
    assert found.tolist() == [0, *[5] * 10, 0]


@each_way
def test_while_and_if(run):
    b = Builder("collatz")
    steps, x = b.array("steps", I64, 1), b.variable("x", b.task + 1)
    with b.while_(lambda: x.value != 1):
        before = x.value
        x.value = before // 2
        with b.if_(before % 2 == 1):
            x.value = 3 * before + 1
        steps[b.task] += 1
    found = np.zeros(9, I64)
    run(b.kernel, 9, steps=found)
    assert found.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_an_array_of_another_type_is_refused():
    b = Builder("first")
    b.array("out", F32, 1)[0] = 1.0
    with pytest.raises(TypeError, match=r"out.* must have .*float32.*, not .*float64"):
        compiled(b.kernel, 1, out=np.zeros(1))


def test_a_stopped_launch_does_no_task():
    b = Builder("mark")
    b.array("out", I64, 1)[b.task] = 1
    found = np.zeros(3, I64)
    call = Launch(compile_ir(b.kernel), {"out": found}, scratch=np.empty(0))
    call.run(0, 1)
    call.stop()
    call.run(1, 3)
    assert found.tolist() == [1, 0, 0]


@each_way
@pytest.mark.parametrize("dtype", [F32, F64], ids=str)
def test_across_the_lanes(run, dtype):
    b = Builder("across")
    rows, out = b.array("rows", dtype, 2), b.array("out", dtype, 2)
    row = rows[b.task, Lanes(b, 0, b.lanes - 1)]
    out[b.task, 0], out[b.task, 1] = row.reduce_sum(), row.reduce_max()
    given, found = (
        np.random.default_rng(0).integers(-99, 99, (20, b.lanes)).astype(dtype),
        np.zeros((20, 2), dtype),
    )
    run(b.kernel, 20, rows=given, out=found)
    assert found.T.tolist() == [given.sum(axis=1).tolist(), given.max(axis=1).tolist()]


@each_way
@pytest.mark.parametrize("active", range(1, 9))
def test_inactive_lanes_leave_a_contiguous_array_as_it_was(run, active):
    b = Builder("leading")
    rows, lanes = b.array("rows", F32, 2, contiguous=True), Lanes(b, 0, active - 1, offset=1)
    first = rows[0, lanes]
    rows[1, lanes] = first
    rows.accumulate((2, lanes), first)
    found = np.arange(30, dtype=F32).reshape(3, 10)
    expected, some = found.copy(), slice(1, 1 + active)
    expected[1:, some] = found[0, some], found[0, some] + found[2, some]
    run(b.kernel, 1, rows=found)
    assert found.tolist() == expected.tolist()


def test_the_cost_model_multiplies_known_trip_counts_and_ignores_unlikely_blocks():
    b = Builder("cost")
    out = b.array("out", F32, 1)
    with b.loop("i", 0, b.integer("n"), step=2), b.loop("j", 1, 10) as j:
        out[j] = 1.0
        with b.if_(j == 3, unlikely=True):
            out[0] = 2.0
    assert estimate_cost(b.kernel) == {0: 0, 1: 5}
