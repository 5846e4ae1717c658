"""From a treebank to projective training examples, and from those to an epoch's updates."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from semiparse import UNKNOWN
from semiparse_models.errors import InputError
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes import Recipe
from semiparse_models.treebank.heads import read_tree
from semiparse_models.treebank.projective import lift, projective_subset
from semiparse_models.treebank.sentence import BLANK, Sentence

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Example:
    sentence: Sentence
    heads: list[int]
    """Projective, and perhaps partly `UNKNOWN`."""
    marks: dict[int, str]


def make_example(sentence: Sentence) -> Example:
    heads = read_tree(sentence, partial=True)
    if UNKNOWN in heads:
        return Example(sentence, projective_subset(heads), {})
    return Example(sentence, *lift(heads, sentence.labels))


def make_examples(sentences: Sequence[Sentence], recipe: Recipe) -> tuple[list[Example], dict[str, int]]:
    """The examples, and counts of what was changed or left out to make them."""
    examples = []
    counts = dict.fromkeys(["sentences", "words", "lifted_arcs", "dropped_arcs", "long_sentences"], 0)
    for sentence in sentences:
        heads = read_tree(sentence, partial=True)
        if UNKNOWN in heads and recipe.loss != "crf":
            message = "the word has no head; only --loss crf trains on partial trees"
            raise sentence.error(message, heads.index(UNKNOWN))
        if len(sentence) > recipe.training.max_words:
            logger.warning("%s: left out, as it is longer than training.max_words", sentence.place())
            counts["long_sentences"] += 1
            continue
        examples.append(example := make_example(sentence))
        counts["sentences"] += 1
        counts["words"] += len(sentence)
        counts["lifted_arcs"] += len(example.marks)
        counts["dropped_arcs"] += example.heads.count(UNKNOWN) - heads.count(UNKNOWN)
    if not any(head >= 0 for example in examples for head in example.heads):
        raise InputError(f"{sentences[0].source}: there are no heads to learn from")
    return examples, counts


def make_vocabulary(examples: Sequence[Example]) -> Vocabulary:
    root_labels: Counter[str] = Counter()
    labels: set[str] = set()
    for example in examples:
        for head, label in zip(example.heads[1:], example.sentence.labels, strict=True):
            if head == 0 and label != BLANK:
                root_labels[label] += 1
            elif head > 0:
                labels.add(label)
    marks = {mark for example in examples for mark in example.marks.values()}
    tags = {tag for example in examples for tag in example.sentence.tags}
    root_label = root_labels.most_common(1)[0][0] if root_labels else "root"
    return Vocabulary(
        root_label=root_label,
        labels=sorted(labels - {root_label, BLANK}) or ["dep"],
        marks=sorted(marks - {BLANK}),
        tags=sorted(tags - {BLANK}),
    )


def plan_epoch(
    examples: Sequence[Example], lengths: Sequence[int], recipe: Recipe, epoch: int
) -> list[list[int]]:
    """The examples of each update: of like length, in an order that the seed and the epoch decide.

    Each update has about `update_words` words.
    """
    generator = np.random.default_rng([recipe.seed, epoch])
    order = np.argsort(np.asarray(lengths) * generator.uniform(0.97, 1.03, len(lengths)), kind="stable")
    words_so_far = np.cumsum([len(examples[index].sentence) for index in order])
    count = max(round(words_so_far[-1] / recipe.training.update_words), 1)
    cuts = np.searchsorted(words_so_far, words_so_far[-1] * np.arange(1, count) / count, side="right")
    updates = [update.tolist() for update in np.split(order, cuts) if len(update)]
    return [updates[index] for index in generator.permutation(len(updates))]
