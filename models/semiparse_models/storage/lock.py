"""One run at a time in an output folder."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from semiparse_models.errors import InputError

_LOCK = ".semiparse.lock"


@contextmanager
def locked(folder: Path, activity: str) -> Iterator[None]:
    """The system holds the lock for this process, so it ends with the process, however that ends."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"cannot write into {folder}: it is not a folder")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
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
                for each in made:
                    each.rmdir()  # Only if the run was refused before it wrote anything.
    finally:
        lock.release()
