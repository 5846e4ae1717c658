"""Where paragraphs end: at blank lines, at Unicode's separators, and before the items of a list."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from semiparse_models.treebank.characters import INVISIBLE, ZERO_WIDTH_SPACE

_SEPARATORS = "\u2029\f"
_FILLED = re.compile(rf"[^\s{INVISIBLE}{ZERO_WIDTH_SPACE}]")
_BULLET = re.compile(r"\s*[•‣◦▪●■]\s*\S")
_ITEM = re.compile(r"\s*(?:[-*+]|\d{1,3}[.)])\s+\S")  # Wrapped prose may start a line so too.


class Line(NamedTuple):
    text: str
    start: int
    """Its offset, where one character parts two of the input's lines."""
    number: int


def read_paragraphs(lines: Iterable[str]) -> Iterator[Line | None]:
    """The lines that are not blank, with one `None` or more after each paragraph."""
    previous, in_list = "", False
    doubtful: Line | None = None  # It is an item only if the next line is one too, or is indented.
    for line in _lines(lines):
        is_blank, may_be_item = not _FILLED.search(line.text), _ITEM.match(line.text)
        if doubtful:
            if may_be_item or (not is_blank and _indent(line) > _indent(doubtful)):
                in_list = True
                yield None
            yield doubtful
            doubtful = None
        if _BULLET.match(line.text) or (may_be_item and (in_list or previous.rstrip()[-1:] in ":.!?")):
            in_list = True
            yield None
        elif may_be_item and line.text[-1] not in _SEPARATORS:
            doubtful = line
        if not is_blank and not doubtful:
            yield line
        previous = line.text
        if is_blank or line.text[-1] in _SEPARATORS:
            previous, in_list = "", False
            yield None
    yield from (doubtful, None)


def _lines(lines: Iterable[str]) -> Iterator[Line]:
    """Split further, at Unicode's other line ends."""
    start = 0
    for number, line in enumerate(lines, 1):
        for text in (line + "\n").splitlines(keepends=True):
            yield Line(text, start, number)
            start += len(text)


def _indent(line: Line) -> int:
    return len(line.text) - len(line.text.lstrip())
