"""Parsing around the heads and labels that the input already has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from semiparse import UNKNOWN, DependencyStructure, NonProjective
from semiparse_models.network.batching import pad
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.columns import BLANK
from semiparse_models.treebank.heads import descendants, find_cycle, read_tree
from semiparse_models.treebank.projective import projective_subset
from semiparse_models.treebank.sentence import Sentence


@dataclass(frozen=True)
class Kept:
    heads: list[int]
    labels: dict[int, str]
    dependents: set[int]
    """The words whose label is not one that a root can have."""

    @classmethod
    def read(cls, sentence: Sentence, vocabulary: Vocabulary) -> Self:
        heads = read_tree(sentence, partial=True)
        labels = {word: label for word, label in enumerate(sentence.labels, 1) if label != BLANK}
        dependents = {word for word, label in labels.items() if label not in vocabulary.root_labels}
        for word, label in labels.items():
            if heads[word] == UNKNOWN and word not in dependents and label not in vocabulary.labels:
                if 0 in heads:
                    raise sentence.error(f"a second root: word {heads.index(0)} is the root already", word)
                heads[word] = 0
        return cls(heads, labels, dependents)

    def possible_roots(self) -> list[int]:
        if 0 in self.heads:
            return [self.heads.index(0)]
        headless = [word for word, head in enumerate(self.heads) if head == UNKNOWN]
        return [word for word in headless if word not in self.dependents] or headless


def conditions(kept: Sequence[Kept], free: DependencyStructure) -> list[list[int]]:
    """For each sentence, the kept heads that one of the structure's trees can hold.

    A word whose kept head is left out, or which has a dependent's label and no head, must not become the
    root. Where one could, the root is settled first: it is the likeliest of the words that may be.
    """
    subset = _all_of if isinstance(free, NonProjective) else projective_subset
    result = [subset(sentence.heads) for sentence in kept]
    unsettled = [
        b
        for b, heads in enumerate(result)
        if 0 not in heads and heads.count(UNKNOWN) > len(kept[b].possible_roots())
    ]
    if unsettled:
        as_root = free.condition(pad(result, free.lengths.device)).arc_marginals[:, 0].tolist()
        for b in unsettled:
            heads = list(kept[b].heads)
            heads[max(kept[b].possible_roots(), key=as_root[b].__getitem__)] = 0
            result[b] = subset(heads)
    return result


def _all_of(heads: Sequence[int]) -> list[int]:
    return list(heads)


def restore(predicted: Sequence[int], kept: Kept) -> list[int]:
    """The predicted tree with every kept head put back.

    If that closes a cycle, a predicted word on it moves up to its nearest ancestor that the root reaches.
    """
    heads = [head if head >= 0 else guess for head, guess in zip(kept.heads, predicted, strict=True)]
    while cycle := find_cycle(heads):
        word = next(word for word in cycle if kept.heads[word] == UNKNOWN)
        rooted = set(descendants(heads, 0))
        while heads[word] not in rooted:
            heads[word] = predicted[heads[word]]
    return heads
