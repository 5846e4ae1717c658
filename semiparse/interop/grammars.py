"""The layout of `SentCFG`: a tuple (terminal, binary, root), with a batch axis on each.

Its marginals and trees have a fourth member, in which [b, w, i, a] covers the words i..i+w+1.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from semiparse.scores import Scores

_NAMES = "terminal", "binary", "root"


def grammar_from_torch_struct(parts: Sequence[Tensor]) -> Scores:
    """Potentials, marginals or a tree, to those of a `PCFG`."""
    if len(parts) not in (3, 4):
        raise ValueError(f"SentCFG has a tuple of three tensors or four, not {len(parts)}")
    scores = dict(zip(_NAMES, parts, strict=False))
    if len(parts) == 4:
        i, j = _brackets(parts[3])
        scores["bracket"] = torch.zeros_like(parts[3])
        scores["bracket"][..., i, j, :] = parts[3][..., j - i - 1, i, :]
    return Scores(scores)


def grammar_to_torch_struct(scores: Mapping[str, Tensor]) -> tuple[Tensor, ...]:
    """The other way. A shared grammar is repeated for each sentence, and `bracket` makes a fourth member."""
    terminal, binary, root = (scores[name] for name in _NAMES)
    batch = terminal.shape[:-2]
    parts = (
        terminal,
        binary.expand(*batch, *binary.shape[-3:]).contiguous(),
        root.expand(*batch, -1).contiguous(),
    )
    if "bracket" not in scores:
        return parts
    (i, j), by_width = _brackets(scores["bracket"]), torch.zeros_like(scores["bracket"])
    by_width[..., j - i - 1, i, :] = scores["bracket"][..., i, j, :]
    return *parts, by_width


def _brackets(like: Tensor) -> tuple[Tensor, ...]:
    """The first and the last word of each phrase."""
    return torch.triu_indices(like.shape[-2], like.shape[-2], offset=1, device=like.device).unbind()
