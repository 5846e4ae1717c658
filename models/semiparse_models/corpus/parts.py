"""Cutting a file into parts, at the ends of sentences, paragraphs or records.

A sum's last digits depend on which sentences share a batch. So one process cuts at the same places as a
cluster, and no batch reaches over a cut.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path

from semiparse_models.corpus.job import Format, Job, Part
from semiparse_models.corpus.writing import sentence_prefix
from semiparse_models.errors import InputError
from semiparse_models.storage.lines import STANDARD_STREAM, display_name, read_lines
from semiparse_models.treebank.columns import DECLARATION, USUAL_COLUMNS, Columns
from semiparse_models.treebank.sentence import split_comment

_CONLL_CHARACTERS, _TEXT_CHARACTERS = 1_000_000, 100_000  # Either is about 20,000 words.


def names_of(inputs: Sequence[Path]) -> tuple[Path, list[str]]:
    """The innermost folder that has them all, and their names below it."""
    if len(inputs) == 1 and inputs[0].is_dir():
        return inputs[0], ["."]
    # A link keeps its own name, unless `..` has it followed.
    paths = [each.resolve() if ".." in each.parts else each.absolute() for each in inputs]
    root = Path(os.path.commonpath([path.parent for path in paths]))
    shown = root.relative_to(Path.cwd()) if root.is_relative_to(Path.cwd()) else root
    names = [path.relative_to(root).as_posix() for path in paths]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{shown / repeated[0]} is given more than once")
    return shown, names


def parts_of_file(path: Path, job: Job, name: str | None = None) -> Iterator[Part]:
    """`name` is the file's among several, and goes into its sentence IDs."""
    lines = read_lines(path, job.encoding, job.format.has_offsets)
    may_pause = path == STANDARD_STREAM or not os.path.isfile(path)
    return parts_of(Part(lines, display_name(path), sentence_prefix(name), may_pause=may_pause), job.format)


def parts_of(whole: Part, format: Format) -> Iterator[Part]:
    """At least one. The lines of each are read on demand, and must be used up before the next."""
    cutter, rest = _Cutter(format), iter(whole.lines)
    yield cutter.part(rest, whole)
    for line in rest:
        yield cutter.part(chain([line], rest), whole)


class _Cutter:
    """It looks no closer at a line than it must, as one client feeds every worker."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._lines = self._characters = self._units = 0
        self._columns = USUAL_COLUMNS

    def part(self, lines: Iterator[str], whole: Part) -> Part:
        return replace(
            whole,
            lines=self._up_to_a_cut(lines),
            first_line=self._lines + 1,
            first_character=self._characters,
            first_sentence=1 if self._format == Format.text else self._units + 1,
            columns=self._columns,
        )

    def _up_to_a_cut(self, lines: Iterator[str]) -> Iterator[str]:
        is_conll, by_line = self._format == Format.conllu, self._format not in (Format.conllu, Format.text)
        room, was_filled, has_rows = _CONLL_CHARACTERS if is_conll else _TEXT_CHARACTERS, False, False
        for line in lines:
            yield line
            self._lines += 1
            self._characters += len(line) + 1
            room -= len(line) + 1
            is_filled = bool(line.strip())
            self._units += is_filled if by_line else was_filled and not is_filled
            if room <= 0 and (by_line or not is_filled):
                return
            if is_conll and not has_rows and self._columns.is_comment(line):
                self._follow(*split_comment(line))
            else:
                has_rows = is_filled
            was_filled = is_filled

    def _follow(self, key: str, value: str) -> None:
        if key == DECLARATION:
            with suppress(InputError):  # The reader of this part refuses it, by line.
                self._columns = Columns.declared(value)
