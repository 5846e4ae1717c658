"""Attachment scores under the field's conventions, and a significance test."""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from semiparse_models.errors import InputError
from semiparse_models.treebank.characters import composed
from semiparse_models.treebank.columns import BLANK, HEAD, UPOS, XPOS
from semiparse_models.treebank.heads import nonprojective_words, read_heads, read_tree
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

BOOTSTRAP_SAMPLES = 10_000
_NAMED_FAULTS = 5


@dataclass(frozen=True)
class Convention:
    subtypes: bool
    """Whether its LAS tells `nmod:poss` from `nmod`."""
    leaves_out: Callable[[str, set[str]], bool] | None = None
    """Whether a word with this form and these gold tags goes unscored."""

    def scored_words(self, gold: Sentence) -> list[int]:
        columns = zip(gold.words, gold.column(UPOS), gold.column(XPOS), gold.column(HEAD), strict=True)
        return [
            word
            for word, (form, coarse, fine, head) in enumerate(columns, 1)
            if head != BLANK and not (self.leaves_out and self.leaves_out(form, {coarse, fine}))
        ]


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in word)


CONVENTIONS = {
    "conll18": Convention(subtypes=False),
    "ud-nopunct": Convention(True, lambda word, tags: _is_punctuation(word)),
    "ptb": Convention(True, lambda word, tags: not tags.isdisjoint({"``", "''", ":", ",", "."})),
    "ctb": Convention(True, lambda word, tags: "PU" in tags),
}


@dataclass
class Crossing:
    """The scored words whose arc crosses in each file, and how many of them have the right head."""

    gold: int = 0
    gold_right: int = 0
    predicted: int = 0
    predicted_right: int = 0

    def add(self, tree: Sequence[int], guess: Sequence[int], scored: Sequence[int]) -> None:
        gold, predicted = ({*nonprojective_words(heads)} & {*scored} for heads in (tree, guess))
        self.gold += len(gold)
        self.gold_right += sum(tree[word] == guess[word] for word in gold)
        self.predicted += len(predicted)
        self.predicted_right += sum(tree[word] == guess[word] for word in predicted)

    def summary(self) -> dict[str, float | None]:
        return {
            "gold": self.gold,
            "predicted": self.predicted,
            "precision": 100 * self.predicted_right / self.predicted if self.predicted else None,
            "recall": 100 * self.gold_right / self.gold if self.gold else None,
        }


class Arc(NamedTuple):
    word: int
    head: int
    label: str


@dataclass(frozen=True)
class Evaluation:
    convention: str
    words: NDArray[np.int64]
    """For each sentence, the number of words scored."""
    correct: dict[str, NDArray[np.int64]]
    """For each metric and sentence, the number of words that are right."""
    crossing: Crossing = field(default_factory=Crossing)
    lengths: Sequence[int] = ()
    """Of the sentences, with the words that are not scored."""
    arcs: Sequence[tuple[Arc, Arc | None]] = ()
    """For each scored word, its gold arc and any predicted one, with the labels that LAS compares."""

    def percent(self, metric: str) -> float:
        return 100 * int(self.correct[metric].sum()) / int(self.words.sum())

    def summary(self) -> dict[str, Any]:
        counts = {"sentences": len(self.words), "words": int(self.words.sum())}
        return {
            "convention": self.convention,
            **counts,
            **{name: self.percent(name) for name in self.correct},
            "crossing": self.crossing.summary(),
        }


def check_convention(gold: Sequence[Sentence], convention: str) -> None:
    """Refuse one that leaves these sentences no word to score, and warn of one that has no effect."""
    rules = CONVENTIONS[convention]
    words = sum(len(rules.scored_words(sentence)) for sentence in gold)
    if not words:
        raise InputError(f"the {convention} convention leaves no words to score")
    if rules.leaves_out and words == sum(map(len, gold)):
        logger.warning("the %s convention left no word out: is it the right one for this file?", convention)


