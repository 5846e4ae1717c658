"""What the segmenter knows of each piece and character, as hashes. Saved weights depend on every detail."""

import struct
import unicodedata
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import chain
from typing import NamedTuple
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from semiparse_models.segmenting.pieces import Gap
from semiparse_models.segmenting.windows import Window
from semiparse_models.treebank.characters import folded, visible

UNSEEN_GAP = len(Gap)
GROUPS = 4  # Of a piece's features: itself, its start, its end, and the pairs with its neighbours.
WORD_COLUMNS, PAIR_COLUMNS = slice(0, 2), slice(12, 14)
_WORD, _SHAPE = 0, 2
_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CACHED_CHARACTERS = 2**14

Hashes = NDArray[np.uint64]


class Features(NamedTuple):
    """Of some windows, one after another."""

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
    before[firsts] = [Gap.PARAGRAPH if window.opens else UNSEEN_GAP for window in windows]

    codes = np.frombuffer(b"".join(map(_codes, chain.from_iterable(pieces))), "<u4").astype(np.uint64)
    spelling = _Spelling(codes.reshape(-1, 3), sizes)
    own = spelling.of_pieces()
    pairs = []
    for feature in (own[_WORD], own[_SHAPE]):
        previous, following = np.roll(feature, 1), np.roll(feature, -1)
        previous[firsts] = following[firsts - 1] = 0
        pairs += [_joined(previous, before, feature), _joined(following, after, feature)]
    of_pieces = _scattered([*own, *pairs], first_slot=0)
    return Features(
        of_pieces, _scattered(spelling.of_places(after, firsts - 1), of_pieces.shape[1]), sizes, before, after
    )


@lru_cache(_CACHED_CHARACTERS)
def _codes(character: str) -> bytes:
    """As it is seen, as it is when folded, and its Unicode category."""
    seen = visible(character)
    views = seen, folded(seen), unicodedata.category(seen[0])
    return struct.pack("<3I", *(crc32(view.encode(errors="replace")) for view in views))


class _Spelling:
    """Hashes of stretches of pieces. Every array has an entry for each character of each piece."""

    def __init__(self, codes: Hashes, sizes: NDArray[np.int64]) -> None:
        (self._seen, self._keys, self._kinds), self._sizes = codes.T, sizes
        self._firsts = np.cumsum(sizes) - sizes
        self._behind = np.arange(len(codes)) - np.repeat(self._firsts, sizes)
        self._ahead = np.repeat(sizes, sizes) - 1 - self._behind
        # Each term knows its distance from the piece's end, so a difference of sums stands for a suffix.
        sums = np.cumsum(_mixed(_joined(self._keys, self._ahead)))
        totals = sums[self._firsts + sizes - 1]
        self._rests = np.repeat(totals, sizes) - sums
        self._words = np.diff(totals, prepend=np.uint64(0))

    def of_pieces(self) -> list[Hashes]:
        first, last, seen, kinds = self._firsts, self._firsts + self._sizes - 1, self._seen, self._kinds
        shapes = _joined(kinds[first], self._near(kinds, 1)[first], kinds[last])
        starts = [seen[first], *(self._stretch(0, reach)[first] for reach in (1, 2, 3))]
        ends = [seen[last], *(self._stretch(-reach, 0)[last] for reach in (1, 2))]
        return [
            self._words,
            self._words,
            shapes,
            kinds[first],
            *starts,
            *ends,
            _joined(shapes, self._sizes.clip(max=8)),
        ]

    def of_places(self, gaps: NDArray[np.int64], last_pieces: NDArray[np.int64]) -> list[Hashes]:
        """For the place after each character. The last two look past its piece, but not past its window."""
        in_word = _joined(np.repeat(self._words, self._sizes), self._behind)
        stretches = [self._stretch(*reach) for reach in [(0, 0), (-2, 0), (1, 2), (-1, 3)]]
        gap, has_next = np.repeat(gaps, self._sizes) * (self._ahead == 0), np.ones(len(self._keys), bool)
        has_next[(self._firsts + self._sizes - 1)[last_pieces]] = False
        pairs = [_joined(each, gap, np.roll(each, -1) * has_next) for each in (self._keys, self._kinds)]
        return [in_word, self._rests, *stretches, *pairs]

    def _stretch(self, first: int, last: int) -> Hashes:
        return _joined(*(self._near(self._keys, offset) for offset in range(first, last + 1)))

    def _near(self, values: Hashes, offset: int) -> Hashes:
        """Those of the characters so far away, or 0 outside the piece."""
        return np.roll(values, -offset) * ((offset <= self._ahead) & (-offset <= self._behind))


def _joined(*parts: NDArray[np.integer]) -> Hashes:
    return reduce(
        lambda joined, part: joined * _MULTIPLIER + part, (part.astype(np.uint64) for part in parts)
    )


def _mixed(hashes: Hashes) -> Hashes:
    for shift in (32, 29):
        hashes = (hashes ^ hashes >> np.uint64(shift)) * _MULTIPLIER
    return hashes


def _scattered(columns: Sequence[Hashes], first_slot: int) -> NDArray[np.int64]:
    """Equal hashes land on unrelated rows in different columns."""
    slots = np.arange(first_slot, first_slot + len(columns), dtype=np.uint64) << np.uint64(40)
    return (_mixed(np.column_stack(columns) + slots) >> np.uint64(32)).astype(np.int64)
