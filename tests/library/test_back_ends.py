"""How the back ends work, as far as users rely on it."""

import os
import subprocess
import sys

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from semiparse import HeadedSpan, HeadSplitEisner2O
from tests.library.oracle import random_scores

PROGRAM = """
import torch, semiparse
from unittest.mock import patch
from llvmlite.binding import TargetMachine
with patch.object(TargetMachine, "emit_object", autospec=True, side_effect=TargetMachine.emit_object) as emit:
    dist = semiparse.HeadedSpan(torch.zeros(1, 6, 6, 6))
    assert dist.count == dist.log_partition.exp().round()
    print(int(dist.count), "compiled" if emit.called else "cached")
"""


class Operations(TorchDispatchMode):
    count = elements = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        self.count += 1
        if isinstance(result, torch.Tensor) and not function.is_view and not function._schema.is_mutable:
            self.elements += result.numel()
        return result


def work_for_marginals(batch_size, words):
    dist = HeadSplitEisner2O(random_scores(HeadSplitEisner2O, batch_size, words + 1), backend="torch")
    _ = dist.log_partition  # Makes the plan.
    with Operations() as operations:
        _ = dist.marginals
    return operations


def test_pytorch_takes_linearly_many_operations_and_cubic_memory_traffic():
    short, middle, long = (work_for_marginals(2, words) for words in (20, 40, 60))
    assert long.count - middle.count == middle.count - short.count
    assert work_for_marginals(7, 20).count == short.count
    assert long.elements < 3**3 * short.elements


@pytest.mark.parametrize("structure", [HeadSplitEisner2O, HeadedSpan])
def test_pytorch_reads_no_value_back_and_stays_on_the_device(structure):
    """Meta tensors have no values to read, and refuse to mix with the CPU's."""
    dist = structure({name: part.to("meta") for name, part in random_scores(structure, 2, 6).items()}, [5, 3])
    assert all(value.is_meta for value in (dist.max, dist.kmax(2), dist.arc_marginals, dist.entropy))


@pytest.mark.parametrize("query", ["entropy", "kl", "expected_cost"])
def test_kernels_take_the_gradient_of_the_marginals(query):
    scores = {name: part.requires_grad_() for name, part in random_scores(HeadSplitEisner2O, 2, 40).items()}
    dist = HeadSplitEisner2O(scores)
    other = HeadSplitEisner2O({name: 2 * part for name, part in scores.items()})
    value = {
        "entropy": lambda: dist.entropy,
        "kl": lambda: dist.kl(other),
        "expected_cost": lambda: dist.expected_cost(dist.argmax),
    }[query]()
    with Operations() as operations:
        value.sum().backward()
    assert operations.count < work_for_marginals(2, 39).count / 20


def start(cache):
    environment = os.environ | {"SEMIPARSE_CACHE": str(cache)}
    return subprocess.Popen(
        [sys.executable, "-c", PROGRAM], env=environment, stdout=subprocess.PIPE, text=True
    )


def answer(process):
    return process.communicate(timeout=300)[0].split()


def test_the_kernel_cache_is_shared_and_survives_damage(tmp_path):
    racers = [start(tmp_path), start(tmp_path)]
    assert [answer(each)[0] for each in racers] == ["143", "143"]
    assert answer(start(tmp_path)) == ["143", "cached"]
    truncated, flipped = tmp_path.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 0xFF
    flipped.write_bytes(content)
    assert answer(start(tmp_path)) == ["143", "compiled"]
    assert flipped.read_bytes() != content


def test_kernels_need_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder under a file.
    assert answer(start(tmp_path / "file" / "cache")) == ["143", "compiled"]
