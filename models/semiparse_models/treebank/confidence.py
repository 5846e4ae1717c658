"""Reads, removes and ranks by the probabilities and k-best scores that `parse` writes into sentences."""

import re
from collections.abc import Sequence
from math import prod

from semiparse_models.treebank.sentence import BLANK, DEPREL, DEPS, HEAD, MISC, Sentence

WORD_PROBABILITIES = HEAD_PROBABILITY, LABEL_PROBABILITY = "HeadProb", "LabelProb"
TREE_PROBABILITY, RANK, SCORE = "tree_prob", "rank", "score"


_PRIOR_WORDS = 5  # Added to each length, or very short sentences would rank first.


def without_scores(sentence: Sentence) -> Sentence:
    """A copy without the probabilities, rank and score that an earlier parse wrote."""
    text = "".join(sentence.lines)
    if not any(name in text for name in (*WORD_PROBABILITIES, TREE_PROBABILITY, RANK)):
        return sentence  # Fast path: no line needs splitting.
    keys = (TREE_PROBABILITY, RANK, SCORE) if _is_ranked(sentence) else (TREE_PROBABILITY,)
    return sentence.without_misc(WORD_PROBABILITIES).without_comments(lambda key: key in keys)


def _is_ranked(sentence: Sentence) -> bool:
    """Whether the sentence is from a k-best list. Some corpora have their own `rank` and `score` comments."""
    identifier, rank, score = (sentence.comment(key) or "" for key in ("sent_id", RANK, SCORE))
    return identifier.endswith(f"-{rank}") and bool(re.fullmatch(r"-?\d+\.\d{4}", score))


def word_probabilities(sentence: Sentence) -> list[dict[str, float]]:
    """For each word, its `HeadProb` and `LabelProb` from MISC, where present."""
    result = []
    for word, misc in enumerate(sentence.column(MISC), 1):
        values = {key.strip(): value for key, _, value in (item.partition("=") for item in misc.split("|"))}
        result.append(
            {
                key: _probability(sentence, word, key, values[key])
                for key in WORD_PROBABILITIES
                if key in values
            }
        )
    return result


def least_confident(sentences: Sequence[Sentence], count: int) -> list[int]:
    """The indices of the `count` distinct sentences with the most expected errors per word, worst first."""
    ranks: dict[tuple[str, ...], tuple[float, int]] = {}
    for index, sentence in enumerate(sentences):
        if any(by_word := word_probabilities(sentence)):
            errors = sum(1 - prod(word.values()) for word in by_word)
            ranks.setdefault(tuple(sentence.words), (-errors / (len(sentence) + _PRIOR_WORDS), index))
    return [index for _, index in sorted(ranks.values())[:count]]


def blank_uncertain_arcs(sentence: Sentence, threshold: float) -> Sentence:
    """Blank each arc whose probability is below `threshold`. If there is one, drop all scores too."""
    is_sure = [prod(word.values()) >= threshold for word in word_probabilities(sentence)]
    if all(is_sure):
        return sentence
    columns = {
        name: [value if sure else BLANK for value, sure in zip(sentence.column(name), is_sure, strict=True)]
        for name in (HEAD, DEPREL, DEPS)
        if name in sentence.columns.names
    }
    return without_scores(sentence).with_columns(columns)


def _probability(sentence: Sentence, word: int, key: str, text: str) -> float:
    try:
        if 0 <= (value := float(text)) <= 1:
            return value
    except ValueError:
        pass
    raise sentence.error(f"{key} is {text[:20]!r}, not a number from 0 to 1", word)
