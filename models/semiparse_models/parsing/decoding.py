"""Labelled trees for one batch of sentences."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from semiparse import DependencyStructure
from semiparse_models.errors import InputError
from semiparse_models.network.encoder import Encoding
from semiparse_models.network.model import Model, labelled_arcs
from semiparse_models.parsing.constraints import Kept, conditions, restore
from semiparse_models.treebank.heads import pad
from semiparse_models.treebank.projective import lower
from semiparse_models.treebank.sentence import Sentence


@dataclass(frozen=True)
class Options:
    confidence: bool = False
    keep_heads: bool = False
    kbest: int | None = None
    mbr: bool = False

    def __post_init__(self) -> None:
        if self.kbest is not None and self.kbest < 1:
            raise InputError("kbest must be at least 1")
        if self.kbest and self.mbr:
            raise InputError("kbest and mbr cannot be combined: MBR decoding gives one tree")


@dataclass
class Tree:
    heads: list[int]
    labels: list[str]
    label_probabilities: list[float]
    marks: dict[int, str] = field(default_factory=dict)
    score: float | None = None
    probability: float | None = None
    head_probabilities: list[float] | None = None


@torch.inference_mode()
def decode(model: Model, sentences: Sequence[Sentence], options: Options) -> list[list[Tree]]:
    """For each sentence its distinct trees, best first: one, unless `options.kbest` asks for more."""
    encoding = model.encoder(sentences)
    distribution = free = model.distribution(model.part_scores(encoding), encoding.lengths)
    kept = []
    if options.keep_heads:
        kept = [Kept.read(sentence, model.vocabulary.root_label) for sentence in sentences]
        distribution = free.condition(pad(conditions(kept, free), model.device))
    wanted = options.kbest or 1
    results: list[dict[tuple[int, ...], Tree]] = [{} for _ in sentences]
    # Two projective trees may become the same tree once lowered, so k candidates are not always enough.
    for count in (wanted, 2 * wanted, 8 * wanted):
        candidates = _candidates(distribution, options, count)
        for projective in candidates:
            for b, tree in _finish(model, encoding, distribution, projective, kept, options).items():
                results[b].setdefault(tuple(tree.heads), tree)
        exhausted = (candidates[-1, :, 1] < 0).tolist()
        if all(len(found) >= wanted or done for found, done in zip(results, exhausted, strict=True)):
            break
    for sentence, found in zip(sentences, results, strict=True):
        if not found:
            raise sentence.error("the model's scores for this sentence are not finite")
    return [list(found.values())[:wanted] for found in results]


def _candidates(distribution: DependencyStructure, options: Options, count: int) -> Tensor:
    """Projective trees: count, B, N."""
    if count > 1:
        return distribution.topk(count)
    return (distribution.mbr if options.mbr else distribution.argmax)[None]


def _finish(
    model: Model,
    encoding: Encoding,
    distribution: DependencyStructure,
    projective: Tensor,
    kept: Sequence[Kept],
    options: Options,
) -> dict[int, Tree]:
    """From one projective tree for each sentence to the trees that are written out."""
    heads = projective
    if kept:
        heads = pad(
            [restore(row, known) for row, known in zip(heads.tolist(), kept, strict=True)], model.device
        )
    trees = _labelled(model, encoding, heads)
    if options.kbest or options.confidence:
        scores = distribution.score(projective)
        for b, tree in trees.items():
            tree.score = scores[b].item()
    if options.confidence:
        log_probabilities = (scores - distribution.log_partition).clamp(max=0)
        marginals = distribution.arc_marginals.gather(1, heads.clamp(min=0)[:, None])[:, 0].clamp(0, 1)
        for b, tree in trees.items():
            tree.probability = math.exp(log_probabilities[b].item())
            tree.head_probabilities = marginals[b, 1 : len(tree.heads)].tolist()
    for b, tree in trees.items():
        if kept:
            _keep(tree, kept[b])
        tree.heads = lower(tree.heads, tree.labels, tree.marks)
    return trees


def _labelled(model: Model, encoding: Encoding, heads: Tensor) -> dict[int, Tree]:
    """The best labels and marks for each sentence of the batch that has a tree in `heads`."""
    vocabulary = model.vocabulary
    trees = {
        b: Tree(row[: length + 1], [vocabulary.root_label] * length, [1.0] * length)
        for b, (row, length) in enumerate(zip(heads.tolist(), encoding.lengths.tolist(), strict=True))
        if row[1] >= 0
    }
    arcs = labelled_arcs(heads)
    label_scores, mark_scores = model.label_scores(encoding, arcs)
    probabilities, labels = label_scores.softmax(1).max(1)
    choices = arcs.tolist(), labels.tolist(), probabilities.tolist(), mark_scores.argmax(1).tolist()
    for (b, _, word), label, probability, mark in zip(*choices, strict=True):
        trees[b].labels[word - 1] = vocabulary.labels[label]
        trees[b].label_probabilities[word - 1] = probability
        if mark:
            trees[b].marks[word] = vocabulary.marks[mark - 1]
    return trees


def _keep(tree: Tree, kept: Kept) -> None:
    """What the input had filled in is certain, and is not lowered."""
    for word, label in kept.labels.items():
        tree.labels[word - 1], tree.label_probabilities[word - 1] = label, 1.0
    for word, head in enumerate(kept.heads):
        if head >= 0:
            tree.marks.pop(word, None)
            if tree.head_probabilities:
                tree.head_probabilities[word - 1] = 1.0
