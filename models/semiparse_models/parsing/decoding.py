"""Decodes one batch: finds the best trees, labels their arcs, and undoes the pseudo-projective transform.

A sentence is parsed again, under head automata, only if a tree's best labels break a constraint. That is
exact: no tree scores more in the second parse than in the first, and one that is valid scores the same.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from semiparse import DependencyStructure, LabelledTrees
from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import pad
from semiparse_models.network.model import Model, known_arcs
from semiparse_models.parsing.head_automata import AutomatonEisner, AutomatonEisnerSatta
from semiparse_models.parsing.labelling import ArcLabels, Labeller, valid_labels
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.partial_trees import PartialTree, feasible_heads, restore_heads
from semiparse_models.treebank.pseudo_projective import deprojectivize, deprojectivize_by_scores
from semiparse_models.treebank.sentence import Sentence

# Multiples of k to search, as distinct projective trees may coincide once they are lowered.
_PROJECTIVE_FACTORS = (1, 2, 8)
_AUTOMATON_FACTORS = (1, 2, 8, 32, 128)  # There, derivations may also differ only in their labels.


@dataclass
class Tree:
    heads: list[int]
    labels: list[str]
    label_probabilities: list[float]
    regret: float
    """What the labels lost to the constraints, not counting words that moved after decoding."""
    score: float | None = None
    probability: float | None = None
    head_probabilities: list[float] | None = None


def decode(
    model: Model,
    encoded: EncoderOutput,
    sentences: Sequence[Sentence],
    options: Options,
    tag_scores: Tensor | None = None,
) -> list[list[Tree]]:
    """For each sentence its distinct trees, best first: one, unless `options.kbest` asks for more."""
    decoder = _Decoder(model, encoded, sentences, options, tag_scores)
    results = decoder.first_parse()
    for b, (sentence, trees) in enumerate(zip(sentences, results, strict=True)):
        if not trees:
            raise sentence.error("the model's scores for this sentence are not finite")
        if any(tree.regret for tree in trees) and model.recipe.is_projective and not options.mbr:
            results[b] = decoder.second_parse(b, trees)
    return results


class _Decoder:
    def __init__(
        self,
        model: Model,
        encoded: EncoderOutput,
        sentences: Sequence[Sentence],
        options: Options,
        tag_scores: Tensor | None,
    ) -> None:
        self.model, self.options, self.lengths = model, options, list(map(len, sentences))
        self.scores = {part: factors.dense() for part, factors in model.part_scores(encoded).items()}
        self.distribution = model.structure(self.scores, encoded.lengths)
        self.kept: list[PartialTree] = []
        self.fixed_heads = None
        self.restored: list[set[int]] = [set() for _ in sentences]  # Kept heads that the structure lacks.
        if options.keep_heads:
            self.kept = [PartialTree.read(sentence, model.vocabulary) for sentence in sentences]
            feasible = feasible_heads(self.kept, self.distribution)
            for restored, kept, heads in zip(self.restored, self.kept, feasible, strict=True):
                restored.update(word for word, head in enumerate(kept.heads) if heads[word] != head >= 0)
            self.fixed_heads = pad(feasible, model.device)
            self.distribution = self.distribution.condition(self.fixed_heads)
        self.labeller = Labeller(model, encoded, tag_scores, self.kept)

    def first_parse(self) -> list[list[Tree]]:
        """The best trees of the model's structure, for the whole batch."""
        distribution, factors = (
            self.distribution,
            _PROJECTIVE_FACTORS if self.model.recipe.is_projective else (1,),
        )
        return self._search(
            distribution,
            range(len(self.lengths)),
            self._search_sizes(distribution, factors),
            lambda count: _candidates(distribution, self.options, count),
        )

    def second_parse(self, b: int, earlier: list[Tree]) -> list[Tree]:
        """The best valid trees of one sentence. A tree's score is reduced by its labels' regret."""
        size = self.lengths[b] + 1
        scores = {
            part: each[b : b + 1, *[slice(size)] * (each.ndim - 1)] for part, each in self.scores.items()
        }
        distribution = self.model.structure(scores)
        arc = self.labeller.transition_scores(b, self.restored[b])[None]
        if "arc" in scores:
            arc = arc + scores["arc"][..., None, None]
        if self.fixed_heads is not None:
            fixed = self.fixed_heads[b : b + 1, :size]
            distribution = distribution.condition(fixed)
            arc[:, (fixed >= 0) & (fixed != torch.arange(size, device=arc.device)[:, None])] = -math.inf
        automata = (AutomatonEisnerSatta if "span" in scores else AutomatonEisner)(scores | {"arc": arc})
        (trees,) = self._search(
            distribution,
            [b],
            self._search_sizes(automata, _AUTOMATON_FACTORS),
            lambda count: automata.topk(count).heads if count > 1 else automata.argmax.heads[None],
        )
        if not trees:  # The kept labels allow no valid tree.
            return earlier
        # The search ends early if few trees have very many labellings.
        found = {tuple(tree.heads) for tree in trees}
        missed = [tree for tree in earlier if tuple(tree.heads) not in found]
        for tree in trees + missed:
            if tree.score is not None and math.isfinite(tree.regret):
                tree.score -= tree.regret
        missed = sorted(
            (tree for tree in missed if tree.regret < math.inf), key=lambda tree: -(tree.score or 0)
        )
        return (trees + missed)[: self.options.kbest or 1]

    def _search_sizes(
        self, distribution: DependencyStructure | DependencyStructure[LabelledTrees], factors: Sequence[int]
    ) -> list[int]:
        """Increasing values of k to try."""
        if (wanted := self.options.kbest or 1) == 1:
            return [1]
        existing = max(distribution.count.max().item(), 1)
        return sorted({int(min(factor * wanted, existing)) for factor in factors})

    def _search(
        self,
        distribution: DependencyStructure,
        sentences: Sequence[int],
        counts: Sequence[int],
        best_heads: Callable[[int], Tensor],
    ) -> list[list[Tree]]:
        """Complete ever more of the best heads, (count, B, N), until there are enough distinct trees."""
        wanted, searched = self.options.kbest or 1, 0
        results: dict[int, dict[tuple[int, ...], Tree]] = {b: {} for b in sentences}
        for count in counts:
            finished = [row for row, trees in enumerate(results.values()) if len(trees) >= wanted]
            if len(finished) == len(results):
                break
            candidates = best_heads(count)[searched:].clone()
            candidates[:, finished], searched = -1, count
            for b, tree in self._complete(distribution, sentences, candidates):
                results[b].setdefault(tuple(tree.heads), tree)
        return [list(trees.values())[:wanted] for trees in results.values()]

    def _complete(
        self, distribution: DependencyStructure, sentences: Sequence[int], candidates: Tensor
    ) -> list[tuple[int, Tree]]:
        """Label, score and lower the candidates. Return each with the batch index of its sentence."""
        exists = candidates[:, :, 1] >= 0
        if not (rows := exists.nonzero()[:, 1].tolist()):
            return []
        indices = [sentences[row] for row in rows]
        heads = [
            each[: self.lengths[b] + 1] for b, each in zip(indices, candidates[exists].tolist(), strict=True)
        ]
        if self.kept:
            heads = [restore_heads(each, self.kept[b]) for b, each in zip(indices, heads, strict=True)]
        trees = list(map(self._final_tree, indices, heads, self._label_trees(indices, heads)))
        if self.options.kbest or self.options.confidence:
            scores = distribution.score(candidates)
            for tree, score in zip(trees, scores[exists].tolist(), strict=True):
                tree.score = score
        if self.options.confidence:
            log_probabilities = (scores - distribution.log_partition).clamp(max=0)[exists].tolist()
            marginals = distribution.arc_marginals.clamp(0, 1).numpy(force=True)
            for row, each, tree, log_probability in zip(rows, heads, trees, log_probabilities, strict=True):
                by_word = marginals[row, each[1:], np.arange(1, len(each))]
                if self.kept:
                    by_word[np.array(self.kept[sentences[row]].heads[1:]) >= 0] = 1
                tree.probability, tree.head_probabilities = math.exp(log_probability), by_word.tolist()
        return list(zip(indices, trees, strict=True))

    def _label_trees(self, indices: Sequence[int], heads: Sequence[list[int]]) -> Iterator[ArcLabels]:
        padded = pad(heads, self.model.device)
        arcs, size = known_arcs(padded), padded.shape[1]
        arcs[:, 0] = arcs.new_tensor(indices)[arcs[:, 0]]
        # A sentence's trees share most of their arcs.
        keys, rows = torch.unique((arcs[:, 0] * size + arcs[:, 1]) * size + arcs[:, 2], return_inverse=True)
        labels = self.labeller.predict(
            torch.stack([keys // size**2, keys // size % size, keys % size], dim=1)
        )
        return (labels.take(each.tolist()) for each in rows.split([len(each) - 1 for each in heads]))

    def _final_tree(self, b: int, heads: list[int], arcs: ArcLabels) -> Tree:
        """Lower the arcs, and make the labels valid."""
        odds = {word: each for word, each in enumerate(arcs.head_log_odds, 1) if each}
        changes, regret = valid_labels(heads, arcs, exempt=self.restored[b].union(odds))
        if odds or self.restored[b]:
            heads = deprojectivize_by_scores(heads, odds)
            changes, _ = valid_labels(heads, arcs)
        if self.model.pointer is None:
            heads = deprojectivize(
                heads, arcs.names, {word: mark for word, mark in enumerate(arcs.marks, 1) if mark}
            )
        for word, label in changes.items():
            arcs.names[word - 1], arcs.probabilities[word - 1] = label.name, label.probability
        return Tree(heads, arcs.names, arcs.probabilities, regret)


def _candidates(distribution: DependencyStructure, options: Options, count: int) -> Tensor:
    """The structure's best trees: (count, B, N)."""
    if count > 1:
        return distribution.topk(count)
    return (distribution.mbr if options.mbr else distribution.argmax)[None]
