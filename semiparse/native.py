"""Compiling a function with Numba, and keeping its machine code on disk.

Numba's own cache trusts its files, and damaged machine code would crash the process or answer
wrongly. These files carry a checksum and appear atomically, and any trouble means compiling again.
"""

from __future__ import annotations

import hashlib
import inspect
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

CHECKSUM_BYTES = 32

_loaded: dict[str, Any] = {}  # Also keeps alive the code whose addresses are handed out.


def compile_function(
    function: Callable[..., Any], signature: tuple[Any, ...], source: str, **flags: bool
) -> Any:
    """Numba's `CompileResult` for these argument types. `source` is all the text that the code depends on."""
    import numba  # It is slow to import, and many queries never need it.
    from numba.core import compiler, compiler_lock, registry, runtime, serialize

    context = registry.cpu_target.target_context
    with compiler_lock.global_compiler_lock:
        platform = sys.version, numba.__version__, context.codegen().magic_tuple()
        key = hashlib.sha256(repr((function.__name__, source, signature, platform)).encode()).hexdigest()[:32]
        if key in _loaded:
            return _loaded[key]
        path = Path(os.environ.get("SEMIPARSE_CACHE") or user_cache_path("semiparse")) / f"{key}.kernel"
        if payload := _read(path):
            runtime.rtsys.initialize(context)
            _loaded[key] = compiler.CompileResult._rebuild(context, *pickle.loads(payload))
        else:
            # Machine code is linked by name, and functions compiled in different processes meet in one.
            function.__qualname__ = f"{function.__name__}_{key}"
            dispatcher = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, nogil=True, **flags)
            dispatcher.compile(signature)
            _loaded[key] = dispatcher.overloads[signature]
            _write(path, serialize.dumps(_loaded[key]._reduce()))
        return _loaded[key]


def over_arrays(function: Callable[..., None]) -> Callable[..., None]:
    """Compile loops over contiguous arrays at their first call, whose types all later calls must share."""
    entry_point = None

    def call(*arrays: Any) -> None:
        nonlocal entry_point
        if entry_point is None:
            from numba import typeof

            entry_point = compile_function(
                function, tuple(map(typeof, arrays)), inspect.getsource(function)
            ).entry_point
        entry_point(*arrays)

    return call


def _checksum(path: Path, payload: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + payload).digest()


def _read(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if content[:CHECKSUM_BYTES] == _checksum(path, content[CHECKSUM_BYTES:]):
            return content[CHECKSUM_BYTES:]
    return None


def _write(path: Path, payload: bytes) -> None:
    with suppress(OSError):  # Where nothing is writable, the code lives in memory alone.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_checksum(path, payload) + payload)
            draft.replace(path)
