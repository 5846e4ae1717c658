"""Where paragraphs end: at blank lines, at Unicode's separators, before list items, and around headings."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from semiparse_models.treebank.characters import INVISIBLE, UNSPACED, ZERO_WIDTH_SPACE, visible

_SEPARATORS = "\u2029\f"
_FILLED = re.compile(rf"[^\s{INVISIBLE}{ZERO_WIDTH_SPACE}]")
_BULLET = re.compile(r"\s*[•‣◦▪●■]\s*\S")
_ITEM = re.compile(r"\s*(?:[-*+]|\d{1,3}[.)])\s+\S")  # Wrapped prose may start a line so too.

_MARKDOWN_HEADING = re.compile(r"#{1,6} ")
_RULE = re.compile(r"([-=~*_])\1{2,}")
# These two are matched backwards, from a line's end.
_UNFINISHED = regex.compile(r"""(?r)[\p{L}\p{M}\p{N}][)\]"'”’»*_]*""")
_FINISHED = regex.compile(r"""(?r)\p{Sentence_Terminal}[)\]"'”’»]*""")
_LETTER = regex.compile(r"\p{L}")
_WORD = regex.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]*")
_SHORT = 0.75  # Of the margin. Lines that were wrapped by eye, or in a proportional font, are ragged.
_NARROW_MARGIN = 40


class Line(NamedTuple):
    text: str
    start: int
    """Its offset, where one character parts two of the input's lines."""
    number: int
    is_short: bool = False
    """Whether it has no final punctuation, and yet was not wrapped. It is then likely to end a sentence."""
    is_sentence: bool = False
    """Whether it is a paragraph of one sentence."""


def read_paragraphs(lines: Iterable[str], first_line: int = 1, offset: int = 0) -> Iterator[Line | None]:
    """The lines that are not blank, with one `None` or more after each paragraph."""
    return _with_headings_apart(_with_items_apart(_split(_numbered(lines, first_line, offset))))


def line_by_line(lines: Iterable[str], first_line: int = 1, offset: int = 0) -> Iterator[Line | None]:
    """Each line as a paragraph, whatever is in it."""
    for line in _numbered(lines, first_line, offset):
        yield from (line._replace(is_sentence=True), None)


def _with_headings_apart(lines: Iterable[Line | None]) -> Iterator[Line | None]:
    before = ""  # The line above, if it is in the same paragraph.
    for line, following in pairwise(chain([None], lines)):
        text, after = (visible(each.text.strip()) if each else "" for each in (line, following))
        if line and _is_heading(before, text, after):
            yield from (None, line._replace(is_sentence=True), None)
            text = ""
        elif line:
            yield line._replace(is_short=_is_short(before, text, after))
        if following is None:
            yield None
        before = text


def _is_heading(before: str, line: str, after: str) -> bool:
    if _RULE.fullmatch(line):
        return True
    may_start = not before or bool(_FINISHED.match(before))
    if line.startswith("# "):  # It may also be wrapped prose, or one line of a wrapped comment.
        return may_start and not before.startswith("# ") and not after.startswith("# ")
    if _MARKDOWN_HEADING.match(line):
        return True
    is_title = _RULE.fullmatch(after) or (_is_short(before, line, after) and _is_capitalised(line))
    return bool(may_start and is_title and _UNFINISHED.match(line))


def _is_short(before: str, line: str, after: str) -> bool:
    """Whether the next word would have fitted on it with room to spare. Its neighbours show the margin."""
    if not after or _initial(after).islower() or not _UNFINISHED.match(line):
        return False
    margin = max((len(each) for each in (before, after) if _first_word(each) != each), default=0)
    if not before and " " in after and _FINISHED.match(after):  # A last line does not reach the margin.
        margin = max(margin, _NARROW_MARGIN)
    return len(line) + 1 + len(_first_word(after)) <= _SHORT * margin


def _is_capitalised(line: str) -> bool:
    return "".join(map(_initial, line.split())).isupper()


def _first_word(line: str) -> str:
    return _WORD.match(line)[0]


def _initial(text: str) -> str:
    return found[0] if (found := _LETTER.search(text)) else ""


def _with_items_apart(lines: Iterable[Line]) -> Iterator[Line | None]:
    previous, in_list = "", False
    doubtful: Line | None = None  # It is an item only if the next line is one too, or is indented.
    for line in lines:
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


def _numbered(lines: Iterable[str], first_line: int, offset: int) -> Iterator[Line]:
    for number, text in enumerate(lines, first_line):
        yield Line(text + "\n", offset, number)
        offset += len(text) + 1


def _split(lines: Iterable[Line]) -> Iterator[Line]:
    """At Unicode's other line ends."""
    for whole, start, number, *_ in lines:
        for text in whole.splitlines(keepends=True):
            yield Line(text, start, number)
            start += len(text)


def _indent(line: Line) -> int:
    return len(line.text) - len(line.text.lstrip())
