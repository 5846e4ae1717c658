"""Runs the segmenter over a stream of windows or over strings, and builds tokens and sentences from its tags.

A `None` in a stream means that the input is idle: each stage flushes its buffer and passes the `None` on.
"""

from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, count, groupby
from typing import NamedTuple

import torch
from conllu import TokenList
from torch import Tensor

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.segmenting.pieces import Gap, Window, read_windows
from semiparse_models.segmenting.segmenter import Boundary, Segmenter
from semiparse_models.treebank.characters import fold, nfc
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.token_lists import token_list_from_tokens
from semiparse_models.treebank.tokens import NEW_DOCUMENT, NEW_PARAGRAPH, Token, sentence_from_tokens

_CHUNK_PIECES = 16_000  # Enough to batch windows of similar length.
_BATCH_PIECES = 6_000
_EXPANDED_TOKENS = 300


_BYTE_ORDER_MARK, _BLANK_LINE = "\ufeff", "\n\n"


class SegmentedToken(NamedTuple):
    token: Token
    line: int
    starts_paragraph: bool
    ends_sentence: bool


def read_raw_text(
    segmenter: Segmenter,
    windows: Iterable[Window | None],
    source: str,
    prefix: str = "",
    by_line: bool = False,
) -> Iterator[Sentence | None]:
    """Yield unannotated sentences. Their IDs count from 1, or with `by_line` are their line numbers."""
    numbers = count(1)
    for tokens in segment_sentences(segmenter, windows):
        if tokens is None:
            yield None
            continue
        line = tokens[0].line
        if by_line and not tokens[-1].ends_sentence:
            raise InputError(
                f"{source}, line {line}: the sentence is over the limit of {limits.SENTENCE_TOKENS:,} "
                "tokens; for running text, give --format text"
            )
        yield sentence_of(tokens, f"{prefix}{line if by_line else next(numbers)}", source, line)


def sentence_of(tokens: Sequence[SegmentedToken], identifier: str, source: str, line: int) -> Sentence:
    return sentence_from_tokens([each.token for each in tokens], _comments(tokens, identifier), source, line)


def _comments(tokens: Sequence[SegmentedToken], identifier: str) -> dict[str, str | None]:
    return {**dict.fromkeys([NEW_PARAGRAPH] * tokens[0].starts_paragraph), "sent_id": identifier}


def segment_sentences(
    segmenter: Segmenter, windows: Iterable[Window | None]
) -> Iterator[list[SegmentedToken] | None]:
    sentence: list[SegmentedToken] = []
    for segmented in _segment_tokens(segmenter, windows):
        if segmented is None:
            yield None
            continue
        sentence.append(segmented)
        if segmented.ends_sentence or len(sentence) == limits.SENTENCE_TOKENS:
            yield sentence
            sentence = []


def _segment_tokens(
    segmenter: Segmenter, windows: Iterable[Window | None]
) -> Iterator[SegmentedToken | None]:
    tokens, clitics = _tokenize(segmenter, windows), frozenset(segmenter.conventions.clitics)
    return _join_clitics(tokens, clitics) if clitics else tokens


def _join_clitics(
    tokens: Iterable[SegmentedToken | None], clitics: frozenset[str]
) -> Iterator[SegmentedToken | None]:
    host = None  # A token that the next may join.
    for segmented in tokens:
        if segmented and host:
            if fold(segmented.token.form) in clitics and len(host.token.form) < limits.TOKEN_CHARACTERS:
                segmented = host._replace(
                    token=host.token.with_clitic(segmented.token), ends_sentence=segmented.ends_sentence
                )
            else:
                yield host
            host = None
        if segmented and segmented.token.can_host_clitic and not segmented.ends_sentence:
            host = segmented
        else:
            yield segmented


def _tokenize(segmenter: Segmenter, windows: Iterable[Window | None]) -> Iterator[SegmentedToken | None]:
    tokenizer, size = _Tokenizer(segmenter), 0
    chunk: list[Window] = []
    for window in windows:
        if window is not None:
            chunk.append(window)
            size += len(window.pieces)
        if window is None or size >= _CHUNK_PIECES:
            yield from tokenizer.tokenize(chunk)
            chunk, size = [], 0
        if window is None:
            yield None
    yield from tokenizer.tokenize(chunk)


