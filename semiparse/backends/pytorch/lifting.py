"""From scores to a semiring's values."""

from __future__ import annotations

import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch import plan
from semiparse.deduction.program import Program
from semiparse.semirings import Semiring


def usable(program: Program, problem: Problem) -> ByPart:
    """For each part, whether some tree can use each entry. It broadcasts to (B, ...)."""
    device, lengths = problem.like.device, problem.lengths
    distinct = lengths[:1] if (lengths == problem.longest).all() else lengths
    on_device = torch.from_numpy(distinct).to(device, torch.int32)
    flags = {name: torch.zeros((), dtype=torch.bool, device=device) for name in program.parts}
    for part, zone in plan.usable(program, problem.size, device):
        flags[part.name] = flags[part.name] | zone.admit(on_device, batch_first=True)
    return flags


def lifted(program: Program, problem: Problem, semiring: Semiring) -> ByPart:
    """(B, ..., components) for each part. What no tree can use has no gradient, and does not hold NaN."""
    scores, flags = problem.batched_scores(), usable(program, problem)
    return {name: _lifted(semiring, name, scores[name], flags[name]) for name in program.parts}


def _lifted(semiring: Semiring, part: str, scores: Tensor, usable: Tensor) -> Tensor:
    # A NaN where no tree looks would still reach the gradient, be it a score or the semiring's own.
    values = semiring.lift(blanked := scores.where(usable, 0), part)
    if values is blanked:
        return values
    components = (1,) * (values.ndim - scores.ndim)
    return values.where(usable.view(usable.shape + components), values.new_tensor(semiring.zero))
