"""Labels arcs so that each label fits its word's tags, and no head has two dependents of one group.

The *regret* of a label is how far its score, with the best tags that fit it, is below the arc's best.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.model import Model
from semiparse_models.parsing.partial_trees import PartialTree

_ARCS_PER_CHUNK = 4096


class Label(NamedTuple):
    name: str
    probability: float
    regret: float = 0.0


class ArcLabels(NamedTuple):
    """The predictions for some arcs, as one list for each field. Few arcs have any but the first two."""

    names: list[str]
    probabilities: list[float]
    alternatives: list[dict[int, Label] | None]
    """If the best label is in a group: the best label for each set of groups that may be worth choosing."""
    marks: list[str | None]
    head_log_odds: list[dict[int, float] | None]
    """The heads that the pointer prefers to the arc's own, with their log-odds against it."""

    def take(self, rows: Sequence[int]) -> "ArcLabels":
        fields: Iterable[list[Any]] = self
        return ArcLabels(*([field[row] for row in rows] for field in fields))


class Labeller:
    """Labels the arcs of one batch. `tag_scores` (words, classes) are added to the labels' scores."""

    def __init__(
        self,
        model: Model,
        encoded: EncoderOutput,
        tag_scores: Tensor | None = None,
        kept: Sequence[PartialTree] = (),
    ) -> None:
        self._model, self._lengths, self._tag_scores, self._kept = model, encoded.lengths, tag_scores, kept
        self._scores, self._pointer = model.labeller(encoded), model.pointer_scores(encoded)
        self._starts = encoded.lengths.cumsum(0) - encoded.lengths
        self._groups = encoded.lengths.new_tensor(model.vocabulary.class_groups)
        self._members = {
            each: (self._groups == each).nonzero()[:, 0] for each in set(model.vocabulary.class_groups)
        }
        self._states = 2 ** len(model.vocabulary.at_most_one)

    def predict(self, arcs: Tensor) -> ArcLabels:
        """Label the arcs, which are given as rows `[b, h, d]`. What the input filled in is kept."""
        chunks = [self._predict(chunk) for chunk in arcs.split(_ARCS_PER_CHUNK)]
        labels = ArcLabels(*(list(chain(*field)) for field in zip(*chunks, strict=True)))
        for row, (b, _, word) in enumerate(arcs.tolist() if self._kept else ()):
            _keep(labels, row, self._kept[b], word)
        return labels

    def transition_scores(self, b: int, restored: Collection[int]) -> Tensor:
        """N, N, states, states: minus the regret of an arc [h, d] of sentence b that takes h from s to t.

        A state is the set of groups that the head has. An arc counts for no group if its word will get a new
        head: a word that may be lowered, or one whose kept head is `restored` after decoding.
        """
        size, device = int(self._lengths[b]) + 1, self._model.device
        positions, scores = torch.arange(size, device=device), self._scores.of_sentence(b, size)
        label_scores, mark_scores = self._model.split_label_scores(scores, positions[:, None])
        words = self._starts[b] + (positions - 1).clamp(min=0)
        regrets = self._best_by_groups(self._regrets(label_scores, words))[0]
        states = torch.arange(self._states, device=device)
        moves = torch.zeros(size, size, dtype=torch.bool, device=device)
        if self._pointer is not None:
            pointer = self._pointer[b, :size, :size]
            moves = pointer.amax(0) - pointer + _lifted_log_odds(mark_scores) > 0
        if self._kept:
            for word, groups in self._kept[b].groups.items():
                regrets[1:, word] = torch.where(states == groups, 0, math.inf)
            moves[:, [word for word, head in enumerate(self._kept[b].heads) if head >= 0]] = False
            moves[:, list(restored)] = True
        regrets[moves] = torch.where(states == 0, 0, math.inf)
        s, t = states[:, None], states
        return -regrets[..., s ^ t].where((s & t) == s, math.inf)

    def _predict(self, arcs: Tensor) -> ArcLabels:
        vocabulary = self._model.vocabulary
        names, marks = vocabulary.classes, [None, *vocabulary.marks]
        label_scores, mark_scores = self._model.split_label_scores(self._scores.at(arcs), arcs[:, 1])
        regrets = self._regrets(label_scores, self._starts[arcs[:, 0]] + arcs[:, 2] - 1)
        best, probabilities = regrets.argmin(1), label_scores.softmax(1)
        alternatives = self._alternatives(self._groups[best].nonzero()[:, 0], regrets, probabilities)
        return ArcLabels(
            [names[label] for label in best.tolist()],
            probabilities.gather(1, best[:, None])[:, 0].tolist(),
            list(map(alternatives.get, range(len(arcs)))),
            [marks[mark] for mark in mark_scores.argmax(1).tolist()],
            list(map(self._head_log_odds(mark_scores, arcs).get, range(len(arcs)))),
        )

    def _regrets(self, label_scores: Tensor, words: Tensor) -> Tensor:
        scores = label_scores if self._tag_scores is None else label_scores + self._tag_scores[words]
        return scores.amax(-1, keepdim=True) - scores

    def _alternatives(
        self, rows: Tensor, regrets: Tensor, probabilities: Tensor
    ) -> dict[int, dict[int, Label]]:
        least, classes = self._best_by_groups(regrets[rows])
        index = least.isfinite().nonzero(as_tuple=True)
        rows, classes, names = rows[index[0]], classes[index], self._model.vocabulary.classes
        result: dict[int, dict[int, Label]] = defaultdict(dict)
        for row, groups, label, *numbers in _rows(
            rows, index[1], classes, probabilities[rows, classes], least[index]
        ):
            result[row][groups] = Label(names[label], *numbers)
        return result

    def _best_by_groups(self, regrets: Tensor) -> tuple[Tensor, Tensor]:
        """(..., sets of groups): the least regret of a label in exactly those groups, and its class."""
        least = regrets.new_full((*regrets.shape[:-1], self._states), math.inf)
        classes = torch.zeros_like(least, dtype=torch.long)
        for groups, members in self._members.items():
            least[..., groups], best = regrets.index_select(-1, members).min(-1)
            classes[..., groups] = members[best]
        # A label that is worse than one in no group is never needed, and would fill k-best lists.
        return least.masked_fill(least > least[..., :1], math.inf), classes

    def _head_log_odds(self, mark_scores: Tensor, arcs: Tensor) -> dict[int, dict[int, float]]:
        """For each arc h → d, the g with a positive log(P(g | d) / P(h | d)) + logit P(d was lifted)."""
        result: dict[int, dict[int, float]] = defaultdict(dict)
        if self._pointer is not None:
            b, h, d = arcs.unbind(1)
            odds = self._pointer[b, :, d] + (_lifted_log_odds(mark_scores) - self._pointer[b, h, d])[:, None]
            for (arc, head), value in _rows((odds > 0).nonzero(), odds[odds > 0]):
                result[arc][head] = value
        return result


