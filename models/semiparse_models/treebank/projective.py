"""The pseudo-projective transform of Nivre and Nilsson (2005), in its "head" scheme.

A lifted arc's label gains a *mark*, the label of its true head. Marks travel beside the labels, not
inside them, so none can reach the output or clash with a character that a treebank uses.
"""

from collections.abc import Mapping, Sequence

import torch

from semiparse import UNKNOWN, Eisner
from semiparse_models.treebank.heads import descendants, nonprojective_words


def lift(heads: Sequence[int], labels: Sequence[str]) -> tuple[list[int], dict[int, str]]:
    """A projective tree, and the mark of each word that was lifted to reach it."""
    lifted, marks = list(heads), {}
    while crossing := nonprojective_words(lifted):
        word = min(crossing, key=lambda word: (abs(lifted[word] - word), min(lifted[word], word)))
        marks[word] = labels[heads[word] - 1]
        lifted[word] = lifted[lifted[word]]
    return lifted, marks


def lower(heads: Sequence[int], labels: Sequence[str], marks: Mapping[int, str]) -> list[int]:
    """Move each marked word to the first word with that label below its head, if there is one."""
    gains = {
        word: {head: 1.0 for head, label in enumerate(labels, 1) if label == mark}
        for word, mark in marks.items()
    }
    return lower_by_gains(heads, gains)


def lower_by_gains(heads: Sequence[int], gains: Mapping[int, Mapping[int, float]]) -> list[int]:
    """Move a word to the listed one below its head that gains most. Of equals, the first breadth first."""
    lowered = list(heads)
    waiting = [word for word in descendants(heads, 0) if word in gains and heads[word] > 0] if gains else []
    # A word's true head may itself be waiting to be lowered into reach, so failures get a second try.
    for word in waiting * 2:
        if lowered[word] == heads[word]:
            below = (head for head in descendants(lowered, heads[word], avoiding=word) if head in gains[word])
            lowered[word] = max(below, key=gains[word].__getitem__, default=heads[word])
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
