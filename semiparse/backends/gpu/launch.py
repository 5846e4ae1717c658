"""Pass tensors to a GPU's kernel, and queue it on PyTorch's current stream."""

from __future__ import annotations

import array
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import Problem
from semiparse.codegen.gpu.pipeline import GpuSpec
from semiparse.codegen.gpu.schedule import GpuSchedule
from semiparse.runtime import cuda
from semiparse.runtime.cpu import Arguments
from semiparse.utils.arrays import IntArray


def is_gpu(device: torch.device) -> bool:
    """Whether it is NVIDIA's. ROCm's devices have the same type."""
    return device.type == "cuda" and not torch.version.hip


def upload(values: IntArray | Tensor, device: torch.device) -> Tensor:
    """Integers on the device, without waiting for it."""
    if isinstance(values, Tensor):
        return values
    if (values == (largest := values.max(initial=0).item())).all():
        return torch.full(values.shape, largest, dtype=torch.int64, device=device)
    if torch.cuda.is_current_stream_capturing():  # A graph would keep only the address of the copy's source.
        raise RuntimeError("while a CUDA graph is captured, lengths and inputs must be tensors on the GPU")
    return torch.from_numpy(np.ascontiguousarray(values)).to(device, non_blocking=True)


class Plan(NamedTuple):
    """All of a launch that follows from the shapes, so that it can be cached."""

    spec: GpuSpec
    schedule: GpuSchedule
    kernel: cuda.GpuKernel
    grid: cuda.Grid
    scratch: cuda.Scratch
    sizes: dict[str, int]


class Launch:
    """A kernel bound to its arguments. PyTorch reuses their memory only for later work on the same stream."""

    def __init__(self, plan: Plan, problem: Problem, arguments: Arguments) -> None:
        problem.check_memory(plan.scratch.global_bytes)
        workspace, kernel = problem.like.new_empty(plan.scratch.global_bytes, dtype=torch.uint8), plan.kernel
        arguments = plan.sizes | arguments
        self._plan, self._device, self._kept_alive = plan, workspace.device, (arguments, workspace)
        packed = [arguments[name] for name in kernel.integers]
        for name, dtype, rank in kernel.arrays:
            tensor = arguments[name]
            if (tensor.dtype, tensor.ndim, tensor.device) != (getattr(torch, dtype), rank, self._device):
                raise TypeError(f"{name} must be a tensor of {dtype} with {rank} axes on {self._device}")
            packed += tensor.data_ptr(), *tensor.stride()
        self._packed = array.array("q", packed + plan.scratch.addresses(workspace.data_ptr()))

    def run(self, **integers: int) -> None:
        """Queue it, with new values for some integers."""
        _, _, kernel, grid, scratch, _ = self._plan
        for name, value in integers.items():
            self._packed[kernel.integers.index(name)] = value
        stream = torch.cuda.current_stream(self._device).cuda_stream
        kernel.launch(cuda.card_of(self._device.index), grid, scratch.shared_bytes, self._packed, stream)
