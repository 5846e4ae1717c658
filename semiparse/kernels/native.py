"""Calling a kernel's machine code with NumPy arrays."""

from __future__ import annotations

import array
import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np

from semiparse.kernels import llvm
from semiparse.kernels.ir import Kernel, Op, all_nodes

Arguments = Mapping[str, Any]  # By name: an integer, an array, or the number of entries of scratch memory.

_CACHE_LINE = 64
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)  # It frees the GIL.


class Function:
    """A kernel, compiled."""

    def __init__(self, kernel: Kernel) -> None:
        from semiparse.kernels import machine  # LLVM is large, and some programs never need it.

        self.entry = _SIGNATURE(machine.load(llvm.assembly(kernel), llvm.ENTRY))
        self.lanes, self.size = kernel.lanes, sum(1 for _ in all_nodes(kernel.body))
        self.parameters = [
            (each.size or each.name, each.node.op, each.node.dtype, each.strides)
            for each in kernel.parameters
        ]

    def __call__(self, tasks: int, /, **arguments: Any) -> None:
        self.bind(arguments).run(0, tasks)

    def bind(self, arguments: Arguments) -> Call:
        return Call(self, arguments)

    def scratch_bytes(self, arguments: Arguments) -> int:
        """For each thread."""
        return sum(
            arguments[size] * dtype.itemsize for size, op, dtype, _ in self.parameters if op is Op.SCRATCH
        )


class Call:
    """A function with its arguments, and scratch memory for one thread."""

    def __init__(self, function: Function, arguments: Arguments) -> None:
        words, scratch_words, scratch_bytes = [0], [], 0
        for name, op, dtype, rank in function.parameters:
            given = arguments[name]
            if op is Op.ARRAY:
                if given.dtype != dtype or given.ndim != rank:
                    raise TypeError(
                        f"{name} must have {rank} axes of {dtype}, not {given.ndim} of {given.dtype}"
                    )
                words.append(given.ctypes.data)
                words += given.strides
            elif op is Op.SCRATCH:
                spare = function.lanes * dtype.itemsize  # For idle lanes.
                start = _whole_lines(scratch_bytes + spare)
                scratch_words.append(len(words))
                words.append(start)
                scratch_bytes = start + given * dtype.itemsize + spare
            else:
                words.append(given)
        scratch = np.empty(scratch_bytes + _CACHE_LINE, np.uint8)
        base = _whole_lines(scratch.ctypes.data)
        for position in scratch_words:
            words[position] += base
        self._entry, self._words, self._memory = function.entry, array.array("q", words), (arguments, scratch)

    def run(self, first: int, last: int) -> None:
        """Do the tasks from `first` to before `last`."""
        self._entry(self._words.buffer_info()[0], first, last)

    def stop(self) -> None:
        """From another thread: make `run` return at its next checkpoint, now and from now on."""
        self._words[0] = 1


def _whole_lines(size: int) -> int:
    return -(-size // _CACHE_LINE) * _CACHE_LINE
