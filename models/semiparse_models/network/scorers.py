"""Biaffine and triaffine scorers for arcs, siblings, spans and labels (section 2.1 of the paper).

A part's scorer returns its scores in factored form, with dropout already applied. The margin loss decodes
with the dense scores and no gradient, and then evaluates only the few entries that need a gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from einops import rearrange
from torch import Tensor, nn

from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import MLP, activate, append_one
from semiparse_models.recipes.schema import Recipe

_DISTANCE_BUCKETS = (1, 2, 3, 4, 5, 7, 10, 15, 25)
_DISTANCES = 1 + 2 * (len(_DISTANCE_BUCKETS) + 1)


class PartScores(Protocol):
    def dense(self) -> Tensor:
        """All the scores, in the layout that `semiparse` expects."""

    def at(self, entries: Tensor) -> Tensor:
        """The scores at the indices given as rows `[b, *index]`."""


@dataclass
class PairScores:
    heads: Tensor  # B, N, size
    others: Tensor  # B, N, size

    def dense(self) -> Tensor:
        return self.heads @ self.others.mT

    def at(self, entries: Tensor) -> Tensor:
        return self.dense()[entries.unbind(1)]


@dataclass
class MatrixScores:
    scores: Tensor  # B, N, N

    def dense(self) -> Tensor:
        return self.scores

    def at(self, entries: Tensor) -> Tensor:
        return self.scores[entries.unbind(1)]


@dataclass
class SiblingScores:
    heads: Tensor  # B, N, size + 1
    siblings: Tensor  # B, N, size + 1
    dependents: Tensor  # B, N, size
    weight: Tensor  # size + 1, size + 1, size

    def dense(self) -> Tensor:
        by_head = torch.tensordot(self.heads, self.weight, dims=1)  # B, h, size + 1, size
        by_pair = rearrange(self.siblings[:, None] @ by_head, "b h s k -> b (h s) k")
        return rearrange(by_pair @ self.dependents.mT, "b (h s) d -> b h s d", h=self.heads.shape[1])

    def at(self, entries: Tensor) -> Tensor:
        b, h, s, d = entries.unbind(1)
        by_head = torch.tensordot(self.heads[b, h], self.weight, dims=1)
        return ((by_head * self.siblings[b, s, :, None]).sum(1) * self.dependents[b, d]).sum(1)


@dataclass
class SpanScores:
    """Scores of headed spans. As W(a - b) = Wa - Wb, n boundaries are projected instead of n² spans."""

    starts: Tensor  # B, N, size: the boundary before word l
    ends: Tensor  # B, N, size: the boundary after word r
    heads: Tensor  # B, N, size + 1

    def dense(self) -> Tensor:
        spans = rearrange(self.ends, "b r k -> b 1 r k") - rearrange(self.starts, "b l k -> b l 1 k")
        features = rearrange(append_one(activate(spans)), "b l r k -> b (l r) k")
        return rearrange(features @ self.heads.mT, "b (l r) h -> b l r h", l=spans.shape[1])

    def at(self, entries: Tensor) -> Tensor:
        b, l, r, h = entries.unbind(1)
        return (append_one(activate(self.ends[b, r] - self.starts[b, l])) * self.heads[b, h]).sum(1)


class Scorer(nn.Module):
    """An MLP for the head, an MLP for the word or span that it is paired with, and a multilinear weight."""

    def __init__(self, input_size: int, size: int, dropout: float, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.head = MLP(input_size, size, dropout)
        self.other = MLP(input_size, size, dropout)
        self.weight = nn.Parameter(torch.zeros(shape))


class Biaffine(Scorer):
    """Scores a head against the words or boundaries that `select` takes from the encoder's output."""

    def __init__(
        self, input_size: int, size: int, dropout: float, select: Callable[[EncoderOutput], Tensor]
    ) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1))
        self.select = select

    def forward(self, encoded: EncoderOutput) -> PairScores:
        heads = append_one(self.head(encoded.words)) @ self.weight
        return PairScores(heads, append_one(self.other(self.select(encoded))))


class DistanceBiaffine(Scorer):
    """A biaffine arc scorer, plus terms in which each end scores the arc's direction and length.

    Projective decoding favours short arcs by itself. Without that constraint, the preference has to be
    learnt.
    """

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        self._rows = [size + 1, _DISTANCES, _DISTANCES]
        super().__init__(input_size, size, dropout, (sum(self._rows), size + 1))

    def forward(self, encoded: EncoderOutput) -> MatrixScores:
        heads, dependents = append_one(self.head(encoded.words)), append_one(self.other(encoded.words))
        pair_weight, dependent_weight, head_weight = self.weight.split(self._rows)
        distances = _distance_classes(heads.shape[1], heads.device).expand(len(heads), -1, -1)
        return MatrixScores(
            heads @ pair_weight @ dependents.mT
            + (dependent_weight @ dependents.mT).gather(1, distances)
            + (heads @ head_weight.T).gather(2, distances)
        )


