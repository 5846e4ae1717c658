"""The scoring functions of the paper's section 2.1.

A part's scorer returns its scores unevaluated, as factors with dropout already applied. The margin loss
decodes with all of them, without gradients, then asks for the few entries that need a gradient.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import torch
from einops import rearrange
from torch import Tensor, nn

from semiparse_models.network.encoder import Encoding
from semiparse_models.network.layers import MLP, activate, append_one
from semiparse_models.recipes.schema import Recipe

_LENGTH_LIMITS = (1, 2, 3, 4, 5, 7, 10, 15, 25)
_DISTANCES = 1 + 2 * (len(_LENGTH_LIMITS) + 1)


class PartScores(Protocol):
    def dense(self) -> Tensor:
        """Every entry, in the library's layout."""

    def at(self, entries: Tensor) -> Tensor:
        """The entries named by rows `[b, *index]`."""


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
    """A linear layer commutes with a difference, so n boundaries are projected in place of n² spans."""

    starts: Tensor  # B, N, size: the boundary before word l
    ends: Tensor  # B, N, size: the boundary after word r
    heads: Tensor  # B, N, size + 1

    def dense(self) -> Tensor:
        spans = append_one(activate(self.ends[:, None] - self.starts[:, :, None]))
        return (spans.flatten(1, 2) @ self.heads.mT).unflatten(1, spans.shape[1:3])

    def at(self, entries: Tensor) -> Tensor:
        b, l, r, h = entries.unbind(1)
        return (append_one(activate(self.ends[b, r] - self.starts[b, l])) * self.heads[b, h]).sum(1)


class Scorer(nn.Module):
    """MLPs for the head and for what it is paired with, and a weight that every score is linear in."""

    def __init__(self, input_size: int, size: int, dropout: float, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.head = MLP(input_size, size, dropout)
        self.other = MLP(input_size, size, dropout)
        self.weight = nn.Parameter(torch.zeros(shape))


class Biaffine(Scorer):
    """Scores a head with the word or the boundary that `pick` takes from the encoding."""

    def __init__(
        self, input_size: int, size: int, dropout: float, pick: Callable[[Encoding], Tensor]
    ) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1))
        self.pick = pick

    def forward(self, encoding: Encoding) -> PairScores:
        heads = append_one(self.head(encoding.words)) @ self.weight
        return PairScores(heads, append_one(self.other(self.pick(encoding))))


class DistanceBiaffine(Scorer):
    """Scores an arc, with each end's liking for its direction and length.

    A projective tree favours short arcs by its shape. Where any word may head any other, that must be learnt.
    """

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        self._rows = [size + 1, _DISTANCES, _DISTANCES]
        super().__init__(input_size, size, dropout, (sum(self._rows), size + 1))

    def forward(self, encoding: Encoding) -> MatrixScores:
        heads, dependents = append_one(self.head(encoding.words)), append_one(self.other(encoding.words))
        of_pairs, of_dependents, of_heads = self.weight.split(self._rows)
        distances = _distances(heads.shape[1], heads.device).expand(len(heads), -1, -1)
        return MatrixScores(
            heads @ of_pairs @ dependents.mT
            + (of_dependents @ dependents.mT).gather(1, distances)
            + (heads @ of_heads.T).gather(2, distances)
        )


def _distances(size: int, device: torch.device) -> Tensor:
    """N, N: the class of each arc [h, d]. Class 0 is for those from the root."""
    heads = torch.arange(size, device=device)[:, None]
    by_length = torch.bucketize((heads - heads.T).abs(), torch.tensor(_LENGTH_LIMITS, device=device))
    return (1 + by_length + (len(_LENGTH_LIMITS) + 1) * (heads > heads.T)) * (heads > 0)


class SpanBiaffine(Scorer):
    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1))

    def forward(self, encoding: Encoding) -> SpanScores:
        linear = self.other.linear
        # The activation commutes with a dropout mask too, since the mask is not negative.
        projected = nn.functional.linear(encoding.boundaries, linear.weight)
        mask = self.other.dropout.mask(projected)
        heads = append_one(self.head(encoding.words)) @ self.weight
        return SpanScores(projected.roll(1, dims=1) * mask, (projected + linear.bias) * mask, heads)


class Triaffine(Scorer):
    """Zhang et al. (2020), scaled so that its size³ weights move a score no faster than a biaffine's."""

    def __init__(self, input_size: int, size: int, dropout: float) -> None:
        super().__init__(input_size, size, dropout, (size + 1, size + 1, size))
        self.sibling = MLP(input_size, size, dropout)
        self.scale = size**-0.5

    def forward(self, encoding: Encoding) -> SiblingScores:
        heads, siblings = append_one(self.head(encoding.words)), append_one(self.sibling(encoding.words))
        return SiblingScores(heads, siblings, self.other(encoding.words) * self.scale, self.weight)


class LabelBiaffine(Scorer):
    def __init__(self, input_size: int, size: int, dropout: float, classes: int) -> None:
        super().__init__(input_size, size, dropout, (size + 1, classes, size + 1))

    def forward(self, encoding: Encoding, arcs: Tensor) -> Tensor:
        """Scores (arcs, classes) for the chosen arcs only, given as rows `[b, h, d]`."""
        b, h, d = arcs.unbind(1)
        heads = append_one(self.head(encoding.words))[b, h]
        dependents = append_one(self.other(encoding.words))[b, d]
        return (torch.tensordot(heads, self.weight, dims=1) @ dependents[:, :, None])[:, :, 0]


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


def _words(encoding: Encoding) -> Tensor:
    return encoding.words


def _boundaries_before(encoding: Encoding) -> Tensor:
    return encoding.boundaries.roll(1, dims=1)


def _boundaries_after(encoding: Encoding) -> Tensor:
    return encoding.boundaries
