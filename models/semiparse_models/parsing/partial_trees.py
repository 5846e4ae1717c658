"""Constrained decoding for `--keep-heads`: conditions on the heads and labels that the input already has."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from semiparse import UNKNOWN, DependencyStructure, NonProjective
from semiparse_models.network.layers import pad
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.treebank.label_groups import groups_of
from semiparse_models.treebank.pseudo_projective import projective_subset
from semiparse_models.treebank.sentence import BLANK, Sentence
from semiparse_models.treebank.trees import descendants, find_cycle, read_tree


@dataclass(frozen=True)
class PartialTree:
    """The heads and labels that the input fills in. Other heads are `UNKNOWN`."""

    heads: list[int]
    labels: dict[int, str]
    groups: dict[int, int]
    """The set of groups of each label, less those that an earlier dependent of the same kept head is in."""
    non_roots: set[int]
    """The words whose label rules them out as the root."""

    @classmethod
    def read(cls, sentence: Sentence, vocabulary: Vocabulary) -> Self:
        heads = read_tree(sentence, partial=True)
        labels = {word: label for word, label in enumerate(sentence.labels, 1) if label != BLANK}
        non_roots = {word for word, label in labels.items() if label not in vocabulary.root_labels}
        for word, label in labels.items():
            if heads[word] == UNKNOWN and word not in non_roots and label not in vocabulary.labels:
                if 0 in heads:
                    raise sentence.error(f"a second root: word {heads.index(0)} is the root already", word)
                heads[word] = 0
        groups, taken = {}, defaultdict[int, int](int)
        for word, label in labels.items():
            groups[word] = groups_of(label, vocabulary.at_most_one) & ~taken[heads[word]]
            if heads[word] != UNKNOWN:
                taken[heads[word]] |= groups[word]
        return cls(heads, labels, groups, non_roots)

    def possible_roots(self) -> list[int]:
        if 0 in self.heads:
            return [self.heads.index(0)]
        headless = [word for word, head in enumerate(self.heads) if head == UNKNOWN]
        return [word for word in headless if word not in self.non_roots] or headless


def feasible_heads(kept: Sequence[PartialTree], distribution: DependencyStructure) -> list[list[int]]:
    """For each sentence, the kept heads that one tree of the structure can contain.

    A word must not become the root if its kept head was dropped here, or if it has a non-root label. Where
    that could happen, the root is fixed first, as the most probable of the words that are allowed.
    """

    def subset(heads: list[int]) -> list[int]:
        return list(heads) if isinstance(distribution, NonProjective) else projective_subset(heads)

    result = [subset(sentence.heads) for sentence in kept]
    undecided = [
        b
        for b, heads in enumerate(result)
        if 0 not in heads and heads.count(UNKNOWN) > len(kept[b].possible_roots())
    ]
    if undecided:
        conditioned = distribution.condition(pad(result, distribution.lengths.device))
        as_root = conditioned.arc_marginals[:, 0].tolist()
        for b in undecided:
            heads = list(kept[b].heads)
            heads[max(kept[b].possible_roots(), key=as_root[b].__getitem__)] = 0
            result[b] = subset(heads)
    return result


def restore_heads(predicted: Sequence[int], kept: PartialTree) -> list[int]:
    """Put every kept head back into the predicted tree.

    If that creates a cycle, a predicted word on it is reattached to its nearest ancestor outside the cycle.
    """
    heads = [
        head if head >= 0 else predicted_head
        for head, predicted_head in zip(kept.heads, predicted, strict=True)
    ]
    while cycle := find_cycle(heads):
        word = next(word for word in cycle if kept.heads[word] == UNKNOWN)
        rooted = set(descendants(heads, 0))
        while heads[word] not in rooted:
            heads[word] = predicted[heads[word]]
    return heads
