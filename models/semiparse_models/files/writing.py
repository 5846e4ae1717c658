"""Writes files atomically, and writes to pipes, devices and open descriptors in place."""

import io
import os
import re
import sys
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, TextIO

from xopen import xopen

from semiparse_models.errors import InputError
from semiparse_models.files.reading import STANDARD_STREAM

_DESCRIPTOR = re.compile(r"(/dev|/proc/\d+(/task/\d+)?)/fd/\d+")
_NAME_CHARACTERS = 40  # Keeps a temporary name under 255 bytes in any script.


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """Open a file or stream for UTF-8 text with LF line ends, compressed according to the suffix."""
    with ExitStack() as stack:
        if is_stream(path):
            raw = stack.enter_context(open(path, "wb", opener=lambda *_: _open_stream(path)))
        else:
            raw = stack.enter_context(open(stack.enter_context(atomic_write(path)), "wb"))
        yield stack.enter_context(open_text(raw))


def open_text(raw: BinaryIO) -> TextIO:
    return io.TextIOWrapper(xopen(raw, "wb", threads=0), "utf-8", newline="\n")


def is_stream(path: Path) -> bool:
    """Whether `path` is standard output, an open descriptor, a device or a pipe."""
    if path == STANDARD_STREAM or _descriptor(path):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which replaces `path` atomically if the block succeeds."""
    target = Path(os.path.realpath(path))
    if not target.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {target.parent}")
    if target.is_dir():
        raise InputError(f"cannot write {path}: it is a folder")
    partial = target.with_name(f".partial-{uuid.uuid4().hex[:8]}-{path.name[-_NAME_CHARACTERS:]}")
    try:
        old = target.stat() if os.path.lexists(target) else None
        partial.touch(0o600 if old else 0o666, exist_ok=False)  # The old file may be private.
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    try:
        permissions = old or partial.stat()
        yield partial
        with open(partial, "rb+") as written:
            os.fsync(written.fileno())
        copy_permissions(partial, permissions)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partial_files(folder: Path, name: str = "*") -> None:
    """Delete the temporary files that `atomic_write` left in a killed process."""
    for partial in folder.glob(f".partial-{'[0-9a-f]' * 8}-{name[-_NAME_CHARACTERS:]}"):
        partial.unlink()


def copy_permissions(path: Path, permissions: os.stat_result) -> None:
    """Give `path` the owner, group and mode in `permissions`, as far as this process may."""
    if hasattr(os, "chown"):
        for owner, group in [(-1, permissions.st_gid), (permissions.st_uid, -1)]:
            with suppress(OSError):  # Only root may give a file away.
                os.chown(path, owner, group)
    # If the group could not be set, the new group must not inherit the old one's access.
    same_group = path.stat().st_gid == permissions.st_gid
    path.chmod(permissions.st_mode if same_group else permissions.st_mode & ~0o070)


def _descriptor(path: Path) -> Path | None:
    """The `/dev/fd/N` that a path such as `/dev/stdout` links to. `resolve` would go on to the file."""
    path = Path(os.path.realpath(path.parent), path.name)
    if _DESCRIPTOR.fullmatch(str(path)):
        return path
    return _descriptor(path.parent / path.readlink()) if path.is_symlink() and path.exists() else None


def _open_stream(path: Path) -> int:
    if path == STANDARD_STREAM:
        if sys.stdout is None:
            raise InputError("standard output is closed, so there is nowhere to write")
        return os.dup(sys.stdout.fileno())
    descriptor = _descriptor(path)
    if descriptor and descriptor.is_relative_to(Path("/proc/self").resolve()) and descriptor.is_symlink():
        return os.dup(int(descriptor.name))  # Reopening it would lose the offset shared with the shell.
    return os.open(path, os.O_WRONLY | os.O_APPEND)
