"""Decodes one batch: finds the best trees, labels their arcs, and undoes the pseudo-projective transform."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse import DependencyStructure
from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import pad
from semiparse_models.network.model import Model
from semiparse_models.parsing.constraints import PartialTree, feasible_heads, restore_heads
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.pseudo_projective import deprojectivize, deprojectivize_by_scores
from semiparse_models.treebank.sentence import Sentence

_ARCS_PER_CHUNK = 4096


class ArcPrediction(NamedTuple):
    """The best label and mark of an arc."""

    name: str
    probability: float
    mark: str | None
    head_log_odds: dict[int, float]
    """The heads that the pointer prefers to the arc's own, with their log-odds against it."""


def predict_labels(
    model: Model, encoded: EncoderOutput, arcs: Sequence[tuple[int, int, int]]
) -> Iterator[ArcPrediction]:
    """Label the arcs, which are given as `(b, h, d)`."""
    names, marks = model.vocabulary.classes, [None, *model.vocabulary.marks]
    pointer = model.pointer_scores(encoded)
    for start in range(0, len(arcs), _ARCS_PER_CHUNK):
        chunk = torch.tensor(arcs[start : start + _ARCS_PER_CHUNK], device=model.device)
        label_scores, mark_scores = model.label_scores(encoded, chunk)
        probabilities, labels = label_scores.softmax(1).max(1)
        head_log_odds = [{}] * len(chunk) if pointer is None else _head_log_odds(pointer, mark_scores, chunk)
        choices = labels.tolist(), probabilities.tolist(), mark_scores.argmax(1).tolist(), head_log_odds
        for label, probability, mark, log_odds in zip(*choices, strict=True):
            yield ArcPrediction(names[label], probability, marks[mark], log_odds)


def _head_log_odds(pointer: Tensor, mark_scores: Tensor, arcs: Tensor) -> list[dict[int, float]]:
    """For each arc h → d, the heads g with a positive log(P(g | d) / P(h | d)) + logit P(d was lifted)."""
    b, h, d = arcs.unbind(1)
    lifted = mark_scores[:, 1:].logsumexp(1) - mark_scores[:, 0]
    odds = pointer[b, :, d] + (lifted - pointer[b, h, d])[:, None]
    result: list[dict[int, float]] = [{} for _ in range(len(arcs))]
    for (arc, head), value in zip((odds > 0).nonzero().tolist(), odds[odds > 0].tolist(), strict=True):
        result[arc][head] = value
    return result


@dataclass
class Tree:
    """A labelled tree. `marks` and `head_log_odds` are by word, and say which arcs to lower."""

    heads: list[int]
    labels: list[str]
    label_probabilities: list[float]
    marks: dict[int, str]
    head_log_odds: dict[int, dict[int, float]]
    score: float | None = None
    probability: float | None = None
    head_probabilities: list[float] | None = None


def decode(
    model: Model, encoded: EncoderOutput, sentences: Sequence[Sentence], options: Options
) -> list[list[Tree]]:
    """For each sentence its distinct trees, best first: one, unless `options.kbest` asks for more."""
    distribution = model.distribution(model.part_scores(encoded), encoded.lengths)
    kept = []
    if options.keep_heads:
        kept = [PartialTree.read(sentence, model.vocabulary) for sentence in sentences]
        distribution = distribution.condition(pad(feasible_heads(kept, distribution), model.device))
    wanted, searched = options.kbest or 1, 0
    results: list[dict[tuple[int, ...], Tree]] = [{} for _ in sentences]
    for count in _search_sizes(distribution, wanted, deprojectivizes=model.recipe.is_projective):
        finished = [b for b, trees in enumerate(results) if len(trees) >= wanted]
        if len(finished) == len(results):
            break
        candidates = _candidates(distribution, options, count)[searched:].clone()
        candidates[:, finished], searched = -1, count
        for b, tree in _complete(model, encoded, distribution, candidates, kept, options):
            results[b].setdefault(tuple(tree.heads), tree)
    for sentence, trees in zip(sentences, results, strict=True):
        if not trees:
            raise sentence.error("the model's scores for this sentence are not finite")
    return [list(trees.values())[:wanted] for trees in results]


