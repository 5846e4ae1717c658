"""Splits input files into shards, and joins the shards' outputs with IDs that name their files.

Floating-point results depend slightly on which sentences share a batch. A single process therefore splits at
the same places as a cluster, and no batch spans two shards.
"""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import TextIO
from urllib.parse import quote

from semiparse_models.corpus.job import Format, Job, Shard, ShardOutput
from semiparse_models.errors import InputError, log_warnings
from semiparse_models.files.reading import STANDARD_STREAM, display_name, read_lines
from semiparse_models.treebank.characters import nfc
from semiparse_models.treebank.sentence import (
    GLOBAL_COLUMNS,
    STANDARD_COLUMNS,
    Columns,
    comment_line,
    split_comment,
)
from semiparse_models.treebank.tokens import NEW_DOCUMENT

_CONLL_CHARACTERS, _TEXT_CHARACTERS = 1_000_000, 100_000  # Either is about 20,000 words.


def relative_names(inputs: Sequence[Path]) -> tuple[Path, list[str]]:
    """The deepest folder that contains all the inputs, and their paths relative to it."""
    if len(inputs) == 1 and inputs[0].is_dir():
        return inputs[0], ["."]
    # Links are not resolved, so they keep their names, except in a path with `..`.
    paths = [path.resolve() if ".." in path.parts else path.absolute() for path in inputs]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    shown = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    names = [path.relative_to(root).as_posix() for path in paths]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{shown / repeated[0]} is given more than once")
    return shown, names


def read_shards(path: Path, job: Job, name: str | None = None) -> Iterator[Shard]:
    """The shards of a file. If it is one of several inputs, its `name` goes into the sentence IDs."""
    lines = read_lines(path, job.encoding, job.format.has_offsets)
    is_stream = path == STANDARD_STREAM or not os.path.isfile(path)
    return split_shards(
        Shard(lines, display_name(path), sentence_prefix(name), is_stream=is_stream), job.format
    )


def split_shards(whole: Shard, format: Format) -> Iterator[Shard]:
    """Yield at least one shard. Lines are read lazily, so each shard must be consumed before the next."""
    splitter, rest = _Splitter(format), iter(whole.lines)
    yield splitter.next_shard(rest, whole)
    for line in rest:
        yield splitter.next_shard(chain([line], rest), whole)


class _Splitter:
    """Finds shard boundaries. It does minimal work per line, because one client feeds all the workers."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._lines = self._characters = self._units = 0
        self._columns = STANDARD_COLUMNS

    def next_shard(self, lines: Iterator[str], whole: Shard) -> Shard:
        return replace(
            whole,
            lines=self._shard_lines(lines),
            first_line=self._lines + 1,
            first_character=self._characters,
            first_sentence=1 if self._format == Format.text else self._units + 1,
            columns=self._columns,
        )

    def _shard_lines(self, lines: Iterator[str]) -> Iterator[str]:
        is_conll, by_line = self._format == Format.conllu, self._format not in (Format.conllu, Format.text)
        remaining, was_filled, has_rows = _CONLL_CHARACTERS if is_conll else _TEXT_CHARACTERS, False, False
        for line in lines:
            yield line
            self._lines += 1
            self._characters += len(line) + 1
            remaining -= len(line) + 1
            is_filled = bool(line.strip())
            self._units += is_filled if by_line else was_filled and not is_filled
            if remaining <= 0 and (by_line or not is_filled):
                return
            if is_conll and not has_rows and self._columns.is_comment(line):
                self._track_columns(*split_comment(line))
            else:
                has_rows = is_filled
            was_filled = is_filled

    def _track_columns(self, key: str, value: str) -> None:
        if key == GLOBAL_COLUMNS:
            with suppress(InputError):  # `read_conll` reports it later, with its line number.
                self._columns = Columns.parse(value)


def document_id(name: str) -> str:
    """A file's name, with the characters that a CoNLL-U ID may not contain percent-encoded."""
    if nfc(name) != name:
        return quote(os.fsencode(name))
    return "".join(
        character if character.isprintable() and character not in " %" else quote(os.fsencode(character))
        for character in name
    )


def sentence_prefix(name: str | None) -> str:
    """The prefix of a file's sentence IDs. CoNLL-U reserves `/` in them for parallel treebanks."""
    return "" if name is None else document_id(name).replace("/", "%2F") + "-"


class ShardWriter:
    """Writes shard outputs to a stream, and calls `advance` with the number of sentences in each."""

    def __init__(self, stream: TextIO, format: Format, advance: Callable[[int], object]) -> None:
        self._stream, self._format, self._advance = stream, format, advance
        self._has_declared_columns = False
        self.skipped = 0

    def write(self, shards: Iterable[Iterable[ShardOutput]], name: str | None = None) -> None:
        """Write the outputs of one file. `name` is given if it is one of several inputs."""
        numbers = re.compile(rf"(?<=^# sent_id = {re.escape(sentence_prefix(name))})\d+", re.MULTILINE)
        done = 0
        for outputs in shards:
            before = done
            for text, sentences, skipped in outputs:
                log_warnings(skipped)
                if self._format == Format.text:
                    text = _renumbered(text, numbers, before)
                if text and not done:
                    text = self._header(name, text) + text
                self._has_declared_columns |= self._format == Format.conllu and GLOBAL_COLUMNS in text
                self._stream.write(text)
                self._stream.flush()
                done += sentences
                self.skipped += len(skipped)
                self._advance(sentences)

    def _header(self, name: str | None, start: str) -> str:
        if name and self._format in (Format.text, Format.lines, Format.tokens):
            return comment_line(f"{NEW_DOCUMENT} id", document_id(name)) + "\n"
        if self._format.has_offsets:
            return comment_line(NEW_DOCUMENT) + "\n"
        # An earlier file's columns would otherwise be taken for this one's.
        if self._has_declared_columns and GLOBAL_COLUMNS not in start.partition("\n")[0]:
            return comment_line(GLOBAL_COLUMNS, " ".join(STANDARD_COLUMNS.names)) + "\n"
        return ""


def _renumbered(text: str, numbers: re.Pattern[str], before: int) -> str:
    return numbers.sub(lambda number: str(before + int(number[0])), text)
