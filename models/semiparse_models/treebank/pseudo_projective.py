"""The pseudo-projective transform of Nivre and Nilsson (2005), with their "head" encoding.

Projectivizing *lifts* each non-projective arc to an ancestor of its head, and records a *mark*: the label of
the original head. Deprojectivizing *lowers* the arc again. Marks are kept apart from labels, so they never
reach the output.
"""

from collections.abc import Mapping, Sequence

import torch

from semiparse import UNKNOWN, Eisner
from semiparse_models.treebank.trees import descendants, nonprojective_words


def projectivize(heads: Sequence[int], labels: Sequence[str]) -> tuple[list[int], dict[int, str]]:
    """Lift the shortest non-projective arc until none is left. Return the heads and the marks."""
    lifted, marks = list(heads), {}
    while crossing := nonprojective_words(lifted):
        word = min(crossing, key=lambda word: (abs(lifted[word] - word), min(lifted[word], word)))
        marks[word] = labels[heads[word] - 1]
        lifted[word] = lifted[lifted[word]]
    return lifted, marks


def deprojectivize(heads: Sequence[int], labels: Sequence[str], marks: Mapping[int, str]) -> list[int]:
    """Reattach each marked word to the first descendant of its head whose label equals the mark."""
    scores = {
        word: {head: 1.0 for head, label in enumerate(labels, 1) if label == mark}
        for word, mark in marks.items()
    }
    return deprojectivize_by_scores(heads, scores)


def deprojectivize_by_scores(heads: Sequence[int], scores: Mapping[int, Mapping[int, float]]) -> list[int]:
    """Reattach each word d to the descendant h of its head with the highest `scores[d][h]`.

    Only the heads listed in `scores[d]` are considered. Ties go to the first in breadth-first order.
    """
    lowered = list(heads)
    waiting = [word for word in descendants(heads, 0) if word in scores and heads[word] > 0] if scores else []
    # Two passes, because a word's original head may have to be lowered first.
    for word in waiting * 2:
        if lowered[word] == heads[word]:
            below = (
                head for head in descendants(lowered, heads[word], excluding=word) if head in scores[word]
            )
            lowered[word] = max(below, key=scores[word].__getitem__, default=heads[word])
    return lowered


def projective_subset(heads: Sequence[int]) -> list[int]:
    """Keep as many known heads as one projective tree can hold, and make the others `UNKNOWN`.

    A known root is always kept. The answer is the best tree when each known arc scores 1.
    """
    known = torch.tensor(heads)
    words = (known >= 0).nonzero()[:, 0]
    if len(words) == 0:
        return list(heads)
    arc = torch.zeros(len(heads), len(heads))
    arc[known[words], words] = 1
    arc[0] *= len(heads)
    best = Eisner(arc[None]).argmax[0]
    return known.where(best == known, UNKNOWN).tolist()
