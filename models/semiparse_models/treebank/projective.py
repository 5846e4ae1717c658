"""The pseudo-projective transform of Nivre and Nilsson (2005), in its "head" scheme.

A lifted arc's label gains a *mark*, the label of its true head. Marks travel beside the labels, not
inside them, so none can reach the output or clash with a character that a treebank uses.
"""

from collections.abc import Mapping, Sequence

import torch

from semiparse import UNKNOWN, Eisner
from semiparse_models.treebank.heads import descendants


def nonprojective_words(heads: Sequence[int]) -> list[int]:
    """The words whose head does not dominate every word under their arc."""
    dominated = [0] * len(heads)  # A bit set for each word.
    for word in reversed(descendants(heads, 0)):
        dominated[word] |= 1 << word
        dominated[heads[word]] |= dominated[word]
    return [
        word
        for word, head in enumerate(heads)
        if head > 0 and ((1 << max(head, word)) - (1 << min(head, word))) & ~dominated[head]
    ]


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
    lowered = list(heads)
    waiting = [word for word in descendants(heads, 0) if word in marks and heads[word] > 0] if marks else []
    # A word's true head may itself be waiting to be lowered into reach, so failures get a second try.
    for word in waiting * 2:
        if lowered[word] == heads[word]:
            below = descendants(lowered, heads[word], avoiding=word)
            lowered[word] = next((head for head in below if labels[head - 1] == marks[word]), heads[word])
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
