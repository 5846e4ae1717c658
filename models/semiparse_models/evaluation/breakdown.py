"""Where the errors are: by label, by the sentence's length, and by the distance from a word to its head."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from semiparse_models.evaluation.aligned import Score
from semiparse_models.evaluation.attachment import Arc, Evaluation

_LENGTHS = {"1-10": 10, "11-20": 20, "21-30": 30, "31-40": 40, "41+": np.inf}
_DISTANCES = {"1": 1, "2": 2, "3-6": 6, "7+": np.inf}
_ROOT = "root"
_CONFUSIONS = 10


class By(StrEnum):
    label = "label"
    length = "length"
    distance = "distance"


def breakdown(evaluation: Evaluation, by: By) -> dict[str, dict[str, float]]:
    """A row for each kind that either file has."""
    if by == By.length:
        return _by_length(evaluation)
    if by == By.label:
        return _by_kind(evaluation.arcs, lambda arc: arc.label)
    rows = _by_kind(evaluation.arcs, _distance)
    return {name: rows[name] for name in (_ROOT, *_DISTANCES) if name in rows}


def confusions(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The commonest pairs of a gold label and another that was predicted in its place."""
    confused = [(gold, guess) for gold, guess in evaluation.arcs if guess and guess.label != gold.label]
    counts = Counter((gold.label, guess.label) for gold, guess in confused)
    attached = Counter((gold.label, guess.label) for gold, guess in confused if gold.head == guess.head)
    return [
        {"gold": gold, "predicted": guess, "count": count, "head_right": attached[gold, guess]}
        for (gold, guess), count in counts.most_common(_CONFUSIONS)
    ]


def _by_kind(
    arcs: Sequence[tuple[Arc, Arc | None]], kind: Callable[[Arc], str]
) -> dict[str, dict[str, float]]:
    """The commonest first. An arc is right if its head and its label both are."""

    def count(some: Iterable[Arc | None]) -> Counter[str]:
        return Counter(map(kind, filter(None, some)))

    gold, predicted = count(true for true, _ in arcs), count(guess for _, guess in arcs)
    correct = count(true for true, guess in arcs if true == guess)
    names = sorted(gold | predicted, key=lambda name: (-gold[name], name))
    scores = {name: Score(correct[name], gold[name], predicted[name]) for name in names}
    return {
        name: {"gold": score.gold, "predicted": score.predicted, **score.summary()}
        for name, score in scores.items()
    }


def _by_length(evaluation: Evaluation) -> dict[str, dict[str, float]]:
    kinds, rows = np.array([_range_of(length, _LENGTHS) for length in evaluation.lengths]), {}
    for name in _LENGTHS:
        if words := int(evaluation.words[chosen := kinds == name].sum()):
            scores = {
                metric: 100 * int(evaluation.correct[metric][chosen].sum()) / words
                for metric in ("uas", "las")
            }
            rows[name] = {"sentences": int(chosen.sum()), "words": words, **scores}
    return rows


def _distance(arc: Arc) -> str:
    return _ROOT if arc.head == 0 else _range_of(abs(arc.head - arc.word), _DISTANCES)


def _range_of(value: int, ranges: dict[str, float]) -> str:
    return next(name for name, most in ranges.items() if value <= most)
