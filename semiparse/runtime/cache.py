"""Keeping machine code on disk.

Damaged code would crash the process or answer wrongly. So a file carries a checksum and appears
atomically, and any trouble with it means compiling again.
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
    """What `make` returns, which must depend on nothing that `description` leaves out."""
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
    """None for a user with no home. Then platformdirs raises or, in older releases, leaves `~` as it is."""
    if chosen := os.environ.get("SEMIPARSE_CACHE"):
        return Path(chosen)
    with suppress(RuntimeError):
        if (usual := user_cache_path("semiparse")).is_absolute():
            return usual
    return None


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
