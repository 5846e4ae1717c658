"""Load a kernel and call it with arrays. On small inputs this overhead dominates, so it is kept short."""

from __future__ import annotations

import array
import ctypes
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from semiparse.ir.interpreter import interpret
from semiparse.ir.nodes import Kernel, Op
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.runtime import forks, llvm
from semiparse.runtime.cost_model import estimate_cost

Arguments = dict[str, Any]  # Integers and arrays, by name.

# A call releases the GIL.
_SIGNATURE = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)
_NO_BYTES = ctypes.c_char * 0


@dataclass(slots=True)
class ExternalArray:
    """Memory that NumPy does not own, such as a tensor's, with the attributes that `Launch` reads."""

    owner: object  # It keeps the memory alive.
    address: int
    dtype: np.dtype
    ndim: int
    shape: tuple[int, ...]
    strides: Sequence[int]  # In bytes.


def _jit() -> ModuleType:
    """LLVM is imported on first use, as it is large and some programs never need it."""
    with forks.compiling:
        from semiparse.runtime import jit

    return jit


@cache
def jit_is_allowed() -> bool:
    """False where SELinux, systemd's MemoryDenyWriteExecute or the like denies executable memory."""
    return _jit().is_allowed()


def native_assembly(llvm_ir: str) -> str:
    return _jit().native_assembly(llvm_ir)


def compile_ir(kernel: Kernel) -> CompiledKernel:
    """Compile a kernel that was written by hand. Those generated from rules go through `codegen.pipeline`."""
    kernel = verify(eliminate_dead_code(kernel))
    return CompiledKernel(kernel, llvm.emit_llvm(kernel))


def compile_or_interpret(kernel: Kernel) -> Callable[[int, Arguments], None]:
    """A function of the number of tasks and the arguments, which works without executable memory too."""
    if jit_is_allowed():
        return compile_ir(kernel).run
    return lambda tasks, arguments: interpret(kernel, arguments, range(tasks))


class CompiledKernel:
    """A kernel's machine code, and the signature by which to call it."""

    def __init__(self, kernel: Kernel, llvm_ir: str) -> None:
        self.function = _SIGNATURE(_jit().load(llvm_ir, llvm.ENTRY))
        self.cost = estimate_cost(kernel)
        self.integers = [each.name for each in kernel.parameters_of(Op.INTEGER)]
        self.arrays = [(each.name, each.node.dtype, each.rank) for each in kernel.parameters_of(Op.ARRAY)]
        self._fixed_bytes, self._entry_bytes = 0, Counter[str]()  # By the parameter that holds the size.
        for each in kernel.parameters_of(Op.SCRATCH):
            self._fixed_bytes += llvm.scratch_margin(kernel)
            if (size := each.node.inputs[0]).op is Op.CONSTANT:
                self._fixed_bytes += int(size.attribute) * each.node.dtype.itemsize
            else:
                self._entry_bytes[size.attribute] += each.node.dtype.itemsize

    def run(self, tasks: int, arguments: Arguments) -> None:
        """Run all the tasks on this thread."""
        Launch(self, arguments).run(0, tasks)

    def scratch_bytes(self, arguments: Arguments) -> int:
        """The scratch memory that each thread needs."""
        total = self._fixed_bytes
        for size, entry_bytes in self._entry_bytes.items():
            total += arguments[size] * entry_bytes
        return total


class Launch:
    """A kernel bound to its arguments, with scratch memory for one thread."""

    def __init__(self, kernel: CompiledKernel, arguments: Arguments) -> None:
        args = [0, 0, *map(arguments.__getitem__, kernel.integers)]
        for name, dtype, rank in kernel.arrays:
            given = arguments[name]
            if given.dtype != dtype or given.ndim != rank:
                raise TypeError(f"{name} must have {rank} axes of {dtype}, not {given.ndim} of {given.dtype}")
            args.append(given.address if type(given) is ExternalArray else _address(given))
            args += given.strides
        scratch = None
        if size := kernel.scratch_bytes(arguments):
            # Zeroed, as stray bits may be subnormal numbers, which would slow inactive lanes down.
            scratch = np.zeros(size, np.uint8)
            args[1] = _address(scratch)
        self._function, self._args, self._memory = (
            kernel.function,
            array.array("q", args),
            (arguments, scratch),
        )

    def run(self, first: int, last: int) -> None:
        """Run the tasks `first` to `last - 1`."""
        self._function(self._args.buffer_info()[0], first, last)

    def stop(self) -> None:
        """From another thread, make this and every later `run` return when it next polls."""
        self._args[0] = 1


def _address(given: Any) -> int:
    try:
        return ctypes.addressof(_NO_BYTES.from_buffer(given))
    except TypeError:  # It is read-only, or not contiguous. This way is four times slower.
        return given.ctypes.data
