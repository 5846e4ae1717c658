"""The layouts of `LinearChainCRF` and `SemiMarkovCRF`.

They score each edge between two tags on its own, as [..., to, from], and a tree is one-hot edges.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from semiparse.deduction import GOAL, Index, Part, Rule, rule
from semiparse.distribution.structure import Structure
from semiparse.scores import Scores
from semiparse.structures import LinearChain, SemiMarkov
from semiparse.structures.chains import prefix

_FORBIDDEN = -1e9  # torch-struct makes NaN of -inf.

edge = Part("edge", "i:word y:tag x:tag")
long_edge = Part("edge", "i:word k:length y:tag x:tag")


class EdgeChain(Structure[Scores]):
    """A chain that takes `LinearChainCRF`'s potentials as they are, as its part `edge`, and has its trees.

    `lengths` counts edges, and so is one less than torch-struct's.
    """

    @rule
    def first(self, y: Index) -> Rule:
        return Rule(prefix[0, y])

    @rule
    def step(self, i: Index, x: Index, y: Index) -> Rule:
        return Rule(prefix[i + 1, y], prefix[i, x] * edge[i, y, x])

    @rule
    def goal(self, n: Index, y: Index) -> Rule:
        return Rule(GOAL, prefix[n, y])


class EdgeSemiMarkov(EdgeChain):
    """The same for `SemiMarkovCRF`. Here too `lengths` is one less than torch-struct's."""

    @rule
    def step(self, i: Index, j: Index, x: Index, y: Index) -> Rule:
        return Rule(prefix[j, y], prefix[i, x] * long_edge[i, j - i, y, x], i < j)


def chain_to_torch_struct(
    scores: Mapping[str, Tensor], lengths: Tensor | Sequence[int] | None = None
) -> Tensor:
    """The scores of a `LinearChain` to (B, n - 1, T, T) potentials. Each sentence needs two words."""
    dist = LinearChain(scores, lengths)
    if (dist.lengths < 2).any():
        raise ValueError("torch-struct scores only the edges between words, so each sentence needs two words")
    emission, transition, start, end = map(
        dist.scores.__getitem__, ("emission", "transition", "start", "end")
    )
    word = torch.arange(emission.shape[1], device=emission.device)[:, None]
    last = dist.lengths[:, None, None] - 1
    words = emission + start[..., None, :].where(word == 0, 0) + end[..., None, :].where(word == last, 0)
    first = words[:, :1, None, :].where(word[:-1, None] == 0, 0)
    return words[:, 1:, :, None] + first + transition.mT[..., None, :, :]


def tags_to_torch_struct(tags: Tensor, count: int) -> Tensor:
    """(..., n) tags, of which there are `count`, with -1 in padding, to (..., n - 1, T, T) one-hot edges."""
    hot = one_hot(tags + 1, count + 1)[..., 1:].float()
    return hot[..., 1:, :, None] * hot[..., :-1, None, :]


def tags_from_torch_struct(edges: Tensor) -> Tensor:
    """(..., n - 1, T, T) one-hot edges to (..., n) tags."""
    present, tags = torch.cat([edges[..., :1, :, :].sum(dim=-2), edges.sum(dim=-1)], dim=-2).max(dim=-1)
    return tags.where(present > 0, -1)


def semi_markov_to_torch_struct(scores: Mapping[str, Tensor]) -> Tensor:
    """The scores of a `SemiMarkov` to (B, n, K + 1, T, T) potentials, whose lengths are one more than its.

    There every segment has a tag before it. Before the first, only the tag 0 is allowed.
    """
    segment, transition = map(SemiMarkov(scores).scores.__getitem__, ("segment", "transition"))
    (_, words, _, tags), device = segment.shape, segment.device
    only_tag_zero = segment.new_zeros(tags).masked_fill(torch.arange(tags, device=device) > 0, _FORBIDDEN)
    is_later = torch.arange(words, device=device)[:, None, None, None] > 0
    entering = transition.mT[..., None, None, :, :].where(is_later, only_tag_zero)
    return pad(segment[..., None] + entering, (0, 0, 0, 0, 1, 0), value=_FORBIDDEN)


def segments_from_torch_struct(edges: Tensor) -> Scores:
    """(..., n, K + 1, T, T) one-hot edges or marginals to those of a `SemiMarkov`."""
    return Scores(
        segment=edges[..., 1:, :, :].sum(dim=-1), transition=edges[..., 1:, :, :, :].sum(dim=(-4, -3)).mT
    )
