"""The disk cache of machine code.

Corrupt code would crash the process or give wrong results. So each file has a checksum and is written
atomically, and any problem with it leads to compiling again.
"""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cached(description: str, make: Callable[[], bytes]) -> bytes:
    """The result of `make`, which must depend only on `description`."""
    if (root := _folder()) is None:
        return make()
    key = hashlib.sha256(description.encode()).hexdigest()[:32]
    path = root / f"{key}.kernel"
    with suppress(OSError):
        content = path.read_bytes()
        checksum, code = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        if checksum == _checksum(key, code):
            return code
    code = make()
    with suppress(OSError):  # Where nothing is writable, the code lives in memory alone.
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(_checksum(key, code) + code)
            draft.replace(path)
    return code


def _folder() -> Path | None:
    """None for a user with no home folder, for whom platformdirs raises or leaves `~` unexpanded."""
    if chosen := os.environ.get("SEMIPARSE_CACHE"):
        return Path(chosen)
    with suppress(RuntimeError):
        if (usual := user_cache_path("semiparse")).is_absolute():
            return usual
    return None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
