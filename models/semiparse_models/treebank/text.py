"""Input that is not yet in columns: a sentence a line, or running text.

Sentences are found by sentencex and words by spaCy's rules for English, which split as the English
treebanks do (`ca n't`, `well - known`).
"""

import re
import threading
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, lru_cache
from itertools import accumulate, chain
from typing import Any

import sentencex

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.treebank.columns import BLANK
from semiparse_models.treebank.sentence import Sentence

_LONGEST_SPLIT = 200  # spaCy takes quadratic time on a run of characters without a space.
_BUFFER_CHARACTERS = 10_000
_spacy_lock = threading.Lock()  # One thread's memory zone would free the strings of another's.


def read_tokens(lines: Iterable[str], source: str) -> Iterator[Sentence]:
    """A sentence for each line that is not blank."""
    filled = ((line, text) for line, text in enumerate(lines, 1) if text.strip())
    for number, (line, text) in enumerate(filled, 1):
        _check_size(text, source, line)
        words = text.split()
        yield Sentence.from_words(words, source, line, _comments(number, " ".join(words)))


def read_text(lines: Iterable[str], source: str) -> Iterator[Sentence]:
    """The sentences of running text. A blank line always ends one; a single line break is a space."""
    for number, (line, text) in enumerate(_sentences(lines, source), 1):
        _check_size(text, source, line)
        words, spaces = split_words(text)
        misc = [BLANK if space else "SpaceAfter=No" for space in spaces]
        yield Sentence.from_words(words, source, line, _comments(number, text.strip()), misc)


def split_words(text: str) -> tuple[list[str], list[bool]]:
    """The words of one sentence, and whether a space follows each."""
    words: list[str] = []
    spaces: list[bool] = []
    for chunk in re.finditer(r"\S+", text):
        pieces = _split_chunk(chunk[0]) if len(chunk[0]) <= _LONGEST_SPLIT else [chunk[0]]
        words += pieces
        spaces += [False] * (len(pieces) - 1) + [chunk.end() < len(text)]
    return words, spaces


def _comments(number: int, text: str) -> list[str]:
    return [f"# sent_id = {number}", f"# text = {text}"]


def _check_size(text: str, source: str, line: int) -> None:
    if len(text) > limits.CHARACTERS or len(text.split(maxsplit=limits.LINES)) > limits.LINES:
        raise InputError(
            f"{source}, line {line}: the sentence is over the limit of {limits.LINES:,} words or "
            f"{limits.CHARACTERS:,} characters"
        )


def _sentences(lines: Iterable[str], source: str) -> Iterator[tuple[int, str]]:
    """Each sentence's first line, and its text with the space after it, if it has one."""
    pending: list[tuple[int, str]] = []
    size, limit = 0, _BUFFER_CHARACTERS
    for number, line in enumerate(chain(lines, [""]), 1):
        if line.strip():
            pending.append((number, re.sub(r"\s+", " ", line.strip()) + " "))
            size += len(line)
            if size > limit:
                # The last sentence may go on. If it is all there is, doubling keeps the work linear.
                *complete, unfinished = _segment(pending)
                yield from complete
                _check_size(unfinished[1], source, unfinished[0])
                pending, size = [unfinished], len(unfinished[1])
                limit = min(max(_BUFFER_CHARACTERS, 2 * size), limits.CHARACTERS)
        elif pending:
            yield from _segment(pending)
            pending, size, limit = [], 0, _BUFFER_CHARACTERS


def _segment(lines: list[tuple[int, str]]) -> list[tuple[int, str]]:
    """Cut numbered lines into numbered sentences. Only the cuts come from sentencex, so no text is lost."""
    text = "".join(line for _, line in lines)
    line_ends = list(accumulate(len(line) for _, line in lines))
    starts, searched = {0}, 0
    for sentence in filter(None, map(str.strip, sentencex.segment("en", text))):
        if (start := text.find(sentence, searched)) >= 0:
            starts.add(start)
            searched = start + len(sentence)
    cuts = sorted(starts)
    ends = [*cuts[1:], len(text)]
    return [
        (lines[bisect_right(line_ends, cut)][0], text[cut:end]) for cut, end in zip(cuts, ends, strict=True)
    ]


@lru_cache(2**15)
def _split_chunk(chunk: str) -> list[str]:
    with _spacy_lock, _english().memory_zone():  # Otherwise spaCy remembers every word that it has met.
        return [token.text for token in _english().tokenizer(chunk)]


@cache
def _english() -> Any:
    import spacy  # Importing it takes a second, and only raw text needs it.

    return spacy.blank("en")
