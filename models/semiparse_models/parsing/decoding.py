"""Labelled trees for one batch of sentences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from semiparse import DependencyStructure
from semiparse_models.network.batching import pad
from semiparse_models.network.encoder import Encoding
from semiparse_models.network.model import Model
from semiparse_models.parsing.constraints import Kept, conditions, restore
from semiparse_models.parsing.labelling import best_labels
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.projective import lower, lower_by_gains
from semiparse_models.treebank.sentence import Sentence


@dataclass
class Tree:
    heads: list[int]
    labels: list[str]
    label_probabilities: list[float]
    marks: dict[int, str]
    gains: dict[int, dict[int, float]]
    score: float | None = None
    probability: float | None = None
    head_probabilities: list[float] | None = None


def decode(
    model: Model, encoding: Encoding, sentences: Sequence[Sentence], options: Options
) -> list[list[Tree]]:
    """For each sentence its distinct trees, best first: one, unless `options.kbest` asks for more."""
    distribution = free = model.distribution(model.part_scores(encoding), encoding.lengths)
    kept = []
    if options.keep_heads:
        kept = [Kept.read(sentence, model.vocabulary) for sentence in sentences]
        distribution = free.condition(pad(conditions(kept, free), model.device))
    wanted, searched = options.kbest or 1, 0
    results: list[dict[tuple[int, ...], Tree]] = [{} for _ in sentences]
    for count in _depths(distribution, wanted, lowers=model.recipe.is_projective):
        finished = [b for b, found in enumerate(results) if len(found) >= wanted]
        if len(finished) == len(results):
            break
        candidates = _candidates(distribution, options, count)[searched:].clone()
        candidates[:, finished], searched = -1, count
        for b, tree in _finish(model, encoding, distribution, candidates, kept, options):
            results[b].setdefault(tuple(tree.heads), tree)
    for sentence, found in zip(sentences, results, strict=True):
        if not found:
            raise sentence.error("the model's scores for this sentence are not finite")
    return [list(found.values())[:wanted] for found in results]


def _depths(distribution: DependencyStructure, wanted: int, lowers: bool) -> list[int]:
    """How many of the structure's trees to ask for, in turn. Two may become the same tree once lowered."""
    if wanted == 1:
        return [1]
    existing = max(distribution.count.max().item(), 1)
    return sorted({int(min(factor * wanted, existing)) for factor in ((1, 2, 8) if lowers else (1,))})


def _candidates(distribution: DependencyStructure, options: Options, count: int) -> Tensor:
    """Trees of the structure: count, B, N."""
    if count > 1:
        return distribution.topk(count)
    return (distribution.mbr if options.mbr else distribution.argmax)[None]


def _finish(
    model: Model,
    encoding: Encoding,
    distribution: DependencyStructure,
    candidates: Tensor,
    kept: Sequence[Kept],
    options: Options,
) -> Iterator[tuple[int, Tree]]:
    """From the candidates that exist to those that are written out, each with its sentence."""
    exists, lengths = candidates[:, :, 1] >= 0, encoding.lengths.tolist()
    owners = exists.nonzero()[:, 1].tolist()
    rows = [row[: lengths[b] + 1] for b, row in zip(owners, candidates[exists].tolist(), strict=True)]
    if kept:
        rows = [restore(row, kept[b]) for b, row in zip(owners, rows, strict=True)]
    trees = _labelled(model, encoding, owners, rows)
    if options.kbest or options.confidence:
        scores = distribution.score(candidates)
        for tree, score in zip(trees, scores[exists].tolist(), strict=True):
            tree.score = score
    if options.confidence:
        log_probabilities = (scores - distribution.log_partition).clamp(max=0)[exists].tolist()
        marginals = distribution.arc_marginals.clamp(0, 1).numpy(force=True)
        for b, tree, log_probability in zip(owners, trees, log_probabilities, strict=True):
            tree.probability = math.exp(log_probability)
            tree.head_probabilities = marginals[b, tree.heads[1:], np.arange(1, len(tree.heads))].tolist()
    for b, tree in zip(owners, trees, strict=True):
        if kept:
            _keep(tree, kept[b])
        if model.pointer is None:
            tree.heads = lower(tree.heads, tree.labels, tree.marks)
        else:
            tree.heads = lower_by_gains(tree.heads, tree.gains)
        yield b, tree


def _labelled(
    model: Model, encoding: Encoding, owners: Sequence[int], rows: Sequence[list[int]]
) -> list[Tree]:
    arcs = [
        [(b, row[word], word) for word in range(1, len(row))] for b, row in zip(owners, rows, strict=True)
    ]
    # A sentence's trees share most of their arcs.
    distinct = list(dict.fromkeys(arc for tree in arcs for arc in tree))
    best = dict(zip(distinct, best_labels(model, encoding, distinct), strict=True))
    trees = []
    for heads, tree in zip(rows, arcs, strict=True):
        labels = [best[arc] for arc in tree]
        marks = {word: label.mark for word, label in enumerate(labels, 1) if label.mark}
        gains = {word: label.gains for word, label in enumerate(labels, 1) if label.gains}
        names, probabilities = [label.name for label in labels], [label.probability for label in labels]
        trees.append(Tree(heads, names, probabilities, marks, gains))
    return trees


def _keep(tree: Tree, kept: Kept) -> None:
    """What the input had filled in is certain, and is not lowered."""
    for word, label in kept.labels.items():
        tree.labels[word - 1], tree.label_probabilities[word - 1] = label, 1.0
    for word, head in enumerate(kept.heads):
        if head >= 0:
            tree.marks.pop(word, None)
            tree.gains.pop(word, None)
            if tree.head_probabilities:
                tree.head_probabilities[word - 1] = 1.0
