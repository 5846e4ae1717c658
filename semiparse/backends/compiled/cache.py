"""Machine code on disk, one file for each kernel.

Numba's own cache trusts its files, and damaged machine code would crash the process or answer
wrongly. These files carry a checksum and appear atomically, and any trouble means compiling again.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numba
from numba.core import serialize
from numba.core.compiler import CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from platformdirs import user_cache_path

CHECKSUM_BYTES = 32


def key_of(*texts: str) -> str:
    """A name for everything that a function's machine code depends on."""
    own_code = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    platform = sys.version, numba.__version__, cpu_target.target_context.codegen().magic_tuple()
    return hashlib.sha256(repr((texts, own_code, platform)).encode()).hexdigest()[:32]


def load_or_compile(key: str, compile_now: Callable[[], CompileResult]) -> CompileResult:
    path = Path(os.environ.get("SEMIPARSE_CACHE") or user_cache_path("semiparse")) / f"{key}.kernel"
    if payload := _read(path):
        with global_compiler_lock:
            rtsys.initialize(cpu_target.target_context)
            return CompileResult._rebuild(cpu_target.target_context, *pickle.loads(payload))
    result = compile_now()
    with global_compiler_lock:
        _write(path, serialize.dumps(result._reduce()))
    return result


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:CHECKSUM_BYTES] == _checksum(path, content[CHECKSUM_BYTES:]):
            return content[CHECKSUM_BYTES:]
    return None


def _write(path: Path, payload: bytes) -> None:
    with suppress(OSError):  # Where nothing is writable, the kernel lives in memory alone.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_checksum(path, payload) + payload)
            draft.replace(path)
