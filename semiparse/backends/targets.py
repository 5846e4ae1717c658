"""Where kernels run, and the memory that they work on: NumPy arrays on the host, and tensors under Triton."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.ir import DType, Kernel
from semiparse.runtime.cpu import Arguments, CompiledKernel, ExternalArray, Launch
from semiparse.utils import arrays
from semiparse.utils.tensors import CPU

HostArray = Any  # An array or a tensor, as the target has them.
Compiled = Any  # A kernel, as the target has them.
Build = Callable[..., Kernel]  # It takes the keyword `lanes`, if it is to run under Triton.

_OLDEST_TRITON = "3.6"


@lru_cache(maxsize=4096)
def _in_numpy(dtype: torch.dtype, strides: tuple[int, ...]) -> tuple[DType, list[int]]:
    return np.dtype(str(dtype).removeprefix("torch.")), [stride * dtype.itemsize for stride in strides]


class Host:
    device = CPU

    @staticmethod
    @cache
    def compiled(build: Build, *settings: Any) -> Compiled:
        return CompiledKernel(build(*settings))

    def launch(self, function: Compiled, tasks: int, arguments: Arguments) -> None:
        Launch(function, arguments).run(0, tasks)

    def charts_at_once(self, batch_size: int) -> int:
        """The fewest that it can do with."""
        return 1

    def buffer(self, tensor: Tensor, contiguous: bool = False) -> HostArray:
        """For a kernel to read, from any device. If it is `contiguous`, its last axis has no gaps."""
        address, strides = tensor.is_cpu and tensor.data_ptr(), tensor.stride()
        if not address or tensor.is_neg() or (contiguous and strides[-1] != 1):
            tensor = tensor.detach().to(CPU, copy=True, memory_format=torch.contiguous_format)
            address, strides = tensor.data_ptr(), tensor.stride()
        # After `Tensor.numpy`, a user's tensor could never grow again, as `out=` needs.
        dtype, in_bytes = _in_numpy(tensor.dtype, strides)
        return ExternalArray(tensor, address, dtype, len(strides), tensor.shape, in_bytes)

    def full(self, shape: Sequence[int], fill: np.ndarray) -> HostArray:
        return np.full(shape, fill)

    def minus_ones(self, *shape: int) -> HostArray:
        return arrays.minus_ones(*shape)

    def empty(self, shape: Sequence[int], dtype: DType) -> HostArray:
        # NumPy asks for huge pages, which makes the first write to an n³ array several times cheaper.
        return np.empty(shape, dtype)

    def tensor(self, buffer: HostArray) -> Tensor:
        return torch.from_numpy(buffer)


Target = Host
HOST = Host()


def target_of(buffer):
    return HOST
