"""Reads and writes CoNLL-U, CoNLL-U Plus and CoNLL-X without loss: `str(sentence)` gives the lines back."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.files.reading import display_name, read_lines
from semiparse_models.treebank.sentence import (
    BLANK,
    GLOBAL_COLUMNS,
    HEAD,
    ID,
    STANDARD_COLUMNS,
    Columns,
    Sentence,
    split_comment,
)

_SHORT_WIDTH = 8  # CoNLL-X without PHEAD and PDEPREL.
_MARKUP = re.compile(r"\s*<[/?!]?[A-Za-z\[-]")


def read_conll_file(path: Path, encoding: str | None = None) -> Iterator[Sentence]:
    return read_conll(read_lines(path, encoding), display_name(path))


def read_treebank(path: Path, encoding: str | None = None) -> list[Sentence]:
    """All the sentences of a file that have words."""
    return list(filter(None, read_conll_file(path, encoding)))


def require_treebank(path: Path, encoding: str | None = None) -> list[Sentence]:
    """As `read_treebank`, but raise `InputError` if the file has no sentences."""
    if not (sentences := read_treebank(path, encoding)):
        raise InputError(f"{path}: there are no sentences")
    return sentences


def read_conll(
    lines: Iterable[str], source: str, first_line: int = 1, columns: Columns = STANDARD_COLUMNS
) -> Iterator[Sentence]:
    """Yield a sentence for each block of lines. A block with only comments has no words."""
    block = _Block(columns)
    for number, line in enumerate(chain(lines, [""]), first_line):
        if line.strip():
            try:
                block.add(line)
            except InputError as error:
                raise InputError(f"{source}, line {number}: {error}") from None
        elif block.lines:
            start = number - len(block.lines)
            if block.short_rows and block.fills_last_columns:
                message = f"{_SHORT_WIDTH} columns where {len(block.columns.names)} are expected"
                raise InputError(f"{source}, line {start + block.short_rows[0]}: {message}")
            yield Sentence(block.lines, block.word_lines, source, start, block.columns)
            block = _Block(block.columns)


def write_conll(sentences: Iterable[Sentence], stream: TextIO) -> None:
    """Write sentences in any order, repeating `# global.columns` wherever the columns change."""
    names = STANDARD_COLUMNS.names
    for sentence in sentences:
        if sentence.columns.names != names and sentence.comment(GLOBAL_COLUMNS) is None:
            stream.write(f"# {GLOBAL_COLUMNS} = {' '.join(sentence.columns.names)}\n")
        stream.write(str(sentence))
        names = sentence.columns.names


class _Block:
    """Collects and validates the lines of one sentence."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.lines: list[str] = []
        self.word_lines: list[int] = []
        self.short_rows: list[int] = []
        self.fills_last_columns = False
        self._characters = 0

    def add(self, line: str) -> None:
        self._characters += len(line)
        if self._characters > limits.CHARACTERS or len(self.lines) == limits.LINES:
            raise InputError(
                f"the sentence is over the limit of {limits.LINES:,} lines or {limits.CHARACTERS:,} "
                "characters; a blank line ends a sentence"
            )
        if not self.columns.is_comment(line):
            self._add_row(line)
        elif not self.word_lines and (comment := split_comment(line))[0] == GLOBAL_COLUMNS:
            self.columns = Columns.parse(comment[1])
        self.lines.append(line)

    def _add_row(self, line: str) -> None:
        names, fields = self.columns.names, self.columns.split(line)
        if not _has_width(line, len(names)):
            if not self._is_short(line, fields):
                raise InputError(_width_error(line, len(names)))
            self.short_rows.append(len(self.lines))
        if _is_word(line, fields[names.index(ID)], expected=len(self.word_lines) + 1):
            self.word_lines.append(len(self.lines))
        self.fills_last_columns = self.fills_last_columns or line.rstrip().count("\t") >= _SHORT_WIDTH

    def _is_short(self, line: str, fields: list[str]) -> bool:
        if self.columns.is_declared:
            return False
        head = fields[self.columns.names.index(HEAD)].strip()  # Other formats have eight columns too.
        return _has_width(line, _SHORT_WIDTH) and (head.removeprefix("-").isdecimal() or head in ("", BLANK))


def _has_width(line: str, width: int) -> bool:
    """Whether the line has `width` fields, ignoring any extra trailing tabs."""
    return line.rstrip().count("\t") < width <= line.count("\t") + 1


def _is_word(line: str, identifier: str, expected: int) -> bool:
    """Whether a line is word number `expected`, as opposed to a multiword token or an empty node."""
    if identifier == str(expected):
        return True
    try:
        value = parse_id_value(identifier)
    except (ParseException, ValueError):
        value = None
    if isinstance(value, tuple):
        return False
    if value == 1:
        raise InputError("word IDs restart without a blank line")
    hint = "; is there a blank line inside the sentence?" if value and expected == 1 else ""
    raise InputError(
        _markup_error(line) or f"the ID is {identifier[:20]!r} where {expected} is expected{hint}"
    )


def _width_error(line: str, width: int) -> str:
    if message := _markup_error(line):
        return message
    if "\t" in line:
        count, hint = line.count("\t") + 1, ""
        if count > width:
            hint = f" (name other columns in a first line, `# {GLOBAL_COLUMNS} = ID FORM ...`)"
        elif count == _SHORT_WIDTH:
            hint = " (the short form of CoNLL-X needs a number in column 7, HEAD)"
        return f"{count} columns where {width} are expected{hint}"
    pieces = line.split(maxsplit=width)
    if len(pieces) >= min(width, _SHORT_WIDTH) and pieces[0].isdecimal():
        return "columns are separated by spaces, not tabs"
    if line.lstrip().startswith('{"'):
        return "this looks like JSON: to parse JSON Lines, give --format jsonl"
    return f"1 column where {width} are expected (to parse plain text, give --format text or tokens)"


def _markup_error(line: str) -> str | None:
    if not _MARKUP.match(line):
        return None
    return f"{line.strip()[:30]!r} is markup, not CoNLL: remove such lines, or make them comments with #"
