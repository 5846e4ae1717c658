"""Calling a kernel's machine code with NumPy arrays. For small inputs, this is where the time goes."""

from __future__ import annotations

import array
import ctypes
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from semiparse.ir.nodes import Kernel, Op
from semiparse.runtime import forks, llvm
from semiparse.runtime.cost_model import estimate_cost

Arguments = Mapping[str, Any]  # Integers and arrays, by name.

_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)  # It frees the GIL.
_NO_BYTES = ctypes.c_char * 0


@dataclass(slots=True)
class ExternalArray:
    """An array that is not NumPy's, with as much of NumPy's interface as a call reads."""

    owner: object  # It keeps the memory alive.
    address: int
    dtype: np.dtype
    ndim: int
    shape: tuple[int, ...]
    strides: Sequence[int]  # In bytes.


def _machine() -> ModuleType:
    """LLVM is large, and some programs never need it."""
    with forks.compiling:
        from semiparse.runtime import jit

    return jit


@cache
def jit_is_allowed() -> bool:
    """SELinux, systemd's MemoryDenyWriteExecute and the like deny a process executable memory."""
    return _machine().may_execute()


class CompiledKernel:
    """A kernel, compiled."""

    def __init__(self, kernel: Kernel) -> None:
        self.entry = _SIGNATURE(_machine().load(llvm.assembly(kernel), llvm.ENTRY))
        self.effort = estimate_cost(kernel)
        self.integers = [each.name for each in kernel.parameters_of(Op.INTEGER)]
        self.arrays = [(each.name, each.node.dtype, each.rank) for each in kernel.parameters_of(Op.ARRAY)]
        self._fixed_bytes, self._entry_bytes = 0, Counter[str]()  # By the integer that counts the entries.
        for each in kernel.parameters_of(Op.SCRATCH):
            self._fixed_bytes += llvm.scratch_margin(kernel)
            if (size := each.node.inputs[0]).op is Op.CONSTANT:
                self._fixed_bytes += int(size.attribute) * each.node.dtype.itemsize
            else:
                self._entry_bytes[size.attribute] += each.node.dtype.itemsize

    def __call__(self, tasks: int, /, **arguments: Any) -> None:
        Launch(self, arguments).run(0, tasks)

    def scratch_bytes(self, arguments: Arguments) -> int:
        """For each thread."""
        total = self._fixed_bytes
        for size, entry_bytes in self._entry_bytes.items():
            total += arguments[size] * entry_bytes
        return total


class Launch:
    """A function with its arguments, and scratch memory for one thread."""

    def __init__(self, function: CompiledKernel, arguments: Arguments) -> None:
        words = [0, 0, *map(arguments.__getitem__, function.integers)]
        for name, dtype, rank in function.arrays:
            given = arguments[name]
            if given.dtype != dtype or given.ndim != rank:
                raise TypeError(f"{name} must have {rank} axes of {dtype}, not {given.ndim} of {given.dtype}")
            words.append(given.address if type(given) is ExternalArray else _address(given))
            words += given.strides
        scratch = None
        if size := function.scratch_bytes(arguments):
            # Stray bits may be subnormal numbers, on which idle lanes would be slow.
            scratch = np.zeros(size, np.uint8)
            words[1] = _address(scratch)
        self._entry, self._words, self._memory = function.entry, array.array("q", words), (arguments, scratch)

    def run(self, first: int, last: int) -> None:
        """Do the tasks from `first` to before `last`."""
        self._entry(self._words.buffer_info()[0], first, last)

    def stop(self) -> None:
        """From another thread: make `run` return at its next checkpoint, now and from now on."""
        self._words[0] = 1


def _address(given: Any) -> int:
    try:
        return ctypes.addressof(_NO_BYTES.from_buffer(given))
    except TypeError:  # It is read-only, or not in one piece. This way takes four times as long.
        return given.ctypes.data
