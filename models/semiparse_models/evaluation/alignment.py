"""Aligns the words of two tokenizations of one text, as the CoNLL 2018 shared task's scorer does."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from os.path import commonprefix
from typing import NamedTuple

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.treebank.characters import INVISIBLE, ZERO_WIDTH_SPACE
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import tokens_of

Span = tuple[int, int]

_SPACES = re.compile("[ \xa0\u1680\u2000-\u200a\u202f\u205f\u3000]")  # Unicode's category Zs.
_SPACES_AND_INVISIBLE = re.compile(rf"[\s{INVISIBLE}{ZERO_WIDTH_SPACE}]")


class Word(NamedTuple):
    start: int
    end: int
    """The character span of the word's token."""
    in_multiword: bool
    key: str
    sentence: Sentence
    number: int


class Segmentation:
    """The character spans of a file's sentences, tokens and words, in its text without spaces."""

    def __init__(self, sentences: Sequence[Sentence], normalize: Callable[[str], str]) -> None:
        self.sentences: list[Span] = []
        self.tokens: list[Span] = []
        self.words: list[Word] = []
        forms, end = [], 0
        for sentence in sentences:
            sentence_start, before = end, len(self.words)
            for token in tokens_of(sentence):
                forms.append(form := normalize(token.form))
                start, end = end, end + len(form)
                self.tokens.append((start, end))
                for word in token.words or [form]:
                    number = len(self.words) - before + 1
                    key = unicodedata.normalize("NFD", word).lower()
                    self.words.append(Word(start, end, bool(token.words), key, sentence, number))
            self.sentences.append((sentence_start, end))
        self.text = "".join(forms)

    def describe(self, offset: int) -> str:
        word = next((word for word in self.words if word.end > offset), None)
        if word is None:
            return "ends"
        return f"has {self.text[word.start : offset + 20][-40:]!r} ({word.sentence.location(word.number)})"


def segmentations(
    gold: Sequence[Sentence], predicted: Sequence[Sentence]
) -> tuple[Segmentation, Segmentation]:
    """Segment both files. If their texts differ, retry without invisible characters and in NFD."""
    for normalize in (
        lambda form: _SPACES.sub("", form),
        lambda form: unicodedata.normalize("NFD", _SPACES_AND_INVISIBLE.sub("", form)),
    ):
        gold_side, predicted_side = Segmentation(gold, normalize), Segmentation(predicted, normalize)
        if gold_side.text == predicted_side.text:
            return gold_side, predicted_side
    offset = len(commonprefix([gold_side.text, predicted_side.text]))  # noqa: RUF071 (no paths)
    raise InputError(
        f"the texts differ, and not only in their spaces: the gold one {gold_side.describe(offset)}, "
        f"where the predicted one {predicted_side.describe(offset)}"
    )


def align_words(gold_words: Sequence[Word], predicted_words: Sequence[Word]) -> dict[int, int]:
    """Map the index of each aligned predicted word to that of its gold word.

    Two words align if they cover the same characters. Within the smallest span that contains overlapping
    multiword tokens, words align by their longest common subsequence.
    """
    gold, predicted = _Cursor(gold_words), _Cursor(predicted_words)
    alignment: dict[int, int] = {}
    while gold.word and predicted.word:
        if gold.word.in_multiword or predicted.word.in_multiword:
            alignment |= dict(_align_multiword_span(gold, predicted))
        elif gold.word[:2] == predicted.word[:2]:
            alignment[predicted.advance()] = gold.advance()
        else:
            (gold if gold.word.start <= predicted.word.start else predicted).advance()
    return alignment


class _Cursor:
    def __init__(self, words: Sequence[Word]) -> None:
        self.words, self.index = words, 0

    @property
    def word(self) -> Word | None:
        return self.words[self.index] if self.index < len(self.words) else None

    def advance(self) -> int:
        """Move to the next word, and return the previous index."""
        self.index += 1
        return self.index - 1

    def is_before(self, end: int) -> bool:
        """Whether the word is in a span that ends at `end`. A multiword token need only start in it."""
        word = self.word
        return word is not None and (word.start < end if word.in_multiword else word.end <= end)


def _align_multiword_span(gold: _Cursor, predicted: _Cursor) -> Iterator[tuple[int, int]]:
    """Align the words of the multiword span at the cursors, and move both cursors past it."""
    assert gold.word
    leader, other = (gold, predicted) if gold.word.in_multiword else (predicted, gold)
    opening, facing = leader.words[leader.index], other.words[other.index]
    if not facing.in_multiword and facing.start < opening.start:
        other.advance()
    gold_start, pred_start, end = gold.index, predicted.index, opening.end
    while gold.is_before(end) or predicted.is_before(end):
        side = min(
            (cursor for cursor in (gold, predicted) if cursor.word),
            key=lambda cursor: cursor.words[cursor.index].start,
        )
        if (word := side.words[side.advance()]).in_multiword:
            end = max(end, word.end)
    if leader.word is opening:  # Its token has no characters.
        leader.advance()
    gold_words = gold.words[gold_start : gold.index]
    pred_words = predicted.words[pred_start : predicted.index]
    if len(gold_words) * len(pred_words) > limits.ALIGNED_PAIRS:
        message = f"multiword tokens overlap in {len(gold_words):,} × {len(pred_words):,} words from here"
        raise opening.sentence.error(f"{message}, over the limit of {limits.ALIGNED_PAIRS:,}", opening.number)
    for i, j in _common_subsequence([word.key for word in gold_words], [word.key for word in pred_words]):
        yield pred_start + j, gold_start + i


def _common_subsequence(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[int, int]]:
    """The index pairs of a longest common subsequence. Ties are broken as in the official scorer."""
    rest = [[0] * (len(second) + 1) for _ in range(len(first) + 1)]  # The length for first[i:], second[j:].
    for i, a in reversed(list(enumerate(first))):
        for j, b in reversed(list(enumerate(second))):
            rest[i][j] = rest[i + 1][j + 1] + 1 if a == b else max(rest[i + 1][j], rest[i][j + 1])
    i = j = 0
    while rest[i][j]:
        if first[i] == second[j]:
            yield i, j
            i, j = i + 1, j + 1
        elif rest[i + 1][j] == rest[i][j]:
            i += 1
        else:
            j += 1