def _keep(labels: ArcLabels, row: int, kept: PartialTree, word: int) -> None:
    """A kept label has probability 1, and a kept head is never lowered."""
    if word in kept.labels:
        label, groups = Label(kept.labels[word], 1.0), kept.groups[word]
        labels.names[row], labels.probabilities[row] = label.name, label.probability
        labels.alternatives[row] = {groups: label} if groups else None
    if kept.heads[word] >= 0:
        labels.marks[row] = labels.head_log_odds[row] = None


def _rows(*columns: Tensor) -> Iterator[tuple[Any, ...]]:
    return zip(*(column.tolist() for column in columns), strict=True)


def _lifted_log_odds(mark_scores: Tensor) -> Tensor:
    return mark_scores[..., 1:].logsumexp(-1) - mark_scores[..., 0]


def valid_labels(
    heads: Sequence[int], arcs: ArcLabels, exempt: Collection[int] = ()
) -> tuple[dict[int, Label], float]:
    """The changes, by word, that leave no head with two dependents of one group, and their total regret.

    That regret is the least possible. If no labels are valid for some head, it is infinite, and that head's
    dependents are left alone.
    """
    grouped: dict[int, dict[int, dict[int, Label]]] = defaultdict(dict)
    for word, alternatives in enumerate(arcs.alternatives, 1):
        if alternatives and word not in exempt:
            grouped[heads[word]][word] = alternatives
    changes: dict[int, Label] = {}
    total = 0.0
    for dependents in grouped.values():
        if len(dependents) > 1:
            regret, labels = _viterbi(dependents.values())
            changes |= dict(zip(dependents, labels, strict=True)) if labels else {}
            total += regret
    return changes, total


def _viterbi(dependents: Iterable[dict[int, Label]]) -> tuple[float, list[Label]]:
    """The best path of one head's automaton, whose state is the set of groups that it has."""
    no_path: tuple[float, list[Label]] = math.inf, []
    paths: dict[int, tuple[float, list[Label]]] = {0: (0.0, [])}
    for alternatives in dependents:
        earlier, paths = paths, {}
        for state, (regret, labels) in earlier.items():
            for groups, label in alternatives.items():
                if not state & groups and regret + label.regret < paths.get(state | groups, no_path)[0]:
                    paths[state | groups] = regret + label.regret, [*labels, label]
    return min(paths.values(), default=no_path)
