"""Reading the lines of a user's file."""

import codecs
import io
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

from xopen import xopen

from semiparse_models import limits
from semiparse_models.errors import InputError

STANDARD_STREAM = Path("-")
_NOT_BZIP2 = re.compile(rb"BZh[^1-9]")  # Text that xopen would take for it.
_UNDECODED_BYTE = re.compile("[\udc80-\udcff]")


def display_name(path: Path) -> str:
    return "<stdin>" if path == STANDARD_STREAM else str(path)


def read_lines(path: Path, encoding: str | None = None, keeping_offsets: bool = False) -> Iterator[str]:
    """The lines of a file or of standard input, compressed or not, without their line ends."""
    name, is_stdin = display_name(path), path == STANDARD_STREAM
    if is_stdin and sys.stdin is None:
        raise InputError("standard input is closed: name a file to read")
    with (
        open(sys.stdin.fileno() if is_stdin else path, "rb", closefd=not is_stdin) as file,
        # Given no name, xopen goes by the content: browsers unpack a download and leave its `.gz` on.
        open(os.dup(file.fileno()), "rb") as nameless,
    ):
        try:
            stream = nameless if _NOT_BZIP2.match(nameless.peek()) else xopen(nameless, "rb", threads=0)
            is_utf16 = stream.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))  # type: ignore[attr-defined]
            yield from decode_lines(
                stream, name, encoding or ("UTF-16" if is_utf16 else "UTF-8"), keeping_offsets
            )
        except Exception as error:  # Each decompressor has exceptions of its own.
            if isinstance(error, InputError | MemoryError) or getattr(error, "errno", None):
                raise
            raise InputError(f"{name}: damaged gzip, bzip2, xz or zstd file ({error})") from None


def decode_lines(stream: BinaryIO, name: str, encoding: str, keeping_offsets: bool = False) -> Iterator[str]:
    number = 0
    try:
        # Bad bytes pass through the decoder, so that the refusal can name their line.
        with io.TextIOWrapper(stream, encoding, "surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, limits.CHARACTERS + 1), ""), 1):
                line = line.removesuffix("\n")
                if fault := _fault(line, encoding):
                    raise InputError(f"{name}, line {number}: {fault}")
                if line.startswith("\ufeff"):  # Files joined with `cat` have these marks in the middle too.
                    line = " " * (keeping_offsets and number > 1) + line[1:]
                yield line
    except LookupError:
        raise InputError(f"unknown encoding {encoding!r}") from None
    except UnicodeError as error:
        raise InputError(f"{name}, line {number + 1} or later: not {encoding} ({error})") from None


def _fault(line: str, encoding: str) -> str | None:
    if len(line) > limits.CHARACTERS:
        return f"the line is over the limit of {limits.CHARACTERS:,} characters"
    if _UNDECODED_BYTE.search(line):
        return f"not {encoding}; convert it, or give its --encoding"
    if "\0" in line:
        return "a NUL character; is it UTF-16, or not text?"
    return None
