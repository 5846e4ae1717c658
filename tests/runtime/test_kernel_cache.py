"""The disk cache of compiled kernels."""

import os
from unittest.mock import patch

import torch
from llvmlite.binding import TargetMachine

from semiparse import HeadedSpan
from tests.support.processes import run_in_new_process


def use_two_kernels(cache, compiles=None):
    os.environ["SEMIPARSE_CACHE"] = str(cache)
    with patch.object(
        TargetMachine, "emit_object", autospec=True, side_effect=TargetMachine.emit_object
    ) as emit:
        dist = HeadedSpan(torch.zeros(1, 6, 6, 6))
        assert dist.count == dist.log_partition.exp().round() == 143
    assert compiles is None or emit.call_count == compiles


def test_the_kernel_cache_is_shared_and_survives_damage(tmp_path):
    run_in_new_process(use_two_kernels, tmp_path, copies=2)
    run_in_new_process(use_two_kernels, tmp_path, 0)
    truncated, flipped = tmp_path.iterdir()
    truncated.write_bytes(truncated.read_bytes()[:100])
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 0xFF
    flipped.write_bytes(content)
    run_in_new_process(use_two_kernels, tmp_path, 2)
    assert flipped.read_bytes() != content


def test_kernels_need_no_writable_cache(tmp_path):
    (tmp_path / "file").touch()  # Not even root can make a folder under a file.
    run_in_new_process(use_two_kernels, tmp_path / "file" / "cache", 2)
