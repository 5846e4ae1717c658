"""Launching a kernel through Triton: on a card or, under TRITON_INTERPRET=1, in Triton's interpreter."""

from __future__ import annotations

import hashlib
import linecache
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import triton
from torch import Tensor
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from semiparse.kernels import triton_source
from semiparse.kernels.fences import fence
from semiparse.kernels.ir import DType, Kernel, Op
from semiparse.kernels.native import Arguments

# With exactly one thread for each lane, Triton has only one way to lay a vector out. So a lane stays
# with its thread, and sees its own stores. This is two of NVIDIA's warps, or one of AMD's.
LANES = 64


def _in_torch(dtype: DType) -> torch.dtype:
    return getattr(torch, dtype.name)


class TritonFunction:
    """A kernel of `LANES` lanes. Triton compiles it once for each kind of card, and keeps it on disk."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = fence(kernel)
        self._signature = triton_source.signature(kernel)
        self._function = _defined(triton_source.source(kernel), kernel.name)
        self._jitted: dict[bool, Any] = {}  # By whether it is interpreted.

    def __call__(self, tasks: int, device: torch.device, arguments: Arguments) -> None:
        """Arrays that it writes must be tensors on the device. Others are taken there."""
        if not tasks:
            return
        values = list(self._values(tasks, device, arguments))
        if triton.knobs.runtime.interpret:
            with np.errstate(all="ignore"):
                self._jit(interpreted=True)[tasks,](*values)
            return
        with torch.cuda.device(device) if device.type == "cuda" else nullcontext():
            options = _options(triton.runtime.driver.active.get_current_target())
            self._jit(interpreted=False)[tasks,](*values, **options)

    def scratch_bytes(self, arguments: Arguments) -> int:
        """For each task."""
        scratch = self.kernel.parameters_of(Op.SCRATCH)
        return sum(each.entries(arguments) * each.node.dtype.itemsize for each in scratch)

    def compile_for(self, target: GPUTarget) -> Any:
        """What a launch on such a card would compile. No card is needed, but the interpreter must be off."""
        source = ASTSource(self._jit(interpreted=False), self._signature)
        return triton.compile(source, target, _options(target))

    def _jit(self, interpreted: bool) -> Any:
        if interpreted not in self._jitted:
            # Otherwise Triton would compile again for each size that is 1, or a multiple of 16.
            names = list(self._signature)
            self._jitted[interpreted] = triton.jit(
                self._function, do_not_specialize=names, do_not_specialize_on_alignment=names
            )
        return self._jitted[interpreted]

    def _values(self, tasks: int, device: torch.device, arguments: Arguments) -> Iterator[Tensor | int]:
        for parameter in self.kernel.parameters:
            name, node, rank = parameter
            if node.op is Op.INTEGER:
                yield int(arguments[name])
            elif node.op is Op.SCRATCH:
                yield torch.empty(
                    tasks, parameter.entries(arguments), dtype=_in_torch(node.dtype), device=device
                )
            else:
                given = torch.as_tensor(arguments[name], device=device)
                if given.dtype != _in_torch(node.dtype) or given.ndim != rank:
                    raise TypeError(
                        f"{name} must have {rank} axes of {node.dtype}, not {given.ndim} of {given.dtype}"
                    )
                yield given
                yield from given.stride()


def _options(target: GPUTarget) -> dict[str, Any]:
    # No load may be moved ahead of a barrier, and only MULTIPLY_ADD may round less often than it is written.
    return {"num_warps": LANES // target.warp_size, "num_stages": 1, "enable_fp_fusion": False}


def _defined(source: str, name: str) -> Any:
    """Triton reads a function's source through `inspect`, which looks in `linecache` for a file."""
    file = f"<semiparse {hashlib.sha256(source.encode()).hexdigest()[:16]}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"__name__": __name__, "tl": triton.language}
    exec(compile(source, file, "exec"), scope)
    return scope[name]
