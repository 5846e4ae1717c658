"""Pairing the words of two files that split one text differently, by the CoNLL 2018 shared task's method."""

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
_UNSEEN = re.compile(rf"[\s{INVISIBLE}{ZERO_WIDTH_SPACE}]")


class Word(NamedTuple):
    start: int
    end: int
    """Of its token."""
    in_multiword: bool
    key: str
    sentence: Sentence
    number: int


class Layout:
    """Where a file's sentences, tokens and words lie in its text, with all the spaces taken out."""

    def __init__(self, sentences: Sequence[Sentence], squeezed: Callable[[str], str]) -> None:
        self.sentences: list[Span] = []
        self.tokens: list[Span] = []
        self.words: list[Word] = []
        forms, end = [], 0
        for sentence in sentences:
            sentence_start, before = end, len(self.words)
            for token in tokens_of(sentence):
                forms.append(form := squeezed(token.form))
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
        return f"has {self.text[word.start : offset + 20][-40:]!r} ({word.sentence.place(word.number)})"


def lay_out(gold: Sequence[Sentence], predicted: Sequence[Sentence]) -> tuple[Layout, Layout]:
    """As the official scorer does, or where it would refuse, without what reading raw text may change."""
    for squeezed in (
        lambda form: _SPACES.sub("", form),
        lambda form: unicodedata.normalize("NFD", _UNSEEN.sub("", form)),
    ):
        truth, guess = Layout(gold, squeezed), Layout(predicted, squeezed)
        if truth.text == guess.text:
            return truth, guess
    offset = len(commonprefix([truth.text, guess.text]))  # noqa: RUF071 (no paths)
    raise InputError(
        f"the texts differ, and not only in their spaces: the gold one {truth.describe(offset)}, "
        f"where the predicted one {guess.describe(offset)}"
    )


def align(gold: Layout, predicted: Layout) -> dict[int, int]:
    """For each predicted word that has one, the index of its gold word.

    Two words pair if they cover the same characters. Where multiword tokens are involved, the words of the
    least stretch that holds those whole pair by their longest common subsequence.
    """
    truth, guess = _Cursor(gold.words), _Cursor(predicted.words)
    partners: dict[int, int] = {}
    while truth.word and guess.word:
        if truth.word.in_multiword or guess.word.in_multiword:
            partners |= dict(_pair_stretch(truth, guess))
        elif truth.word[:2] == guess.word[:2]:
            partners[guess.advance()] = truth.advance()
        else:
            (truth if truth.word.start <= guess.word.start else guess).advance()
    return partners


class _Cursor:
    def __init__(self, words: Sequence[Word]) -> None:
        self.words, self.index = words, 0

    @property
    def word(self) -> Word | None:
        return self.words[self.index] if self.index < len(self.words) else None

    def advance(self) -> int:
        """Returns the index that it leaves."""
        self.index += 1
        return self.index - 1

    def is_before(self, end: int) -> bool:
        """A multiword token need only begin before the end, as it then moves the end."""
        word = self.word
        return word is not None and (word.start < end if word.in_multiword else word.end <= end)


def _pair_stretch(truth: _Cursor, guess: _Cursor) -> Iterator[tuple[int, int]]:
    """Moves both cursors past the stretch that starts at them."""
    assert truth.word
    leader, other = (truth, guess) if truth.word.in_multiword else (guess, truth)
    opening, facing = leader.words[leader.index], other.words[other.index]
    if not facing.in_multiword and facing.start < opening.start:
        other.advance()
    first_true, first_guessed, end = truth.index, guess.index, opening.end
    while truth.is_before(end) or guess.is_before(end):
        side = min(
            (each for each in (truth, guess) if each.word), key=lambda each: each.words[each.index].start
        )
        if (word := side.words[side.advance()]).in_multiword:
            end = max(end, word.end)
    if leader.word is opening:  # Its token has no characters.
        leader.advance()
    true, guessed = truth.words[first_true : truth.index], guess.words[first_guessed : guess.index]
    if len(true) * len(guessed) > limits.ALIGNED_PAIRS:
        message = f"multiword tokens overlap in {len(true):,} × {len(guessed):,} words from here"
        raise opening.sentence.error(f"{message}, over the limit of {limits.ALIGNED_PAIRS:,}", opening.number)
    for i, j in _common_subsequence([word.key for word in true], [word.key for word in guessed]):
        yield first_guessed + j, first_true + i


def _common_subsequence(first: Sequence[str], second: Sequence[str]) -> Iterator[tuple[int, int]]:
    """On a tie it passes over a word of the first, as the official scorer does."""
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
