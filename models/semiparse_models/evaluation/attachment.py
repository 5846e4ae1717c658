"""Attachment scores (UAS and LAS) under the usual conventions, and a paired bootstrap test."""

import logging
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from semiparse_models.errors import InputError
from semiparse_models.treebank.characters import nfc
from semiparse_models.treebank.sentence import BLANK, HEAD, UPOS, XPOS, Sentence
from semiparse_models.treebank.trees import nonprojective_words, read_heads, read_tree

logger = logging.getLogger(__name__)

BOOTSTRAP_SAMPLES = 10_000
_MAX_WARNINGS = 5


@dataclass(frozen=True)
class Convention:
    subtypes: bool
    """Whether LAS distinguishes `nmod:poss` from `nmod`."""
    excludes: Callable[[str, set[str]], bool] | None = None
    """Whether a word with this form and these gold tags is left out of the scores."""

    def scored_words(self, gold: Sentence) -> list[int]:
        columns = zip(gold.words, gold.column(UPOS), gold.column(XPOS), gold.column(HEAD), strict=True)
        return [
            word
            for word, (form, coarse, fine, head) in enumerate(columns, 1)
            if head != BLANK and not (self.excludes and self.excludes(form, {coarse, fine}))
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
class CrossingCounts:
    """Counts the non-projective arcs in each file, and how many of them have the correct head."""

    gold: int = 0
    gold_correct: int = 0
    predicted: int = 0
    predicted_correct: int = 0

    def add(self, gold_heads: Sequence[int], predicted_heads: Sequence[int], scored: Sequence[int]) -> None:
        gold, predicted = (
            {*nonprojective_words(heads)} & {*scored} for heads in (gold_heads, predicted_heads)
        )
        self.gold += len(gold)
        self.gold_correct += sum(gold_heads[word] == predicted_heads[word] for word in gold)
        self.predicted += len(predicted)
        self.predicted_correct += sum(gold_heads[word] == predicted_heads[word] for word in predicted)

    def summary(self) -> dict[str, float | None]:
        return {
            "gold": self.gold,
            "predicted": self.predicted,
            "precision": 100 * self.predicted_correct / self.predicted if self.predicted else None,
            "recall": 100 * self.gold_correct / self.gold if self.gold else None,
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
    """For each metric and sentence, the number of correct words."""
    crossing: CrossingCounts = field(default_factory=CrossingCounts)
    lengths: Sequence[int] = ()
    """The length of each sentence, including words that are not scored."""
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
    """Raise `InputError` if the convention excludes every word, and warn if it excludes none."""
    rules = CONVENTIONS[convention]
    words = sum(len(rules.scored_words(sentence)) for sentence in gold)
    if not words:
        raise InputError(f"the {convention} convention leaves no words to score")
    if rules.excludes and words == sum(map(len, gold)):
        logger.warning("the %s convention left no word out: is it the right one for this file?", convention)


def evaluate(
    gold: Sequence[Sentence],
    predicted: Sequence[Sentence],
    convention: str = "conll18",
    partial: bool = False,
) -> Evaluation:
    """Score `predicted`. With `partial`, words without a gold head are left out instead of refused."""
    gold_trees = [read_tree(sentence, partial=partial, multiroot=True) for sentence in gold]
    predicted = [sentence for _, sentence in pair_sentences(gold, predicted)]
    rules = CONVENTIONS[convention]
    predicted_trees = predicted_heads(predicted, [gold_heads.count(0) > 1 for gold_heads in gold_trees])
    counts, crossing = np.zeros((len(gold), 4), dtype=np.int64), CrossingCounts()
    arcs = []
    for row, gold_sentence, gold_heads, sentence, heads in zip(
        counts, gold, gold_trees, predicted, predicted_trees, strict=True
    ):
        crossing.add(gold_heads, heads, scored := rules.scored_words(gold_sentence))
        for word in scored:
            gold_label, label = gold_sentence.labels[word - 1], sentence.labels[word - 1]
            attached = gold_heads[word] == heads[word]
            types = gold_label.split(":")[0], label.split(":")[0]
            row += (1, attached, attached and gold_label == label, attached and types[0] == types[1])
            names = (gold_label, label) if rules.subtypes else types
            predicted_arc = Arc(word, heads[word], names[1]) if heads[word] >= 0 else None
            arcs.append((Arc(word, gold_heads[word], names[0]), predicted_arc))
    words, attached_words, with_subtypes, without_subtypes = counts.T
    correct = {
        "uas": attached_words,
        "las": with_subtypes if rules.subtypes else without_subtypes,
        "las_with_subtypes": with_subtypes,
        "las_without_subtypes": without_subtypes,
    }
    return Evaluation(convention, words, correct, crossing, list(map(len, gold)), arcs)


def paired_bootstrap(first: Evaluation, second: Evaluation, metric: str) -> dict[str, float]:
    """The difference in points, its 95% interval and a two-sided p-value, by resampling sentences.

    With d the observed difference and d* that of a sample, p estimates P(|d* - d| ≥ |d|). The samples are
    seeded, so every run gives the same result.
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
    """Read the predicted heads even where they do not form a tree, and warn about those sentences."""
    trees, broken, unparsed = [], 0, 0
    for sentence, allows_multiroot in zip(predicted, multiroot, strict=True):
        heads, defect = read_heads(sentence, partial=True, multiroot=allows_multiroot)
        trees.append(heads)
        unparsed += BLANK in sentence.labels + sentence.column(HEAD)
        broken += defect is not None
        if defect and broken <= _MAX_WARNINGS:
            logger.warning(
                "%s: %s; it is scored as it stands", sentence.location(defect.word), defect.message
            )
    if broken > _MAX_WARNINGS:
        logger.warning("%d more predicted sentences are not trees", broken - _MAX_WARNINGS)
    if unparsed:
        logger.warning(
            "%d predicted sentences have words with no head or label, which count as errors", unparsed
        )
    return trees


def pair_sentences(
    gold: Iterable[Sentence], predicted: Iterable[Sentence]
) -> Iterator[tuple[Sentence, Sentence]]:
    """Zip the two files, and raise `InputError` at the first difference in their words."""
    pairs = zip_longest(gold, predicted)
    for done, (gold_sentence, sentence) in enumerate(pairs):
        if gold_sentence is None or sentence is None:
            longer = done + 1 + sum(1 for _ in pairs)
            counts = (done, longer) if gold_sentence is None else (longer, done)
            message = "the other file ends before this sentence ({} gold sentences, {} predicted)"
            raise (sentence if gold_sentence is None else gold_sentence).error(message.format(*counts))
        for word, pair in enumerate(zip_longest(gold_sentence.words, sentence.words), 1):
            if None in pair or nfc(pair[0]) != nfc(pair[1]):
                locations = f"{_word_at(gold_sentence, word)}, but {_word_at(sentence, word)}"
                raise InputError(
                    f"the words differ: {locations}; to score a parse of raw text, use evaluate --align"
                )
        yield gold_sentence, sentence


def _word_at(sentence: Sentence, word: int) -> str:
    if word > len(sentence):
        return f"{sentence.location(len(sentence))} ends the sentence"
    return f"{sentence.location(word)} has {sentence.words[word - 1][:40]!r}"
