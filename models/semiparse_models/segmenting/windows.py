"""From lines of text to the stretches of a paragraph that the segmenter reads at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from semiparse_models.segmenting.paragraphs import read_paragraphs
from semiparse_models.segmenting.pieces import Gap, Piece, pieces_of

_OWN_PIECES = 256
_CONTEXT = 24


class Window(NamedTuple):
    pieces: Sequence[Piece]
    own: range
    """The pieces that it decides about. Those around them are context."""
    opens: bool
    """Whether it starts its paragraph."""


def read_windows(lines: Iterable[str]) -> Iterator[Window]:
    """Where they fall depends on their paragraph alone. So does the result, however the input arrives."""
    pending: list[Piece] = []
    first = 0
    for piece in _pieces(lines):
        if piece is None:
            if pending:
                pending[-1] = pending[-1]._replace(gap=Gap.PARAGRAPH)
                yield Window(pending, range(first, len(pending)), opens=not first)
            pending, first = [], 0
            continue
        if len(pending) == first + _OWN_PIECES + _CONTEXT:
            yield Window(pending, range(first, first + _OWN_PIECES), opens=not first)
            pending, first = pending[-2 * _CONTEXT :], _CONTEXT
        pending.append(piece)


def _pieces(lines: Iterable[str]) -> Iterator[Piece | None]:
    """With `None` wherever a paragraph ends."""
    for line in read_paragraphs(lines):
        yield from pieces_of(*line) if line else [None]
