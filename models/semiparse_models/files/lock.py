"""Locks an output folder, so that only one run writes to it at a time."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from semiparse_models.errors import InputError

_LOCK = ".semiparse.lock"


@contextmanager
def lock_folder(folder: Path, activity: str) -> Iterator[None]:
    """Create `folder` and lock it against other runs. The lock ends with the process, even on a kill."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"cannot write into {folder}: it is not a folder")
    created = [directory for directory in (folder, *folder.parents) if not directory.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        # A run that is just ending may have unlinked the file that was locked.
        if not (lock.is_locked and (folder / _LOCK).exists()):
            raise InputError(f"another run is {activity} into {folder}: stop it, or choose another --output")
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                for directory in created:
                    directory.rmdir()  # Succeeds only if the run wrote nothing.
    finally:
        lock.release()
