"""The layout of `DependencyCRF`.

There an arc tensor is (B, n, n), over words alone, with the root's arcs on the diagonal, and a tree
is a one-hot tensor of that shape.
"""

from __future__ import annotations

import torch
from torch import Tensor


def arcs_to_torch_struct(arc: Tensor) -> Tensor:
    """(..., N, N) arc scores or marginals to (..., n, n)."""
    _require_square(arc)
    return arc[..., 1:, 1:].diagonal_scatter(arc[..., 0, 1:], dim1=-2, dim2=-1)


def arcs_from_torch_struct(potentials: Tensor) -> Tensor:
    """(..., n, n) arc scores or marginals to (..., N, N), with 0 in the entries that no tree uses."""
    _require_square(potentials)
    from_root = potentials.diagonal(dim1=-2, dim2=-1)
    between_words = potentials.diagonal_scatter(torch.zeros_like(from_root), dim1=-2, dim2=-1)
    return torch.nn.functional.pad(torch.cat([from_root[..., None, :], between_words], dim=-2), (1, 0))


def heads_to_torch_struct(heads: Tensor) -> Tensor:
    """(..., N) heads, with -1 in padding, to (..., n, n) one-hot trees."""
    positions = torch.arange(heads.shape[-1], device=heads.device)
    return arcs_to_torch_struct((heads[..., None, :] == positions[:, None]).float())


def heads_from_torch_struct(trees: Tensor) -> Tensor:
    """(..., n, n) one-hot trees to (..., N) heads."""
    present, heads = arcs_from_torch_struct(trees.detach()).max(dim=-2)
    return heads.where(present > 0, -1)


def _require_square(arcs: Tensor) -> None:
    if arcs.ndim < 2 or arcs.shape[-1] != arcs.shape[-2]:
        raise ValueError(
            f"arcs must end in two axes of one size, head and dependent, not {tuple(arcs.shape)}"
        )