def _distance_classes(size: int, device: torch.device) -> Tensor:
    """N, N: the direction and length class of each arc [h, d]. Arcs from the root have class 0."""
    heads = torch.arange(size, device=device)[:, None]
    by_length = torch.bucketize((heads - heads.T).abs(), torch.tensor(_DISTANCE_BUCKETS, device=device))
    return (1 + by_length + (len(_DISTANCE_BUCKETS) + 1) * (heads > heads.T)) * (heads > 0)


class SpanBiaffine(Scorer):
    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1))

    def forward(self, encoded: EncoderOutput) -> SpanScores:
        linear = self.other.linear
        # The activation commutes with a dropout mask too, since the mask is not negative.
        projected = nn.functional.linear(encoded.boundaries, linear.weight)
        mask = self.other.dropout.mask(projected)
        heads = append_one(self.head(encoded.words)) @ self.weight
        return SpanScores(projected.roll(1, dims=1) * mask, (projected + linear.bias) * mask, heads)


class Triaffine(Scorer):
    """The sibling scorer of Zhang et al. (2020), scaled by 1/√size to learn as fast as a biaffine one."""

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1, size))
        self.sibling = MLP(input_size, size, dropout)
        self.scale = size**-0.5

    def forward(self, encoded: EncoderOutput) -> SiblingScores:
        heads, siblings = append_one(self.head(encoded.words)), append_one(self.sibling(encoded.words))
        return SiblingScores(heads, siblings, self.other(encoded.words) * self.scale, self.weight)


@dataclass
class LabelScores:
    heads: Tensor  # B, N, size + 1
    dependents: Tensor  # B, N, size + 1
    weight: Tensor  # size + 1, classes, size + 1

    def at(self, arcs: Tensor) -> Tensor:
        """Scores (arcs, classes) for the chosen arcs only, given as rows `[b, h, d]`."""
        b, h, d = arcs.unbind(1)
        heads, dependents = self.heads[b, h], self.dependents[b, d]
        size, classes, _ = self.weight.shape
        if size < classes:  # Start with the product that is smaller.
            return torch.tensordot(
                heads[:, :, None] * dependents[:, None], self.weight, dims=([1, 2], [0, 2])
            )
        return (torch.tensordot(heads, self.weight, dims=1) @ dependents[:, :, None])[:, :, 0]

    def of_sentence(self, b: int, size: int) -> Tensor:
        """Scores (h, d, classes) for all arcs among the first `size` positions."""
        by_head = torch.tensordot(self.heads[b, :size], self.weight, dims=1)
        return torch.einsum("hck,dk->hdc", by_head, self.dependents[b, :size])


class LabelBiaffine(Scorer):
    def __init__(self, input_size: int, size: int, dropout: float, classes: int) -> None:
        super().__init__(input_size, size, dropout, (size + 1, classes, size + 1))

    def forward(self, encoded: EncoderOutput) -> LabelScores:
        heads, dependents = append_one(self.head(encoded.words)), append_one(self.other(encoded.words))
        return LabelScores(heads, dependents, self.weight)


def part_scorer(part: str, input_size: int, recipe: Recipe) -> Scorer:
    settings = recipe.network
    match part:
        case "arc" if not recipe.is_projective:
            return DistanceBiaffine(input_size, settings.arc_size, settings.dropout)
        case "arc":
            return Biaffine(input_size, settings.arc_size, settings.dropout, _words)
        case "left":
            return Biaffine(input_size, settings.boundary_size, settings.dropout, _boundaries_before)
        case "right":
            return Biaffine(input_size, settings.boundary_size, settings.dropout, _boundaries_after)
        case "span":
            return SpanBiaffine(input_size, settings.span_size, settings.dropout)
        case "sib":
            return Triaffine(input_size, settings.sibling_size, settings.dropout)
    raise ValueError(f"no scorer for the part {part!r}")


def _words(encoded: EncoderOutput) -> Tensor:
    return encoded.words


def _boundaries_before(encoded: EncoderOutput) -> Tensor:
    return encoded.boundaries.roll(1, dims=1)


def _boundaries_after(encoded: EncoderOutput) -> Tensor:
    return encoded.boundaries
