"""From lines of text to the stretches of a paragraph that the segmenter reads at once."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from semiparse_models.segmenting.paragraphs import line_by_line, read_paragraphs
from semiparse_models.segmenting.pieces import Gap, Piece, pieces_of

_OWN_PIECES = 256
_CONTEXT = 24


class Window(NamedTuple):
    pieces: Sequence[Piece]
    own: range
    """The pieces that it decides about. Those around them are context."""
    opens: bool
    """Whether it starts its paragraph."""
    in_one_sentence: bool = False
    """Whether that paragraph is known to be one sentence."""


def read_windows(
    lines: Iterable[str], first_line: int = 1, offset: int = 0, by_line: bool = False
) -> Iterator[Window]:
    """Where they fall depends on their paragraph alone. So does the result, however the input arrives."""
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
            if len(pending) == first + _OWN_PIECES + _CONTEXT:
                yield Window(pending, range(first, first + _OWN_PIECES), not first, is_sentence)
                pending, first = pending[-2 * _CONTEXT :], _CONTEXT
            pending.append(piece)
        if line.is_short:
            pending[-1] = pending[-1]._replace(ends_short_line=True)
