"""Any amount of text as sentences, in bounded memory."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import count
from typing import NamedTuple

import torch
from torch import Tensor

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.segmenting.pieces import Gap
from semiparse_models.segmenting.segmenter import Cut, Segmenter
from semiparse_models.segmenting.windows import Window
from semiparse_models.treebank.characters import composed, folded
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import NEW_PARAGRAPH, Token, from_tokens

_CHUNK_PIECES = 16_000  # Enough to find each window batch mates of its own length.
_BATCH_PIECES = 6_000


class Found(NamedTuple):
    token: Token
    line: int
    starts_paragraph: bool
    ends_sentence: bool


def read_text(
    segmenter: Segmenter, windows: Iterable[Window | None], source: str, prefix: str = ""
) -> Iterator[Sentence | None]:
    """Sentences that count from 1. A `None` in the input has all before it answered, and is passed on."""
    numbers = count(1)
    for found in find_sentences(segmenter, windows):
        yield None if found is None else sentence_of(found, f"{prefix}{next(numbers)}", source)


def read_sentence_lines(
    segmenter: Segmenter, windows: Iterable[Window | None], source: str, prefix: str = ""
) -> Iterator[Sentence | None]:
    """As `read_text`, for windows that were read by line. Each sentence has its line's number."""
    for found in find_sentences(segmenter, windows):
        if found and not found[-1].ends_sentence:
            raise InputError(
                f"{source}, line {found[0].line}: the sentence is over the limit of {limits.RUN_ON_TOKENS:,} "
                "tokens; for running text, give --format text"
            )
        yield None if found is None else sentence_of(found, f"{prefix}{found[0].line}", source)


def sentence_of(found: Sequence[Found], identifier: str, source: str) -> Sentence:
    return from_tokens([each.token for each in found], comments_of(found, identifier), source, found[0].line)


def comments_of(found: Sequence[Found], identifier: str) -> dict[str, str | None]:
    return {**dict.fromkeys([NEW_PARAGRAPH] * found[0].starts_paragraph), "sent_id": identifier}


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
    tokens, clitics = _cut(segmenter, windows), frozenset(segmenter.conventions.clitics)
    return _with_clitics_joined(tokens, clitics) if clitics else tokens


def _with_clitics_joined(tokens: Iterable[Found | None], clitics: frozenset[str]) -> Iterator[Found | None]:
    host = None  # A token that the next may join.
    for found in tokens:
        if found and host:
            if folded(found.token.form) in clitics and len(host.token.form) < limits.TOKEN_CHARACTERS:
                found = host._replace(token=host.token.joined(found.token), ends_sentence=found.ends_sentence)
            else:
                yield host
            host = None
        if found and found.token.takes_clitic and not found.ends_sentence:
            host = found
        else:
            yield found


def _cut(segmenter: Segmenter, windows: Iterable[Window | None]) -> Iterator[Found | None]:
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
        self._starts_paragraph = True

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
            tokens = list(self._tokens(window, cuts[index].tolist()))
            forms = {last: found.token.form for last, found, is_address in tokens if not is_address}
            expansions = self._segmenter.expand(states[index][list(forms)], list(forms.values()))
            words = dict(zip(forms, expansions, strict=True))
            for last, found, _ in tokens:
                if words.get(last):
                    found = found._replace(token=found.token._replace(words=words[last]))
                result.append(found)
        return result

    def _tokens(self, window: Window, cuts: Sequence[int]) -> Iterator[tuple[int, Found, bool]]:
        """Each with the index of its last character, and whether it is an address."""
        index = sum(len(piece.characters) for piece in window.pieces[: window.own.start])
        for characters, gap, end, line, address, _ in window.pieces[window.own.start : window.own.stop]:
            last = index + len(characters) - 1
            for character in characters:
                if not self._text:
                    self._start, self._line = end, line
                self._text += character
                end += len(character)
                space = index == last and gap != Gap.NONE
                if cuts[index] or len(self._text) >= limits.TOKEN_CHARACTERS:
                    token = Token(composed(self._text), space, (), range(self._start, end))
                    ends_paragraph = space and gap == Gap.PARAGRAPH
                    ends = ends_paragraph if window.in_one_sentence else cuts[index] == Cut.SENTENCE
                    yield index, Found(token, self._line, self._starts_paragraph, ends), address > 0
                    self._text, self._starts_paragraph = "", ends_paragraph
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
