"""The elimination of `elimination.py` in PyTorch, on logarithms, for a whole batch at once.

As it never subtracts, it holds in max-plus too, and there it finds the best tree.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from semiparse.backends.spanning.graph import HIGHEST_SCORE
from semiparse.utils.tensors import widest_float

Noise = Callable[[Tensor], Tensor | float]  # Like the given tensor.

_COARSEST_FLOAT32 = 2**10  # Past this difference between two arcs, float32 would blur their probabilities.
_ROOM_FOR_SUMS = 2**20


class _Step(NamedTuple):
    """What is kept as word k goes."""

    shares: Tensor  # (B, k - 1) the logarithm of each earlier word's share in k's pivot.
    odds: Tensor  # (B, k, k) the log-odds that an arc among the earlier positions passes through k.


class Eliminated:
    """Scores (B, N, N) for trees with one root, with -inf where no tree looks. Row 0 serves as `top`.

    Attributes:
        total: (B) log Z or, if `maximising`, the best score. It is +inf where rounding puts it in doubt.
    """

    def __init__(self, arc: Tensor, maximising: bool) -> None:
        weights, offset, in_doubt = _relative_to_the_best(arc)
        self._steps: list[_Step] = []
        for k in range(arc.shape[1] - 1, 1, -1):
            pivot, shares = _normalised(weights[:, 1:k, k], maximising)
            direct = weights[:, :k, :k] + pad(pivot, (0, k - 1))[:, :, None]
            through = torch.cat([weights[:, :1, k], shares], dim=1)[:, :, None] + weights[:, k, None, :k]
            weights, odds = _added(direct, through, maximising)
            self._steps.insert(0, _Step(shares, odds))
        self._rest = weights[:, 0, 1]
        self.total = (self._rest + offset).masked_fill(
            (self._rest == -math.inf) & (offset < math.inf), -math.inf
        )
        self.total = self.total.masked_fill(in_doubt & self.total.isfinite(), math.inf)

    def marginals(self) -> Tensor:
        """(B, N, N), by the flows of `flows.py`."""
        seed = (self._rest > -math.inf).to(self._rest).masked_fill(self.total.isnan(), math.nan)
        flows = pad(seed[:, None, None], (1, 0, 0, 1))
        for shares, odds in self._steps:
            passed, flows = flows * odds.sigmoid(), flows * (-odds).sigmoid()
            is_top, entering = passed[:, :1].sum(dim=2), passed[:, 1:].sum(dim=2)
            has_a_head = flows[:, :1].sum(dim=2)
            into = (entering + (has_a_head - entering.sum(dim=1, keepdim=True)) * shares.exp()).clamp(min=0)
            # The subtraction leaves noise, which must vanish with the probability that it shares out.
            into = into / into.sum(dim=1, keepdim=True).clamp(min=torch.finfo(into.dtype).eps) * has_a_head
            flows = torch.cat([flows, passed.sum(dim=1, keepdim=True)], dim=1)
            flows = torch.cat([flows, pad(torch.cat([is_top, into], dim=1), (0, 1))[:, :, None]], dim=2)
        return flows

    def trees(self, count: int, noise: Noise) -> Tensor:
        """(count, B, N) heads, grown as in `drawn.py`: samples under Gumbel noise, or else the best."""
        heads = self._rest.new_zeros(count, len(self._rest), 2, dtype=torch.int64)
        for k, (shares, odds) in enumerate(self._steps, start=2):
            own_odds = odds.expand(count, -1, -1, -1).gather(2, heads[:, :, None])[:, :, 0]
            passes = own_odds + noise(own_odds) - noise(own_odds) > 0
            above = heads = pad(heads.masked_fill(passes, k), (0, 1), value=k)
            for _ in range(k.bit_length()):
                above = above.gather(2, above)
            may_head, shares = above[:, :, 1:k] == 0, shares.expand(count, -1, -1)
            chosen = (shares + noise(shares)).masked_fill(~may_head, -math.inf).argmax(dim=2) + 1
            heads[:, :, k] = chosen * may_head.any(dim=2)
        return heads


def _relative_to_the_best(arc: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each arc less the best into its word, (B) the sum of those, and (B) whether the dtype is too coarse."""
    peaks, allowed = arc.detach().amax(dim=1, keepdim=True), arc != -math.inf
    peaks = peaks.masked_fill(peaks == -math.inf, 0)
    relative = (arc - peaks).clamp(min=torch.finfo(arc.dtype).min / _ROOM_FOR_SUMS)
    in_doubt = peaks >= HIGHEST_SCORE
    if arc.dtype == torch.float32:
        in_doubt = in_doubt | (allowed & (relative < -_COARSEST_FLOAT32))
    offset = peaks.sum(dim=(1, 2), dtype=widest_float(arc.device))
    return relative.where(allowed, -math.inf), offset, in_doubt.flatten(1).any(dim=1)


def _normalised(column: Tensor, maximising: bool) -> tuple[Tensor, Tensor]:
    """(B, 1) the sum, and each entry less that. If the sum is -inf, the entries share alike."""
    is_empty = (column == -math.inf).all(dim=1, keepdim=True)
    column = column.masked_fill(is_empty, 0)
    total = column.amax(dim=1, keepdim=True) if maximising else column.logsumexp(dim=1, keepdim=True)
    return total.masked_fill(is_empty, -math.inf), column - total if maximising else column.log_softmax(dim=1)


def _added(direct: Tensor, through: Tensor, maximising: bool) -> tuple[Tensor, Tensor]:
    """The sum, and the log-odds of `through`. Unlike `logaddexp`, it has finite derivatives at -inf."""
    odds = (through - direct).masked_fill_(through == -math.inf, -math.inf)
    if maximising:
        return direct.maximum(through), odds
    is_likelier = odds > 0
    return through.where(is_likelier, direct) + (-odds).where(is_likelier, odds).exp().log1p(), odds
