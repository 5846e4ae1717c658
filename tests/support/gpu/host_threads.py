"""Run the LLVM that becomes PTX on this processor. Only its intrinsics are replaced, by `host_threads.c`."""

import ctypes
import re
import subprocess
import tempfile
from functools import cache
from pathlib import Path

from llvmlite import binding

from semiparse.runtime import cpu


@cache
def _library():
    with tempfile.TemporaryDirectory() as folder:
        source, built = Path(__file__).with_suffix(".c"), f"{folder}/host_threads.so"
        subprocess.run(["cc", "-O1", "-shared", "-fPIC", "-pthread", source, "-o", built], check=True)
        binding.load_library_permanently(built)
        library = ctypes.CDLL(built)
    library.host_launch.argtypes = [ctypes.c_void_p] * 2 + [ctypes.c_int] * 4
    return library


def argument_types(llvm):
    return [each.split()[0] for each in re.search(r"@run\((.*)\)", llvm)[1].split(", ")]


@cache
def _load(llvm):
    _library()
    kinds = argument_types(llvm)
    loads = (
        f"%at{k} = getelementptr i64, ptr %arguments, i64 {k}\n%{k + 1} = load {kind}, ptr %at{k}\n"
        for k, kind in enumerate(kinds)
    )
    given = ", ".join(f"{kind} %{k + 1}" for k, kind in enumerate(kinds))
    entry = f"define void @unpack(ptr %arguments) {{\n{''.join(loads)}call void @run({given})\nret void\n}}"
    module = re.sub(r"@llvm\.nvvm\.([\w.]+)", lambda found: "@host_" + found[1].replace(".", "_"), llvm)
    return cpu.load(
        module.replace("@shared", "@host_shared").replace("ptx_kernel", "internal") + entry, "unpack"
    )


def run(llvm, arguments, columns, rows, threads, shared_bytes):
    """`arguments` is the address of the packed ones. It returns whether shared memory was overrun."""
    return _library().host_launch(_load(llvm), arguments, columns, rows, threads, shared_bytes)
