"""The queries about trees that are known in part."""

from __future__ import annotations

from typing import Any, Self

import torch
from torch import Tensor

from semiparse.distribution.attributes import query
from semiparse.distribution.codecs.columns import ColumnCodec
from semiparse.distribution.state import Known
from semiparse.distribution.structure import Structure
from semiparse.trees import UNKNOWN


class WordByWord(Structure):
    """A structure whose trees give each word a head, a label or a tag."""

    _codec: ColumnCodec

    @query("structure")
    def condition(self, heads: Any) -> Self:
        """The structure restricted to the trees that agree with these. `UNKNOWN` leaves a choice open."""
        return self._restricted(self._codec.read_partial(heads))

    @query("number")
    def log_prob(self, heads: Any) -> Tensor:
        """(..., B) the log-probability of each tree, summed over what is `UNKNOWN`.

        It is -inf for anything that is no tree of the structure.
        """
        given = self._codec.read_columns(heads)
        if not any((array == UNKNOWN).any() for array in given.arrays):
            return super().log_prob(heads)
        whole = self._summed(gradients=1)
        known = [self._restricted(masks)._summed() for masks in self._codec.masks(given)]
        log_prob = torch.stack([self._at_most_zero(each.less(whole), each.totals) for each in known])
        return log_prob.view(given.shape)

    def _restricted(self, masks: tuple[Known, ...]) -> Self:
        return self._changed(masks=(*self._state.masks, *masks))