def evaluate(
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    convention: str = "conll18",
    partial: bool = False,
) -> Evaluation:
    """Score `predicted`. With `partial`, words without a gold head are left out instead of refused."""
    trees = [read_tree(sentence, partial=partial, multiroot=True) for sentence in gold]
    predicted = [guess for _, guess in paired(gold, predicted)]
    rules = CONVENTIONS[convention]
    guesses = predicted_heads(predicted, [tree.count(0) > 1 for tree in trees])
    counts, crossing = np.zeros((len(gold), 4), dtype=np.int64), Crossing()
    arcs = []
    for row, truth, tree, guess, guessed_tree in zip(counts, gold, trees, predicted, guesses, strict=True):
        crossing.add(tree, guessed_tree, scored := rules.scored_words(truth))
        for word in scored:
            label, guessed_label = truth.labels[word - 1], guess.labels[word - 1]
            attached = tree[word] == guessed_tree[word]
            types = label.split(":")[0], guessed_label.split(":")[0]
            row += (1, attached, attached and label == guessed_label, attached and types[0] == types[1])
            names = (label, guessed_label) if rules.subtypes else types
            guessed = Arc(word, guessed_tree[word], names[1]) if guessed_tree[word] >= 0 else None
            arcs.append((Arc(word, tree[word], names[0]), guessed))
    words, attached_words, with_subtypes, without_subtypes = counts.T
    correct = {
        "uas": attached_words,
        "las": with_subtypes if rules.subtypes else without_subtypes,
        "las_with_subtypes": with_subtypes,
        "las_without_subtypes": without_subtypes,
    }
    return Evaluation(convention, words, correct, crossing, list(map(len, gold)), arcs)


def paired_bootstrap(first: Evaluation, second: Evaluation, metric: str) -> dict[str, float]:
    """The difference in points, its 95% interval and its two-sided p-value, by resampling sentences.

    The p-value is the share of samples whose difference lies at least as far from the observed one as
    that lies from zero. The samples are seeded, so the answer is the same on each run.
    """
    gains, words = first.correct[metric] - second.correct[metric], first.words
    generator = np.random.default_rng(0)
    draws = (generator.integers(len(words), size=len(words)) for _ in range(BOOTSTRAP_SAMPLES))
    samples = np.array([100 * gains[draw].sum() / max(words[draw].sum(), 1) for draw in draws])
    observed = 100 * gains.sum() / words.sum()
    extreme = np.count_nonzero(abs(samples - observed) >= abs(observed))
    low, high = np.percentile(samples, [2.5, 97.5])
    p_value = (extreme + 1) / (BOOTSTRAP_SAMPLES + 1)
    return {"difference": float(observed), "low": float(low), "high": float(high), "p_value": float(p_value)}


def predicted_heads(predicted: Sequence[Sentence], multiroot: Sequence[bool]) -> list[list[int]]:
    """The heads as they stand, with a warning for those that form no tree."""
    found, broken, unparsed = [], 0, 0
    for sentence, several in zip(predicted, multiroot, strict=True):
        heads, fault = read_heads(sentence, partial=True, multiroot=several)
        found.append(heads)
        unparsed += BLANK in sentence.labels + sentence.column(HEAD)
        broken += fault is not None
        if fault and broken <= _NAMED_FAULTS:
            logger.warning("%s: %s; it is scored as it stands", sentence.place(fault.word), fault.message)
    if broken > _NAMED_FAULTS:
        logger.warning("%d more predicted sentences are not trees", broken - _NAMED_FAULTS)
    if unparsed:
        logger.warning(
            "%d predicted sentences have words with no head or label, which count as errors", unparsed
        )
    return found


def paired(gold: Iterable[Sentence], predicted: Iterable[Sentence]) -> Iterator[tuple[Sentence, Sentence]]:
    """The sentences side by side, which must have the same words."""
    pairs = zip_longest(gold, predicted)
    for done, (truth, guess) in enumerate(pairs):
        if truth is None or guess is None:
            longer = done + 1 + sum(1 for _ in pairs)
            counts = (done, longer) if truth is None else (longer, done)
            message = "the other file ends before this sentence ({} gold sentences, {} predicted)"
            raise (guess if truth is None else truth).error(message.format(*counts))
        for word, pair in enumerate(zip_longest(truth.words, guess.words), 1):
            if None in pair or composed(pair[0]) != composed(pair[1]):
                places = f"{_word_at(truth, word)}, but {_word_at(guess, word)}"
                raise InputError(
                    f"the words differ: {places}; for what was parsed from raw text, use evaluate --align"
                )
        yield truth, guess


def _word_at(sentence: Sentence, word: int) -> str:
    if word > len(sentence):
        return f"{sentence.place(len(sentence))} ends the sentence"
    return f"{sentence.place(word)} has {sentence.words[word - 1][:40]!r}"
