"""Text as characters, in pieces: a run of letters, a run of digits, or one sign and its repeats.

A character is what a reader sees as one, with its accents and joiners. A token may end after any of them.
Pieces only let the network take in a sentence in fewer steps.
"""

from collections.abc import Iterable, Iterator
from enum import IntEnum
from functools import lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import regex

from semiparse_models.segmenting.addresses import addresses_in
from semiparse_models.treebank.characters import INVISIBLE, UNSPACED, ZERO_WIDTH_SPACE

_LONGEST_PIECE = 40
_SLICE = 500
_CACHED_CHUNKS = 2**15

_CHUNK = regex.compile(rf"[^\s\x1c-\x1f{ZERO_WIDTH_SPACE}]+")
_CHARACTER = regex.compile(rf"[{INVISIBLE}]*\X[{INVISIBLE}]*+")
# In the scripts that are written without spaces, a run would be a whole clause.
_LETTER = rf"(?![{UNSPACED}])\p{{L}}"
_RUNS = [
    rf"(?:(?=[{INVISIBLE}]*+{kind}){_CHARACTER.pattern}){{1,{_LONGEST_PIECE}}}" for kind in (_LETTER, r"\d")
]
_REPEATS = rf"(?:([!-~])(?=\1)){{0,{_LONGEST_PIECE - 1}}}{_CHARACTER.pattern}"
_PIECE = regex.compile("|".join([*_RUNS, _REPEATS]))

_Run = tuple[
    tuple[str, ...], int, int
]  # Its characters, its length, and where in the chunk its address ends.


class Gap(IntEnum):
    NONE = 0
    SPACE = 1
    PARAGRAPH = 2


class Piece(NamedTuple):
    characters: tuple[str, ...]
    gap: Gap
    """What follows it."""
    start: int
    line: int
    address: int = 0
    """If it is in a URL or an e-mail address, the offset where that ends."""
    ends_short_line: bool = False


def pieces_of(text: str, start: int = 0, line: int = 1) -> Iterator[Piece]:
    """For one line, which begins at the offset `start`. Invisible characters alone count as white space."""
    for chunk in _CHUNK.finditer(text):
        position, end = start + chunk.start(), start + chunk.end()
        for characters, size, address in (
            _short_runs(chunk[0]) if end - position <= _LONGEST_PIECE else _runs(chunk[0])
        ):
            gap = Gap.SPACE if position + size == end else Gap.NONE
            yield Piece(characters, gap, position, line, address and start + chunk.start() + address)
            position += size


def _runs(chunk: str) -> Iterator[_Run]:
    """None reaches into an address, or out of one."""
    if not chunk.strip(INVISIBLE):
        return
    bounds = [0, *chain.from_iterable(addresses_in(chunk)), len(chunk)]
    for index, (done, end) in enumerate(pairwise(bounds)):
        while done < end:
            # A slice at a time: finding the characters in a long row of flags or of accents is quadratic.
            runs = [run[0] for run in _PIECE.finditer(chunk[done : min(done + _SLICE, end)])]
            if done + _SLICE < end and len(runs) > 1:
                runs.pop()  # It may go on in the next slice.
            for run in runs:
                yield tuple(_CHARACTER.findall(run)), len(run), end if index % 2 else 0
                done += len(run)


@lru_cache(_CACHED_CHUNKS)
def _short_runs(chunk: str) -> Iterable[_Run]:
    return tuple(_runs(chunk))
