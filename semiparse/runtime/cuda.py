"""Load PTX and launch it, through the CUDA driver's API. PyTorch owns the memory and the streams."""

from __future__ import annotations

import array
import ctypes
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from ctypes import POINTER, byref, c_char_p, c_int, c_uint, c_void_p
from functools import cache
from typing import Any, NamedTuple

from semiparse.ir.nodes import Kernel, Op
from semiparse.runtime.cpu import import_jit
from semiparse.runtime.llvm import ENTRY

_SIGNATURES: dict[str, list[Any]] = {
    "cuInit": [c_uint],
    "cuGetErrorString": [c_int, POINTER(c_char_p)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [POINTER(c_void_p), c_int],
    "cuCtxPushCurrent_v2": [c_void_p],
    "cuCtxPopCurrent_v2": [POINTER(c_void_p)],
    "cuModuleLoadData": [POINTER(c_void_p), c_char_p],
    "cuModuleGetFunction": [POINTER(c_void_p), c_void_p, c_char_p],
    "cuFuncGetAttribute": [POINTER(c_int), c_int, c_void_p],
    "cuFuncSetAttribute": [c_void_p, c_int, c_int],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p],
}
# From cuda.h.
_MULTIPROCESSOR_COUNT, _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 16, 97
_MAX_THREADS_PER_BLOCK, _MAX_DYNAMIC_SHARED_SIZE_BYTES = 0, 8
_PARAM_END, _PARAM_BUFFER_POINTER, _PARAM_BUFFER_SIZE = range(3)
_MOST_ARGUMENT_BYTES = 4096
_ALIGNMENT = 16  # Of each scratch buffer, in bytes.


@cache
def _driver() -> Any:
    library = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    for name, arguments in _SIGNATURES.items():
        getattr(library, name).argtypes = arguments
    return library


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        _driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise RuntimeError(
            f"CUDA's {name} failed with error {status}, {(text.value or b'unknown').decode()}. "
            "backend='auto' and backend='torch' do not use semiparse's GPU kernels"
        )


def _result(kind: Any, name: str, *arguments: Any) -> int:
    _call(name, byref(result := kind()), *arguments)
    return result.value


class Card(NamedTuple):
    context: int  # The primary one, which PyTorch uses.
    multiprocessors: int
    shared_bytes: int  # The most that a block may have.

    @contextmanager
    def current(self) -> Iterator[None]:
        """The calling thread may have another card's context or, like autograd's, none."""
        _call("cuCtxPushCurrent_v2", self.context)
        try:
            yield
        finally:
            _result(c_void_p, "cuCtxPopCurrent_v2")


@cache
def card_of(ordinal: int) -> Card:
    _call("cuInit", 0)
    handle = _result(c_int, "cuDeviceGet", ordinal)
    attributes = _MULTIPROCESSOR_COUNT, _MAX_SHARED_MEMORY_PER_BLOCK_OPTIN
    limits = (_result(c_int, "cuDeviceGetAttribute", each, handle) for each in attributes)
    return Card(_result(c_void_p, "cuDevicePrimaryCtxRetain", handle), *limits)


@cache
def _load(ptx: bytes, card: Card) -> int:
    with card.current():
        module = _result(c_void_p, "cuModuleLoadData", ptx)
        function = _result(c_void_p, "cuModuleGetFunction", module, ENTRY.encode())
        _call("cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED_SIZE_BYTES, card.shared_bytes)
    return function


class Grid(NamedTuple):
    tasks: int
    blocks: int  # For each task.
    threads: int  # For each block.


class Scratch(NamedTuple):
    """The scratch memory of one launch."""

    buffers: list[tuple[int, bool]]  # Each one's offset, and whether that is in shared memory.
    shared_bytes: int
    global_bytes: int

    def addresses(self, global_start: int) -> list[int]:
        return [offset if is_shared else global_start + offset for offset, is_shared in self.buffers]


class GpuKernel:
    """A kernel's PTX, and the signature by which to launch it. See `nvptx.py`."""

    def __init__(self, kernel: Kernel, llvm_ir: str) -> None:
        self.integers = [each.name for each in kernel.parameters_of(Op.INTEGER)]
        self.arrays = [
            (each.name, each.node.dtype.name, each.rank) for each in kernel.parameters_of(Op.ARRAY)
        ]
        self._scratch = kernel.parameters_of(Op.SCRATCH)
        if 8 * sum(1 + each.rank for each in kernel.parameters) > _MOST_ARGUMENT_BYTES:
            raise ValueError(
                f"{len(self.arrays)} tensors are too many for a GPU's kernel: use backend='auto'"
            )
        self.ptx = import_jit().ptx(llvm_ir)

    def assembly(self, llvm_ir: str) -> str:
        return self.ptx.decode()

    def most_threads(self, card: Card) -> int:
        """The largest power of two for which a block has enough registers."""
        with card.current():
            most = _result(c_int, "cuFuncGetAttribute", _MAX_THREADS_PER_BLOCK, _load(self.ptx, card))
        return 1 << most.bit_length() - 1

    def scratch(self, tasks: int, sizes: Mapping[str, int]) -> Scratch:
        buffers, ends = [], {True: 0, False: 0}
        for each in self._scratch:
            buffers.append((ends[each.is_shared], each.is_shared))
            nbytes = each.size(sizes) * each.node.dtype.itemsize * (1 if each.is_shared else tasks)
            ends[each.is_shared] += nbytes + -nbytes % _ALIGNMENT
        return Scratch(buffers, ends[True], ends[False])

    def launch(
        self, card: Card, grid: Grid, shared_bytes: int, packed: array.array[int], stream: int
    ) -> None:
        """The driver copies the packed arguments before it returns."""
        function, size = _load(self.ptx, card), ctypes.c_size_t(len(packed) * packed.itemsize)
        extra = (
            _PARAM_BUFFER_POINTER,
            packed.buffer_info()[0],
            _PARAM_BUFFER_SIZE,
            ctypes.addressof(size),
            _PARAM_END,
        )
        shape = grid.tasks, grid.blocks, 1, grid.threads, 1, 1
        with card.current():
            _call("cuLaunchKernel", function, *shape, shared_bytes, stream, None, (c_void_p * 5)(*extra))
