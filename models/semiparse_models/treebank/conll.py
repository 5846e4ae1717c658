"""A lossless reader of CoNLL-U and CoNLL-X. The writer is `str(sentence)`."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from semiparse_models.errors import InputError
from semiparse_models.storage.files import display_name, read_lines
from semiparse_models.treebank.sentence import COLUMNS, ID, Sentence


def read_treebank(path: Path, encoding: str | None = None) -> list[Sentence]:
    """All the sentences of a file that have words."""
    return [sentence for sentence in read_conll(read_lines(path, encoding), display_name(path)) if sentence]


def read_conll(lines: Iterable[str], source: str) -> Iterator[Sentence]:
    """Each block of lines as a sentence. A block of comments alone is a sentence with no words."""
    block: list[str] = []
    word_lines: list[int] = []
    for number, line in enumerate(chain(lines, [""]), 1):
        if line.strip():
            try:
                if not line.startswith("#") and _is_word(line, expected=len(word_lines) + 1):
                    word_lines.append(len(block))
            except InputError as fault:
                raise InputError(f"{source}, line {number}: {fault}") from None
            block.append(line)
        elif block:
            yield Sentence(block, word_lines, source, number - len(block))
            block, word_lines = [], []


def _is_word(line: str, expected: int) -> bool:
    """Whether a line is word number `expected`, as opposed to a multiword token or an empty node."""
    fields = line.split("\t")
    if len(fields) != len(COLUMNS):
        raise InputError(_column_fault(line, len(fields)))
    if fields[ID] == str(expected):
        return True
    try:
        identifier = parse_id_value(fields[ID])
    except (ParseException, ValueError):
        identifier = None
    if isinstance(identifier, tuple):
        return False
    if identifier == 1:
        raise InputError("word IDs restart without a blank line")
    raise InputError(f"the ID is {fields[ID][:20]!r} where {expected} is expected")


def _column_fault(line: str, count: int) -> str:
    if count > 1:
        return f"{count} columns where {len(COLUMNS)} are expected"
    pieces = line.split(maxsplit=len(COLUMNS))
    if len(pieces) >= len(COLUMNS) and pieces[ID][0].isdigit():
        return "columns are separated by spaces, not tabs"
    return f"1 column where {len(COLUMNS)} are expected (to parse plain text, give --format text or tokens)"
