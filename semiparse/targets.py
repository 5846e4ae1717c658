"""Where kernels run, and the memory that they work on: NumPy arrays on the host, and tensors under Triton."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from semiparse import arrays
from semiparse.kernels import DType, Kernel
from semiparse.kernels.native import Arguments, Borrowed, Call, Function
from semiparse.tensors import CPU

Buffer = Any  # An array or a tensor, as the target has them.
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
        return Function(build(*settings))

    def launch(self, function: Compiled, tasks: int, arguments: Arguments) -> None:
        Call(function, arguments).run(0, tasks)

    def charts_at_once(self, batch_size: int) -> int:
        """The fewest that it can do with."""
        return 1

    def buffer(self, tensor: Tensor, packed: bool = False) -> Buffer:
        """For a kernel to read, from any device. If it is `packed`, its last axis has no gaps."""
        address, strides = tensor.is_cpu and tensor.data_ptr(), tensor.stride()
        if not address or tensor.is_neg() or (packed and strides[-1] != 1):
            tensor = tensor.detach().to(CPU, copy=True, memory_format=torch.contiguous_format)
            address, strides = tensor.data_ptr(), tensor.stride()
        # After `Tensor.numpy`, a user's tensor could never grow again, as `out=` needs.
        dtype, in_bytes = _in_numpy(tensor.dtype, strides)
        return Borrowed(tensor, address, dtype, len(strides), tensor.shape, in_bytes)

    def full(self, shape: Sequence[int], fill: np.ndarray) -> Buffer:
        return np.full(shape, fill)

    def absent(self, *shape: int) -> Buffer:
        return arrays.absent(*shape)

    def empty(self, shape: Sequence[int], dtype: DType) -> Buffer:
        # NumPy asks for huge pages, which makes the first write to an n³ array several times cheaper.
        return np.empty(shape, dtype)

    def tensor(self, buffer: Buffer) -> Tensor:
        return torch.from_numpy(buffer)


@dataclass(frozen=True)
class Triton:
    device: torch.device

    @staticmethod
    @cache
    def compiled(build: Build, *settings: Any) -> Compiled:
        from semiparse.kernels.triton_function import LANES, TritonFunction  # Triton is optional.

        return TritonFunction(build(*settings, lanes=LANES))

    def launch(self, function: Compiled, tasks: int, arguments: Arguments) -> None:
        function(tasks, self.device, arguments)

    def charts_at_once(self, batch_size: int) -> int:
        return batch_size

    def buffer(self, tensor: Tensor, packed: bool = False) -> Buffer:
        own = tensor.detach().resolve_neg()
        return own.contiguous() if packed and own.stride(-1) != 1 else own

    def full(self, shape: Sequence[int], fill: np.ndarray) -> Buffer:
        return self.empty(shape, fill.dtype).copy_(torch.as_tensor(fill, device=self.device))

    def absent(self, *shape: int) -> Buffer:
        return torch.full(shape, -1, dtype=torch.int64, device=self.device)

    def empty(self, shape: Sequence[int], dtype: DType) -> Buffer:
        return torch.empty(shape, dtype=getattr(torch, dtype.name), device=self.device)

    def tensor(self, buffer: Buffer) -> Tensor:
        return buffer


Target = Host | Triton
HOST = Host()


def target_of(buffer: Buffer) -> Target:
    return HOST if isinstance(buffer, np.ndarray) else Triton(buffer.device)


def require_triton(device: torch.device) -> None:
    if not find_spec("triton"):
        raise ModuleNotFoundError(
            "backend='triton' needs Triton, which is not installed: install semiparse's extra `triton`, "
            "which is for Linux, or use backend='auto'",
            name="triton",
        )
    import triton

    if TorchVersion(triton.__version__) < _OLDEST_TRITON:
        raise ImportError(
            f"backend='triton' needs Triton {_OLDEST_TRITON} or later, not {triton.__version__}"
        )
    is_a_card = device.type == "cuda"  # PyTorch calls ROCm's that too.
    if device.type == "meta" or not (is_a_card or triton.knobs.runtime.interpret):
        raise ValueError(
            f"backend='triton' runs on a CUDA or ROCm device, but the scores are on {device}: "
            "use backend='auto', or set TRITON_INTERPRET=1 to interpret the kernels, very slowly"
        )
