"""Any amount of text as sentences, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from semiparse_models import limits
from semiparse_models.segmenting.pieces import Gap
from semiparse_models.segmenting.segmenter import Cut, Segmenter
from semiparse_models.segmenting.windows import Window
from semiparse_models.treebank.characters import composed
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import Token, from_tokens

_CHUNK_PIECES = 16_000  # Enough to find each window batch mates of its own length.
_BATCH_PIECES = 6_000


class Found(NamedTuple):
    """A token, and where the input has it."""

    token: Token
    start: int
    end: int
    line: int
    ends_sentence: bool


def read_text(
    segmenter: Segmenter, windows: Iterable[Window | None], source: str, first_line: int = 1
) -> Iterator[Sentence | None]:
    """A `None` in the input has all that came before it answered, and is passed on."""
    numbers = count(1)
    for found in find_sentences(segmenter, windows):
        if found is None:
            yield None
        else:
            yield from_tokens(
                [each.token for each in found], next(numbers), source, first_line - 1 + found[0].line
            )


def find_sentences(segmenter: Segmenter, windows: Iterable[Window | None]) -> Iterator[list[Found] | None]:
    sentence: list[Found] = []
    for found in find_tokens(segmenter, windows):
        if found is None:
            yield None
            continue
        sentence.append(found)
        if found.ends_sentence or len(sentence) == limits.RUN_ON_TOKENS:
            yield sentence
            sentence = []


def find_tokens(segmenter: Segmenter, windows: Iterable[Window | None]) -> Iterator[Found | None]:
    cutter, size = _Cutter(segmenter), 0
    chunk: list[Window] = []
    for window in windows:
        if window is not None:
            chunk.append(window)
            size += len(window.pieces)
        if window is None or size >= _CHUNK_PIECES:
            yield from cutter.cut(chunk)
            chunk, size = [], 0
        if window is None:
            yield None
    yield from cutter.cut(chunk)


class _Cutter:
    """Makes tokens of windows that follow each other. A token may go on from one into the next."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._text, self._start, self._line = "", 0, 0

    @torch.inference_mode()
    def cut(self, windows: Sequence[Window]) -> list[Found]:
        cuts: dict[int, Tensor] = {}
        states: dict[int, Tensor] = {}
        for batch in _batches(windows):
            reading = self._segmenter([windows[index] for index in batch])
            sizes = reading.is_character.sum(1).tolist()
            cuts |= dict(zip(batch, reading.best_cuts().split(sizes), strict=True))
            states |= dict(zip(batch, reading.states.split(sizes), strict=True))
        result = []
        for index, window in enumerate(windows):
            found = dict(self._tokens(window, cuts[index].tolist()))
            forms = [each.token.form for each in found.values()]
            expansions = self._segmenter.expand(states[index][list(found)], forms)
            for each, words in zip(found.values(), expansions, strict=True):
                result.append(each._replace(token=each.token._replace(words=words)) if words else each)
        return result

    def _tokens(self, window: Window, cuts: Sequence[int]) -> Iterator[tuple[int, Found]]:
        """Each with the index of its last character."""
        index = sum(len(piece.characters) for piece in window.pieces[: window.own.start])
        for characters, gap, end, line in window.pieces[window.own.start : window.own.stop]:
            last = index + len(characters) - 1
            for character in characters:
                if not self._text:
                    self._start, self._line = end, line
                self._text += character
                end += len(character)
                space = index == last and gap != Gap.NONE
                if cuts[index] or len(self._text) >= limits.TOKEN_CHARACTERS:
                    token, self._text = Token(composed(self._text), space), ""
                    yield index, Found(token, self._start, end, self._line, cuts[index] == Cut.SENTENCE)
                elif space:
                    self._text += " "
                index += 1


def _batches(windows: Sequence[Window]) -> list[list[int]]:
    """Of like length: a batch's shortest window has at least two thirds of its longest's pieces."""
    result: list[list[int]] = []
    longest = 0
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index].pieces)):
        size = len(windows[index].pieces)
        if result and 3 * size >= 2 * longest and len(result[-1]) * longest < _BATCH_PIECES:
            result[-1].append(index)
        else:
            result.append([index])
            longest = size
    return result