class _Tokenizer:
    """Turns consecutive windows into tokens. A token may continue from one window into the next."""

    def __init__(self, segmenter: Segmenter) -> None:
        self._segmenter = segmenter
        self._text, self._start, self._line = "", 0, 0
        self._starts_paragraph = True

    def tokenize(self, windows: Sequence[Window]) -> Iterator[SegmentedToken]:
        """Multiword tokens are expanded for several windows at once, as most windows are short."""
        tokens: list[SegmentedToken] = []
        positions: list[int] = []  # Of the tokens that are not URLs.
        last_states: list[Tensor] = []
        for window, (boundaries, states) in zip(windows, self._predict(windows), strict=True):
            lasts = []
            for last, segmented, is_url in self._tokens(window, boundaries.tolist()):
                if not is_url:
                    positions.append(len(tokens))
                    lasts.append(last)
                tokens.append(segmented)
            last_states.append(states[lasts])
            if len(tokens) >= _EXPANDED_TOKENS or window is windows[-1]:
                yield from self._expanded(tokens, positions, torch.cat(last_states))
                tokens, positions, last_states = [], [], []

    @torch.inference_mode()
    def _predict(self, windows: Sequence[Window]) -> list[tuple[Tensor, Tensor]]:
        """For each window, the boundary and the state of each character."""
        results: dict[int, tuple[Tensor, Tensor]] = {}
        for batch in _batches(windows):
            output = self._segmenter([windows[index] for index in batch])
            sizes = output.is_character.sum(1).tolist()
            by_window = zip(output.best_boundaries().split(sizes), output.states.split(sizes), strict=True)
            results |= dict(zip(batch, by_window, strict=True))
        return [results[index] for index in range(len(windows))]

    @torch.inference_mode()
    def _expanded(
        self, tokens: list[SegmentedToken], positions: list[int], states: Tensor
    ) -> list[SegmentedToken]:
        expansions = self._segmenter.expand(states, [tokens[position].token.form for position in positions])
        for position, words in zip(positions, expansions, strict=True):
            if words:
                tokens[position] = tokens[position]._replace(
                    token=tokens[position].token._replace(words=words)
                )
        return tokens

    def _tokens(
        self, window: Window, boundaries: Sequence[int]
    ) -> Iterator[tuple[int, SegmentedToken, bool]]:
        """Yield each token with the index of its last character, and whether it is a URL."""
        index = sum(len(piece.characters) for piece in window.pieces[: window.core.start])
        for characters, gap, end, line, url_end, _ in window.pieces[window.core.start : window.core.stop]:
            last = index + len(characters) - 1
            whole = "".join(characters)
            is_cut = any(boundaries[index:last]) or len(self._text) + len(whole) > limits.TOKEN_CHARACTERS
            index = index if is_cut else last
            for part in characters if is_cut else [whole]:
                if not self._text:
                    self._start, self._line = end, line
                self._text += part
                end += len(part)
                space = index == last and gap != Gap.NONE
                if boundaries[index] or len(self._text) >= limits.TOKEN_CHARACTERS:
                    token = Token(nfc(self._text), space, (), range(self._start, end))
                    ends_paragraph = space and gap == Gap.PARAGRAPH
                    ends = ends_paragraph if window.is_sentence else boundaries[index] == Boundary.SENTENCE
                    yield index, SegmentedToken(token, self._line, self._starts_paragraph, ends), url_end > 0
                    self._text, self._starts_paragraph = "", ends_paragraph
                elif space:
                    self._text += " "
                index += 1


def _batches(windows: Sequence[Window]) -> list[list[int]]:
    """Group window indices by length. A batch's shortest window is at least 4/5 as long as its longest."""
    result: list[list[int]] = []
    longest = 0
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index].pieces)):
        size = len(windows[index].pieces)
        if result and 5 * size >= 4 * longest and len(result[-1]) * longest < _BATCH_PIECES:
            result[-1].append(index)
        else:
            result.append([index])
            longest = size
    return result


def split_text(segmenter: Segmenter, text: str) -> list[TokenList]:
    """Split running text into sentences, with character offsets."""
    (sentences,) = segment_strings(segmenter, [text])
    return [
        token_list_from_tokens(
            [each.token for each in tokens],
            dict.fromkeys([NEW_DOCUMENT] * (number == 1)) | _comments(tokens, str(number)),
        )
        for number, tokens in enumerate(sentences, 1)
    ]


def segment_strings(segmenter: Segmenter, texts: Sequence[str]) -> list[list[list[SegmentedToken]]]:
    """The sentences of each text, with offsets into that text. The texts are batched together."""
    starts = list(accumulate((len(text) + len(_BLANK_LINE) for text in texts), initial=0))
    result: list[list[list[SegmentedToken]]] = [[] for _ in texts]
    windows = read_windows(split_lines(_BLANK_LINE.join(texts)))
    for tokens in filter(None, segment_sentences(segmenter, windows)):
        index = bisect_right(starts, tokens[0].token.span.start) - 1
        result[index].append([each._replace(token=_shifted(each.token, -starts[index])) for each in tokens])
    return result


def split_sentences(segmenter: Segmenter, texts: Sequence[str]) -> list[TokenList]:
    """Tokenize strings that are one sentence each. The tokens get no offsets."""
    lines = [text.removeprefix(_BYTE_ORDER_MARK) for text in texts]
    tokens = filter(None, _segment_tokens(segmenter, read_windows(lines, first_line=0, by_line=True)))
    by_line = {
        line: token_list_from_tokens([each.token._replace(span=range(0)) for each in in_line], {})
        for line, in_line in groupby(tokens, lambda each: each.line)
    }
    return [by_line.get(line) or TokenList() for line in range(len(lines))]


def split_lines(text: str) -> Iterator[str]:
    """Split a string into lines. A byte-order mark becomes a space, which keeps the offsets."""
    for line in text.split("\n"):
        yield " " + line[1:] if line.startswith(_BYTE_ORDER_MARK) else line


def _shifted(token: Token, shift: int) -> Token:
    return token._replace(span=range(token.span.start + shift, token.span.stop + shift))
