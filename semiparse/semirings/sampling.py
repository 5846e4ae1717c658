"""The log semiring with a gradient that draws a sample."""

from __future__ import annotations

import torch
from torch import Tensor

from semiparse.semirings.log import LogSemiring, logsumexp


class SamplingSemiring(LogSemiring):
    """(logsumexp, +, -inf, 0), where each ⊕ sends its gradient to one term, drawn by its weight."""

    def __init__(self, generator: torch.Generator | None) -> None:
        super().__init__()
        self.generator = generator

    def sum(self, values: Tensor) -> Tensor:
        weights = values.detach()
        noise = torch.empty_like(weights).exponential_(generator=self.generator)
        gumbel = -noise.clamp(min=torch.finfo(noise.dtype).tiny).log()
        drawn = values.gather(0, (weights + gumbel).argmax(dim=0, keepdim=True))[0].nan_to_num()
        return logsumexp(weights) + (drawn - drawn.detach())
