"""Reads text line by line from a file or a pipe, and notices when a pipe is idle."""

import codecs
import io
import queue
import re
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import BinaryIO, TypeVar

from xopen import xopen

from semiparse_models import limits
from semiparse_models.errors import InputError

STANDARD_STREAM = Path("-")
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


_IDLE_SECONDS = 0.3

Item = TypeVar("Item")


def display_name(path: Path) -> str:
    return "<stdin>" if path == STANDARD_STREAM else str(path)


def read_lines(path: Path, encoding: str | None = None, keep_offsets: bool = False) -> Iterator[str]:
    """Yield the lines of a file or of standard input, decompressed and without line ends.

    The default encoding is UTF-8, or UTF-16 if the text starts with its byte-order mark.
    """
    name, is_stdin = display_name(path), path == STANDARD_STREAM
    if is_stdin and sys.stdin is None:
        raise InputError("standard input is closed: name a file to read")
    with (
        nullcontext(sys.stdin) if is_stdin else open(path, "rb") as file,
        # Given a stream with no name, xopen detects compression from the content, not from the suffix.
        open(file.fileno(), "rb", closefd=False) as unnamed,
    ):
        try:
            stream = xopen(unnamed, "rb", threads=0)
            is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # type: ignore[attr-defined]
            encoding = encoding or ("UTF-16" if is_utf16 else "UTF-8")
            yield from decode_lines(stream, name, encoding, keep_offsets)
        except Exception as error:  # Each decompressor raises its own exception types.
            if isinstance(error, InputError | MemoryError) or getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: damaged gzip, bzip2, xz or zstd file ({error})") from None


def decode_lines(stream: BinaryIO, name: str, encoding: str, keep_offsets: bool = False) -> Iterator[str]:
    """Yield decoded lines. With `keep_offsets`, a byte-order mark after line 1 becomes a space."""
    number = 0
    try:
        # Bad bytes pass through the decoder, so that the error can name their line.
        with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, limits.CHARACTERS + 1), ""), 1):
                line = line.removesuffix("\n")
                if message := _line_error(line, encoding):
                    raise InputError(f"{name}, line {number}: {message}")
                if line.startswith("\ufeff"):  # Files joined with `cat` have byte-order marks in the middle.
                    line = " " * (keep_offsets and number > 1) + line[1:]
                yield line
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(f"{name}, line {number + 1} or later: not {encoding} ({error})") from None


def _line_error(line: str, encoding: str) -> str | None:
    if len(line) > limits.CHARACTERS:
        return f"the line is over the limit of {limits.CHARACTERS:,} characters"
    if _UNDECODED_BYTE.search(line):
        return f"not {encoding}; convert it, or give its --encoding"
    if "\0" in line:
        return "a NUL character; is it UTF-16, or not text?"
    return None


def flush_when_idle(items: Iterable[Item]) -> Iterator[Item | None]:
    """Yield the items, and `None` whenever the input is idle.

    Each later stage flushes its buffer when it sees a `None`, so interactive input gets a prompt answer.
    """
    pending: queue.Queue[Item | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for item in items:
                pending.put(item)
            pending.put(StopIteration())
        except Exception as error:
            pending.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            received = pending.get(timeout=_IDLE_SECONDS)
        except queue.Empty:
            yield None
            continue
        if isinstance(received, StopIteration):
            return
        if isinstance(received, Exception):
            raise received
        yield received
