"""Reading lines of text, and writing files that appear only when complete."""

import codecs
import gzip
import io
import os
import re
import shutil
import sys
import uuid
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from semiparse_models.errors import InputError

STANDARD_STREAM = Path("-")
_GZIP_MAGIC = b"\x1f\x8b"
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def display_name(path: Path) -> str:
    return "<stdin>" if path == STANDARD_STREAM else str(path)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines of a file, a `.gz` file or standard input, without their line ends."""
    name, is_stdin = display_name(path), path == STANDARD_STREAM
    try:
        with open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as raw:
            stream = gzip.GzipFile(fileobj=raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw
            is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
            yield from decode_lines(stream, name, encoding or ("UTF-16" if is_utf16 else "UTF-8"))
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: damaged gzip file ({error})") from None


def decode_lines(stream: BinaryIO | gzip.GzipFile, name: str, encoding: str) -> Iterator[str]:
    number = 0
    try:
        # Bad bytes pass through the decoder, so that the refusal can name their line.
        with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            for number, line in enumerate(text, 1):
                if _UNDECODED_BYTE.search(line):
                    raise InputError(
                        f"{name}, line {number}: not {encoding}; convert it, or give its --encoding"
                    )
                if "\0" in line:
                    raise InputError(f"{name}, line {number}: a NUL character; is it UTF-16, or not text?")
                # Files joined with `cat` have byte-order marks in the middle too.
                yield line.removesuffix("\n").removeprefix("\ufeff")
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(f"{name}, line {number + 1} or later: not {encoding} ({error})") from None


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` in one step if the block succeeds."""
    name, path = path.name, path.resolve()
    if not path.parent.is_dir():
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    partial = path.with_name(f".partial-{uuid.uuid4().hex[:8]}-{name}")
    try:
        partial.touch()
        permissions = (path if path.exists() else partial).stat().st_mode
        yield partial
        with open(partial, "rb+") as written:
            os.fsync(written.fileno())
        partial.chmod(permissions)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def remove_partials(path: Path) -> None:
    """Remove what killed processes left behind while `replacing` this path."""
    for partial in path.parent.glob(f".partial-*-{path.name}"):
        partial.unlink()


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


@contextmanager
def open_output(path: Path) -> Iterator[TextIO]:
    """A UTF-8 stream with LF line ends to standard output, a file or a `.gz` file."""
    with ExitStack() as stack:
        target: Path | int
        if path == STANDARD_STREAM:
            target = os.dup(sys.stdout.fileno())
        elif path.exists() and not path.is_file():
            target = path  # A device or a named pipe cannot be replaced.
        else:
            target = stack.enter_context(replacing(path))
        raw = stack.enter_context(open(target, "wb"))
        stream = (
            stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=raw)) if path.suffix == ".gz" else raw
        )
        yield stack.enter_context(io.TextIOWrapper(stream, "utf-8", newline="\n"))
