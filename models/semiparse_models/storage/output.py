"""Writing: a file appears only when complete, and what is not a file is written to in place."""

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
from semiparse_models.storage.lines import STANDARD_STREAM

_DESCRIPTOR = re.compile(r"(/dev|/proc/\d+(/task/\d+)?)/fd/\d+")
_MOST_LINKS = 40
_NAME_CHARACTERS = 40  # With the prefix, under the usual 255 bytes in any script.


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """A UTF-8 stream with LF line ends, compressed as the name's suffix says."""
    with ExitStack() as stack:
        if is_stream(path):
            raw = stack.enter_context(open(path, "wb", opener=lambda *_: _open_stream(path)))
        else:
            raw = stack.enter_context(open(stack.enter_context(replacing(path)), "wb"))
        yield stack.enter_context(open_text(raw))


def open_text(raw: BinaryIO) -> TextIO:
    return io.TextIOWrapper(xopen(raw, "wb", threads=0), "utf-8", newline="\n")


def is_stream(path: Path) -> bool:
    """Whether it names an open descriptor, a device or a pipe."""
    if path == STANDARD_STREAM or _descriptor(path):
        return True
    return path.exists() and not path.is_file() and not path.is_dir()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step if the block succeeds."""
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
        access = old or partial.stat()
        yield partial
        with open(partial, "rb+") as written:
            os.fsync(written.fileno())
        grant(partial, access)
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(folder: Path, name: str = "*") -> None:
    """Remove what killed processes left behind while `replacing` a file of this name."""
    for partial in folder.glob(f".partial-{'[0-9a-f]' * 8}-{name[-_NAME_CHARACTERS:]}"):
        partial.unlink()


def grant(path: Path, access: os.stat_result) -> None:
    """Give it another file's owner, group and mode, as far as this process may."""
    if hasattr(os, "chown"):
        for owner, group in [(-1, access.st_gid), (access.st_uid, -1)]:
            with suppress(OSError):  # Only root may give a file away.
                os.chown(path, owner, group)
    # What the old group could do is not handed to another one.
    path.chmod(access.st_mode if path.stat().st_gid == access.st_gid else access.st_mode & ~0o070)


def _descriptor(path: Path) -> Path | None:
    """The `/dev/fd/1` that a name like `/dev/stdout` leads to. Resolving it would go on to the file."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if _DESCRIPTOR.fullmatch(str(path)):
            return path
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _open_stream(path: Path) -> int:
    if path == STANDARD_STREAM:
        if sys.stdout is None:
            raise InputError("standard output is closed, so there is nowhere to write")
        return os.dup(sys.stdout.fileno())
    descriptor = _descriptor(path)
    if descriptor and descriptor.is_relative_to(Path("/proc/self").resolve()) and descriptor.is_symlink():
        return os.dup(int(descriptor.name))  # Opening it anew would lose the position that the shell shares.
    return os.open(path, os.O_WRONLY | os.O_APPEND)
