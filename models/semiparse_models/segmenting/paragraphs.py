"""Splits lines into paragraphs by fixed rules: blank lines, Unicode separators, list items and headings."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from semiparse_models.treebank.characters import (
    INVISIBLE,
    UNSPACED_SCRIPTS,
    ZERO_WIDTH_SPACE,
    strip_invisible,
)

_SEPARATORS = "\u2029\f"
_VISIBLE = re.compile(rf"[^\s{INVISIBLE}{ZERO_WIDTH_SPACE}]")
_BULLET = re.compile(r"\s*[•‣◦▪●■]\s*\S")
_ITEM = re.compile(r"\s*(?:[-*+]|\d{1,3}[.)])\s+\S")  # Wrapped prose can also start like this.

_MARKDOWN_HEADING = re.compile(r"#{1,6} ")
_RULE = re.compile(r"([-=~*_])\1{2,}")
# These two are matched backwards, from a line's end.
_ENDS_IN_WORD = regex.compile(r"""(?r)[\p{L}\p{M}\p{N}][)\]"'”’»*_]*""")
_ENDS_SENTENCE = regex.compile(r"""(?r)\p{Sentence_Terminal}[)\]"'”’»]*""")
_LETTER = regex.compile(r"\p{L}")
_WORD = regex.compile(rf"[{UNSPACED_SCRIPTS}]|[^\s{UNSPACED_SCRIPTS}]*")
_SHORT_LINE_RATIO = 0.75  # Of the wrap width. It is below 1 because hand-wrapped lines are ragged.
_NARROW_MARGIN = 40


class Line(NamedTuple):
    text: str
    start: int
    """Its character offset in the input, counting each line end as one character."""
    number: int
    is_short: bool = False
    """Whether it ends early without final punctuation, which suggests the end of a sentence."""
    is_sentence: bool = False
    """Whether it is a paragraph of one sentence."""


def read_paragraphs(lines: Iterable[str], first_line: int = 1, offset: int = 0) -> Iterator[Line | None]:
    """Yield the non-blank lines, with at least one `None` after each paragraph."""
    return _split_headings(_split_list_items(_split_unicode_lines(_numbered(lines, first_line, offset))))


def line_by_line(lines: Iterable[str], first_line: int = 1, offset: int = 0) -> Iterator[Line | None]:
    """Yield each line as a paragraph of one sentence."""
    for line in _numbered(lines, first_line, offset):
        yield from (line._replace(is_sentence=True), None)


def _split_headings(lines: Iterable[Line | None]) -> Iterator[Line | None]:
    """Make each heading a paragraph of its own, and flag the other short lines."""
    with_texts = ((line, strip_invisible(line.text.strip()) if line else "") for line in chain([None], lines))
    before = ""  # The previous line, if it is in the same paragraph.
    for (line, text), (following, after) in pairwise(with_texts):
        if line:
            is_short = _is_short(before, text, after)
            if _is_heading(before, text, after, is_short):
                yield from (None, line._replace(is_sentence=True), None)
                text = ""
            else:
                yield line._replace(is_short=is_short)
        if following is None:
            yield None
        before = text


def _is_heading(before: str, line: str, after: str, is_short: bool) -> bool:
    if _RULE.fullmatch(line):
        return True
    may_start = not before or bool(_ENDS_SENTENCE.match(before))
    if line.startswith("# "):  # It may also be wrapped prose, or one line of a wrapped comment.
        return may_start and not before.startswith("# ") and not after.startswith("# ")
    if _MARKDOWN_HEADING.match(line):
        return True
    is_title = _RULE.fullmatch(after) or (is_short and _is_capitalised(line))
    return bool(may_start and is_title and _ENDS_IN_WORD.match(line))


def _is_short(before: str, line: str, after: str) -> bool:
    """Whether the next word would easily have fitted on the line. The neighbours give the wrap width."""
    if not after or _first_letter(after).islower() or not _ENDS_IN_WORD.match(line):
        return False
    margin = max((len(each) for each in (before, after) if _first_word(each) != each), default=0)
    if not before and " " in after and _ENDS_SENTENCE.match(after):  # A last line does not reach the margin.
        margin = max(margin, _NARROW_MARGIN)
    return len(line) + 1 + len(_first_word(after)) <= _SHORT_LINE_RATIO * margin


def _is_capitalised(line: str) -> bool:
    return "".join(map(_first_letter, line.split())).isupper()


def _first_word(line: str) -> str:
    return _WORD.match(line)[0]


def _first_letter(text: str) -> str:
    return match[0] if (match := _LETTER.search(text)) else ""


def _split_list_items(lines: Iterable[Line]) -> Iterator[Line | None]:
    previous, in_list = "", False
    undecided: Line | None = None  # It is an item only if the next line is one too, or is indented.
    for line in lines:
        is_blank, may_be_item = not _VISIBLE.search(line.text), _ITEM.match(line.text)
        if undecided:
            if may_be_item or (not is_blank and _indent(line) > _indent(undecided)):
                in_list = True
                yield None
            yield undecided
            undecided = None
        if _BULLET.match(line.text) or (may_be_item and (in_list or previous.rstrip()[-1:] in ":.!?")):
            in_list = True
            yield None
        elif may_be_item and line.text[-1] not in _SEPARATORS:
            undecided = line
        if not is_blank and not undecided:
            yield line
        previous = line.text
        if is_blank or line.text[-1] in _SEPARATORS:
            previous, in_list = "", False
            yield None
    yield from (undecided, None)


def _numbered(lines: Iterable[str], first_line: int, offset: int) -> Iterator[Line]:
    for number, text in enumerate(lines, first_line):
        yield Line(text + "\n", offset, number)
        offset += len(text) + 1


def _split_unicode_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """Split again at Unicode's other line boundaries, such as U+2028."""
    for whole, start, number, *_ in lines:
        for text in whole.splitlines(keepends=True):
            yield Line(text, start, number)
            start += len(text)


def _indent(line: Line) -> int:
    return len(line.text) - len(line.text.lstrip())
