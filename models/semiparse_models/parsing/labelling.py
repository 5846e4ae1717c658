"""What a model says of the arcs that it has chosen: their labels, and where they might be lowered to."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from semiparse_models.network.encoder import Encoding
from semiparse_models.network.model import Model

_ARCS_AT_ONCE = 4096


class Label(NamedTuple):
    name: str
    probability: float
    mark: str | None
    gains: dict[int, float]
    """The heads that the pointer prefers to this one, with their log-odds against it."""


def best_labels(model: Model, encoding: Encoding, arcs: Sequence[tuple[int, int, int]]) -> Iterator[Label]:
    """For arcs given as `(b, h, d)`."""
    names, marks = model.vocabulary.classes, [None, *model.vocabulary.marks]
    pointer = model.pointer_scores(encoding)
    for start in range(0, len(arcs), _ARCS_AT_ONCE):
        some = torch.tensor(arcs[start : start + _ARCS_AT_ONCE], device=model.device)
        label_scores, mark_scores = model.label_scores(encoding, some)
        probabilities, labels = label_scores.softmax(1).max(1)
        gains = [{}] * len(some) if pointer is None else _gains(pointer, mark_scores, some)
        choices = labels.tolist(), probabilities.tolist(), mark_scores.argmax(1).tolist(), gains
        for label, probability, mark, its_gains in zip(*choices, strict=True):
            yield Label(names[label], probability, marks[mark], its_gains)


def _gains(pointer: Tensor, mark_scores: Tensor, arcs: Tensor) -> list[dict[int, float]]:
    """The pointer's log-odds for another head, plus the marks' that the word was lifted at all."""
    b, h, d = arcs.unbind(1)
    lifted = mark_scores[:, 1:].logsumexp(1) - mark_scores[:, 0]
    odds = pointer[b, :, d] + (lifted - pointer[b, h, d])[:, None]
    gains: list[dict[int, float]] = [{} for _ in range(len(arcs))]
    for (arc, head), gain in zip((odds > 0).nonzero().tolist(), odds[odds > 0].tolist(), strict=True):
        gains[arc][head] = gain
    return gains
