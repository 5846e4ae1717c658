"""Error analysis: scores by label, sentence length and dependency distance, and label confusions."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from enum import StrEnum
from typing import Any

import numpy as np

from semiparse_models.evaluation.attachment import Arc, Evaluation
from semiparse_models.evaluation.conll18 import Score

_LENGTHS = {"1-10": 10, "11-20": 20, "21-30": 30, "31-40": 40, "41+": np.inf}
_DISTANCES = {"1": 1, "2": 2, "3-6": 6, "7+": np.inf}
_ROOT = "root"
_CONFUSIONS = 10


class By(StrEnum):
    label = "label"
    length = "length"
    distance = "distance"


def breakdown(evaluation: Evaluation, by: By) -> dict[str, dict[str, float]]:
    """A table with a row of scores for each label, length or distance that occurs in either file."""
    if by == By.length:
        return _by_length(evaluation)
    if by == By.label:
        return _by_group(evaluation.arcs, lambda arc: arc.label)
    rows = _by_group(evaluation.arcs, _distance)
    return {name: rows[name] for name in (_ROOT, *_DISTANCES) if name in rows}


def confusions(evaluation: Evaluation) -> list[dict[str, Any]]:
    """The most frequent pairs of a gold label and a different predicted label."""
    confused = [(gold, guess) for gold, guess in evaluation.arcs if guess and guess.label != gold.label]
    counts = Counter((gold.label, guess.label) for gold, guess in confused)
    attached = Counter((gold.label, guess.label) for gold, guess in confused if gold.head == guess.head)
    return [
        {"gold": gold, "predicted": guess, "count": count, "head_right": attached[gold, guess]}
        for (gold, guess), count in counts.most_common(_CONFUSIONS)
    ]


def _by_group(
    arcs: Sequence[tuple[Arc, Arc | None]], group_of: Callable[[Arc], str]
) -> dict[str, dict[str, float]]:
    """Scores by group, most frequent first. An arc is correct if both its head and its label are."""

    def count(subset: Iterable[Arc | None]) -> Counter[str]:
        return Counter(map(group_of, filter(None, subset)))

    gold, predicted = count(gold_arc for gold_arc, _ in arcs), count(guess for _, guess in arcs)
    correct = count(gold_arc for gold_arc, guess in arcs if gold_arc == guess)
    names = sorted(gold | predicted, key=lambda name: (-gold[name], name))
    scores = {name: Score(correct[name], gold[name], predicted[name]) for name in names}
    return {
        name: {"gold": score.gold, "predicted": score.predicted, **score.summary()}
        for name, score in scores.items()
    }


def _by_length(evaluation: Evaluation) -> dict[str, dict[str, float]]:
    groups, rows = np.array([_bucket(length, _LENGTHS) for length in evaluation.lengths]), {}
    for name in _LENGTHS:
        if words := int(evaluation.words[chosen := groups == name].sum()):
            scores = {
                metric: 100 * int(evaluation.correct[metric][chosen].sum()) / words
                for metric in ("uas", "las")
            }
            rows[name] = {"sentences": int(chosen.sum()), "words": words, **scores}
    return rows


def _distance(arc: Arc) -> str:
    return _ROOT if arc.head == 0 else _bucket(abs(arc.head - arc.word), _DISTANCES)


def _bucket(value: int, ranges: dict[str, float]) -> str:
    return next(name for name, upper in ranges.items() if value <= upper)
