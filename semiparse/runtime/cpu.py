"""Load a kernel and call it with arrays. On small inputs this overhead dominates, so it is kept short."""

from __future__ import annotations

import array
import ctypes
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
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
_NO_SCRATCH = np.empty(0, np.uint8)
_format_of, _strides_of = attrgetter("dtype", "ndim"), attrgetter("strides")


class ExternalArray(_NO_BYTES):  # type: ignore[misc, valid-type]
    """Memory that NumPy does not own, such as a tensor's. Make one `from_address`, and set all of these."""

    __slots__ = ("dtype", "ndim", "owner", "shape", "strides")  # `owner` keeps the memory alive.


def import_jit() -> ModuleType:
    """LLVM is imported on first use, as it is large and some programs never need it."""
    with forks.compiling:
        from semiparse.runtime import jit

    return jit


@cache
def jit_is_allowed() -> bool:
    """False where SELinux, systemd's MemoryDenyWriteExecute or the like denies executable memory."""
    return import_jit().is_allowed()


def load(llvm_ir: str, function: str) -> int:
    """The address of a function's machine code."""
    return import_jit().load(llvm_ir, function)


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
        self.function = _SIGNATURE(load(llvm_ir, llvm.ENTRY))
        self.cost = estimate_cost(kernel)
        self.integers = [each.name for each in kernel.parameters_of(Op.INTEGER)]
        arrays = kernel.parameters_of(Op.ARRAY)
        self.arrays, self._formats = [x.name for x in arrays], [(x.node.dtype, x.rank) for x in arrays]
        self._fixed_bytes, self._entry_bytes = 0, Counter[str]()  # By the parameter that holds the size.
        for each in kernel.parameters_of(Op.SCRATCH):
            self._fixed_bytes += llvm.scratch_margin(kernel)
            if (size := each.node.inputs[0]).op is Op.CONSTANT:
                self._fixed_bytes += int(size.attribute) * each.node.dtype.itemsize
            else:
                self._entry_bytes[size.attribute] += each.node.dtype.itemsize

    def run(self, tasks: int, arguments: Arguments, scratch: np.ndarray | None = None) -> None:
        """Run all the tasks on this thread."""
        if scratch is None:
            scratch = np.zeros(self.scratch_bytes(arguments), np.uint8) if self._fixed_bytes else _NO_SCRATCH
        packed = self.pack(arguments, scratch)
        self.function(packed.buffer_info()[0], 0, tasks)

    def assembly(self, llvm_ir: str) -> str:
        return import_jit().native_assembly(llvm_ir)

    def scratch_bytes(self, arguments: Arguments) -> int:
        """The scratch memory that each thread needs."""
        return self._fixed_bytes + sum(arguments[size] * each for size, each in self._entry_bytes.items())

    def pack(self, arguments: Arguments, scratch: np.ndarray) -> array.array[int]:
        """What `function` takes, as `llvm.py` describes. It holds addresses, but keeps no memory alive."""
        get = arguments.__getitem__
        arrays = list(map(get, self.arrays))
        if (formats := list(map(_format_of, arrays))) != self._formats:
            raise TypeError(f"{self.arrays} must have the dtypes and ranks {self._formats}, not {formats}")
        start, *addresses = addresses_of([scratch, *arrays])
        stride, strides = scratch.strides[0] * (scratch.ndim - 1), chain(*map(_strides_of, arrays))
        return array.array("q", [0, start, stride, *map(get, self.integers), *addresses, *strides])


class Template:
    """Packed arguments, in which only the addresses of the scratch memory and of some arrays will change."""

    def __init__(self, kernel: CompiledKernel, arguments: Arguments, varying: Sequence[str]) -> None:
        self._function, self._packed = kernel.function, kernel.pack(arguments, _NO_SCRATCH)
        first = llvm.FIRST_INTEGER + len(kernel.integers)
        self._slots = [llvm.SCRATCH, *(first + kernel.arrays.index(name) for name in varying)]
        self._constants = [arguments[name] for name in kernel.arrays if name not in varying]  # Kept alive.

    def run(self, tasks: int, addresses: Sequence[int]) -> None:
        """Each new array must have the shape and the strides of the old."""
        packed = self._packed[:]
        for slot, address in zip(self._slots, addresses, strict=True):
            packed[slot] = address
        self._function(packed.buffer_info()[0], 0, tasks)


class Launch:
    """A kernel bound to its arguments. Its tasks share the scratch memory, unless that has a row for each."""

    def __init__(self, kernel: CompiledKernel, arguments: Arguments, scratch: np.ndarray) -> None:
        self._function, self._packed = kernel.function, kernel.pack(arguments, scratch)
        self._memory, self._integers = (list(arguments.values()), scratch), kernel.integers

    def __setitem__(self, integer: str, value: int) -> None:
        self._packed[llvm.FIRST_INTEGER + self._integers.index(integer)] = value

    def run(self, first: int, last: int, /) -> None:
        """Run the tasks `first` to `last - 1`."""
        self._function(self._packed.buffer_info()[0], first, last)

    def stop(self) -> None:
        """From another thread, make this and every later `run` return when it next polls."""
        self._packed[0] = 1


def addresses_of(arrays: Sequence[Any]) -> list[int]:
    try:
        return list(map(ctypes.addressof, map(_NO_BYTES.from_buffer, arrays)))
    except TypeError:  # One is read-only, or not contiguous. This way is four times slower.
        return [ctypes.addressof(x) if type(x) is ExternalArray else x.ctypes.data for x in arrays]
