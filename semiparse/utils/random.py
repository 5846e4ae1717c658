"""Randomness. A query that draws is a function of its seeds, so it can be run again for its gradient."""

from __future__ import annotations

import torch
from torch import Tensor


def draw_seeds(batch_size: int, generator: torch.Generator | None) -> Tensor:
    """(B)"""
    if generator is None:  # With the keyword, even as None, the size could not be symbolic.
        return torch.randint(2**62, (batch_size,), device="cpu")
    return torch.randint(2**62, (batch_size,), generator=generator, device=generator.device)


def generator_from(seeds: Tensor, device: torch.device) -> torch.Generator:
    """One for the whole batch."""
    return torch.Generator(device).manual_seed(int(seeds[:1].sum()))


def gumbel_like(like: Tensor, generator: torch.Generator) -> Tensor:
    noise = torch.empty_like(like).exponential_(generator=generator)
    return -noise.clamp(min=torch.finfo(noise.dtype).tiny).log()
