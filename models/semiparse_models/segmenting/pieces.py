"""Pre-tokenization: splits paragraphs into pieces, and groups the pieces into the segmenter's input windows.

A *character* here is a grapheme cluster. A *piece* is a run of letters, a run of digits, or a repeated
symbol. Pieces only shorten the BiLSTM's input: a token may end after any character.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from semiparse_models.segmenting.paragraphs import line_by_line, read_paragraphs
from semiparse_models.segmenting.urls import find_urls
from semiparse_models.treebank.characters import INVISIBLE, UNSPACED_SCRIPTS, ZERO_WIDTH_SPACE

_LONGEST_PIECE = 40
_SLICE = 500
_CACHED_CHUNKS = 2**15

_CHUNK = regex.compile(rf"[^\s\x1c-\x1f{ZERO_WIDTH_SPACE}]+")
_CHARACTER = regex.compile(rf"[{INVISIBLE}]*\X[{INVISIBLE}]*+")
# In the scripts that are written without spaces, a run would be a whole clause.
_LETTER = rf"(?![{UNSPACED_SCRIPTS}])\p{{L}}"
_RUNS = [
    rf"(?:(?=[{INVISIBLE}]*+{kind}){_CHARACTER.pattern}){{1,{_LONGEST_PIECE}}}" for kind in (_LETTER, r"\d")
]
_REPEATS = rf"(?:([!-~])(?=\1)){{0,{_LONGEST_PIECE - 1}}}{_CHARACTER.pattern}"
_PIECE = regex.compile("|".join([*_RUNS, _REPEATS]))

_Run = tuple[tuple[str, ...], int, int]  # Characters, length, and the end of its URL in the chunk (or 0).


_WINDOW_PIECES = 256
_CONTEXT_PIECES = 24


class Gap(IntEnum):
    """What separates a piece from the next."""

    NONE = 0
    SPACE = 1
    PARAGRAPH = 2


class Piece(NamedTuple):
    characters: tuple[str, ...]
    gap: Gap
    start: int
    line: int
    url_end: int = 0
    """The end offset of the URL or e-mail address that contains it, or 0."""
    ends_short_line: bool = False


def pieces_of(text: str, start: int = 0, line: int = 1) -> Iterator[Piece]:
    """Split one line, which begins at offset `start`. Invisible characters alone count as white space."""
    for chunk in _CHUNK.finditer(text):
        position, end = start + chunk.start(), start + chunk.end()
        for characters, size, url_end in (
            _short_runs(chunk[0]) if end - position <= _LONGEST_PIECE else _runs(chunk[0])
        ):
            gap = Gap.SPACE if position + size == end else Gap.NONE
            yield Piece(characters, gap, position, line, url_end and start + chunk.start() + url_end)
            position += size


def _runs(chunk: str) -> Iterator[_Run]:
    """Split text that has no white space. No run crosses the boundary of a URL."""
    if not chunk.strip(INVISIBLE):
        return
    bounds = [0, *chain.from_iterable(find_urls(chunk)), len(chunk)]
    for index, (done, end) in enumerate(pairwise(bounds)):
        while done < end:
            # A slice at a time, because matching graphemes is quadratic in a long run of flags or accents.
            runs = [run[0] for run in _PIECE.finditer(chunk[done : min(done + _SLICE, end)])]
            if done + _SLICE < end and len(runs) > 1:
                runs.pop()  # It may go on in the next slice.
            for run in runs:
                yield (
                    tuple(run if run.isascii() else _CHARACTER.findall(run)),
                    len(run),
                    end if index % 2 else 0,
                )
                done += len(run)


@lru_cache(_CACHED_CHUNKS)
def _short_runs(chunk: str) -> Iterable[_Run]:
    if chunk.isascii() and chunk.isalpha():  # Most chunks, and far faster than matching graphemes.
        return ((tuple(chunk), len(chunk), 0),)
    return tuple(_runs(chunk))


class Window(NamedTuple):
    """Consecutive pieces of one paragraph, which the segmenter reads at once."""

    pieces: Sequence[Piece]
    core: range
    """The pieces whose predictions are used. The others are only context."""
    starts_paragraph: bool
    is_sentence: bool = False
    """Whether the paragraph is known to be one sentence."""


def read_windows(
    lines: Iterable[str], first_line: int = 1, offset: int = 0, by_line: bool = False
) -> Iterator[Window]:
    """Yield the windows of a text. They depend only on their paragraph, not on how the input arrives."""
    pending: list[Piece] = []
    first, is_sentence = 0, False
    for line in (line_by_line if by_line else read_paragraphs)(lines, first_line, offset):
        if line is None:
            if pending:
                pending[-1] = pending[-1]._replace(gap=Gap.PARAGRAPH)
                yield Window(pending, range(first, len(pending)), not first, is_sentence)
            pending, first = [], 0
            continue
        is_sentence = line.is_sentence
        for piece in pieces_of(line.text, line.start, line.number):
            if len(pending) == first + _WINDOW_PIECES + _CONTEXT_PIECES:
                yield Window(pending, range(first, first + _WINDOW_PIECES), not first, is_sentence)
                pending, first = pending[-2 * _CONTEXT_PIECES :], _CONTEXT_PIECES
            pending.append(piece)
        if line.is_short:
            pending[-1] = pending[-1]._replace(ends_short_line=True)