def _search_sizes(distribution: DependencyStructure, wanted: int, deprojectivizes: bool) -> list[int]:
    """Increasing values of k to try. Distinct projective trees may coincide once deprojectivized."""
    if wanted == 1:
        return [1]
    existing = max(distribution.count.max().item(), 1)
    factors = (1, 2, 8) if deprojectivizes else (1,)
    return sorted({int(min(factor * wanted, existing)) for factor in factors})


def _candidates(distribution: DependencyStructure, options: Options, count: int) -> Tensor:
    """The structure's best trees: (count, B, N)."""
    if count > 1:
        return distribution.topk(count)
    return (distribution.mbr if options.mbr else distribution.argmax)[None]


def _complete(
    model: Model,
    encoded: EncoderOutput,
    distribution: DependencyStructure,
    candidates: Tensor,
    kept: Sequence[PartialTree],
    options: Options,
) -> Iterator[tuple[int, Tree]]:
    """Label, score and deprojectivize the candidates. Yield each with the batch index of its sentence."""
    exists, lengths = candidates[:, :, 1] >= 0, encoded.lengths.tolist()
    batch_indices = exists.nonzero()[:, 1].tolist()
    rows = [row[: lengths[b] + 1] for b, row in zip(batch_indices, candidates[exists].tolist(), strict=True)]
    if kept:
        rows = [restore_heads(row, kept[b]) for b, row in zip(batch_indices, rows, strict=True)]
    trees = _label_trees(model, encoded, batch_indices, rows)
    if options.kbest or options.confidence:
        scores = distribution.score(candidates)
        for tree, score in zip(trees, scores[exists].tolist(), strict=True):
            tree.score = score
    if options.confidence:
        log_probabilities = (scores - distribution.log_partition).clamp(max=0)[exists].tolist()
        marginals = distribution.arc_marginals.clamp(0, 1).numpy(force=True)
        for b, tree, log_probability in zip(batch_indices, trees, log_probabilities, strict=True):
            tree.probability = math.exp(log_probability)
            tree.head_probabilities = marginals[b, tree.heads[1:], np.arange(1, len(tree.heads))].tolist()
    for b, tree in zip(batch_indices, trees, strict=True):
        if kept:
            _apply_kept(tree, kept[b])
        if model.pointer is None:
            tree.heads = deprojectivize(tree.heads, tree.labels, tree.marks)
        else:
            tree.heads = deprojectivize_by_scores(tree.heads, tree.head_log_odds)
        yield b, tree


def _label_trees(
    model: Model, encoded: EncoderOutput, batch_indices: Sequence[int], rows: Sequence[list[int]]
) -> list[Tree]:
    arcs = [
        [(b, row[word], word) for word in range(1, len(row))]
        for b, row in zip(batch_indices, rows, strict=True)
    ]
    # A sentence's trees share most of their arcs.
    distinct = list(dict.fromkeys(arc for tree in arcs for arc in tree))
    best = dict(zip(distinct, predict_labels(model, encoded, distinct), strict=True))
    trees = []
    for heads, tree in zip(rows, arcs, strict=True):
        labels = [best[arc] for arc in tree]
        marks = {word: label.mark for word, label in enumerate(labels, 1) if label.mark}
        head_log_odds = {
            word: label.head_log_odds for word, label in enumerate(labels, 1) if label.head_log_odds
        }
        names, probabilities = [label.name for label in labels], [label.probability for label in labels]
        trees.append(Tree(heads, names, probabilities, marks, head_log_odds))
    return trees


def _apply_kept(tree: Tree, kept: PartialTree) -> None:
    """Restore the input's labels. What the input filled in has probability 1, and is never lowered."""
    for word, label in kept.labels.items():
        tree.labels[word - 1], tree.label_probabilities[word - 1] = label, 1.0
    for word, head in enumerate(kept.heads):
        if head >= 0:
            tree.marks.pop(word, None)
            tree.head_log_odds.pop(word, None)
            if tree.head_probabilities:
                tree.head_probabilities[word - 1] = 1.0
