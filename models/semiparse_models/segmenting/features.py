"""The segmenter's hashed features of pieces and characters. Trained weights depend on every detail here."""

import struct
import unicodedata
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import chain
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from semiparse_models.segmenting.pieces import Gap, Window
from semiparse_models.treebank.characters import fold, strip_invisible

UNKNOWN_GAP = len(Gap)
GROUPS = 4  # Groups of piece features: the whole piece, prefixes, suffixes, and bigrams with its neighbours.
WORD_COLUMNS, PAIR_COLUMNS = slice(0, 2), slice(12, 14)
_WORD, _SHAPE = 0, 2
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CACHED_CHARACTERS = 2**14

Hashes = NDArray[np.uint64]


class Features(NamedTuple):
    """The features of several windows, concatenated."""

    pieces: NDArray[np.int64]  # pieces, GROUPS × 4
    characters: NDArray[np.int64]  # characters, 8
    sizes: NDArray[np.int64]  # The number of characters in each piece.
    before: NDArray[np.int64]  # The gaps around each piece.
    after: NDArray[np.int64]


def features_of(windows: Sequence[Window]) -> Features:
    pieces = [piece.characters for window in windows for piece in window.pieces]
    sizes = np.array(list(map(len, pieces)))
    firsts = np.cumsum([0, *(len(window.pieces) for window in windows[:-1])])
    after = np.array([piece.gap for window in windows for piece in window.pieces], np.int64)
    before = np.roll(after, 1)
    before[firsts] = [Gap.PARAGRAPH if window.starts_paragraph else UNKNOWN_GAP for window in windows]

    codes = np.frombuffer(b"".join(map(_codes, chain.from_iterable(pieces))), "<u4").astype(np.uint64)
    hasher = _NGramHasher(codes.reshape(-1, 3), sizes)
    unary = hasher.piece_features()
    pairs = []
    for feature in (unary[_WORD], unary[_SHAPE]):
        previous, following = np.roll(feature, 1), np.roll(feature, -1)
        previous[firsts] = following[firsts - 1] = 0
        pairs += [_combine(previous, before, feature), _combine(following, after, feature)]
    piece_features = _salted([*unary, *pairs], first_slot=0)
    character_features = _salted(hasher.character_features(after, firsts - 1), piece_features.shape[1])
    return Features(piece_features, character_features, sizes, before, after)


@lru_cache(_CACHED_CHARACTERS)
def _codes(character: str) -> bytes:
    """Hashes of the character, of its folded form, and of its Unicode category."""
    form = strip_invisible(character)
    views = form, fold(form), unicodedata.category(form[0])
    return struct.pack("<3I", *(crc32(view.encode(errors="replace")) for view in views))


class _NGramHasher:
    """Hashes character n-grams within pieces. Its arrays have one entry per character."""

    def __init__(self, codes: Hashes, sizes: NDArray[np.int64]) -> None:
        (self._forms, self._folded, self._categories), self._sizes = codes.T, sizes
        self._firsts = np.cumsum(sizes) - sizes
        self._behind = np.arange(len(codes)) - np.repeat(self._firsts, sizes)
        self._ahead = np.repeat(sizes, sizes) - 1 - self._behind
        # Each term includes its distance from the piece's end, so a difference of sums hashes a suffix.
        sums = np.cumsum(_mix(_combine(self._folded, self._ahead)))
        totals = sums[self._firsts + sizes - 1]
        self._suffixes = np.repeat(totals, sizes) - sums
        self._words = np.diff(totals, prepend=np.uint64(0))

    def piece_features(self) -> list[Hashes]:
        first, last = self._firsts, self._firsts + self._sizes - 1
        forms, categories = self._forms, self._categories
        shapes = _combine(categories[first], self._shifted(categories, 1)[first], categories[last])
        starts = [forms[first], *(self._ngram(0, reach)[first] for reach in (1, 2, 3))]
        ends = [forms[last], *(self._ngram(-reach, 0)[last] for reach in (1, 2))]
        return [
            self._words,
            self._words,
            shapes,
            categories[first],
            *starts,
            *ends,
            _combine(shapes, self._sizes.clip(max=8)),
        ]

    def character_features(self, gaps: NDArray[np.int64], last_pieces: NDArray[np.int64]) -> list[Hashes]:
        """Features of the position after each character. The last two see into the next piece."""
        in_word = _combine(np.repeat(self._words, self._sizes), self._behind)
        ngrams = [self._ngram(*reach) for reach in [(0, 0), (-2, 0), (1, 2), (-1, 3)]]
        gap, has_next = np.repeat(gaps, self._sizes) * (self._ahead == 0), np.ones(len(self._folded), bool)
        has_next[(self._firsts + self._sizes - 1)[last_pieces]] = False
        pairs = [
            _combine(each, gap, np.roll(each, -1) * has_next) for each in (self._folded, self._categories)
        ]
        return [in_word, self._suffixes, *ngrams, *pairs]

    def _ngram(self, first: int, last: int) -> Hashes:
        return _combine(*(self._shifted(self._folded, offset) for offset in range(first, last + 1)))

    def _shifted(self, values: Hashes, offset: int) -> Hashes:
        """For each character, the value `offset` characters away, or 0 if that is outside the piece."""
        return np.roll(values, -offset) * ((offset <= self._ahead) & (-offset <= self._behind))


def _combine(*parts: NDArray[np.integer]) -> Hashes:
    return reduce(
        lambda combined, part: combined * _MULTIPLIER + part, (part.astype(np.uint64) for part in parts)
    )


def _mix(hashes: Hashes) -> Hashes:
    for shift in (32, 29):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * _MULTIPLIER
    return hashes


def _salted(columns: Sequence[Hashes], first_slot: int) -> NDArray[np.int64]:
    """Mix each column with its own salt, so that equal hashes in two columns get unrelated buckets."""
    slots = np.arange(first_slot, first_slot + len(columns), dtype=np.uint64) << np.uint64(40)
    return (_mix(np.column_stack(columns) + slots) >> np.uint64(32)).astype(np.int64)
