"""Structures whose trees give each word a head, a label or a tag, and so can be partly known."""

from __future__ import annotations

from typing import Self

import torch
from torch import Tensor

from semiparse.backends.precision import PerWordPart
from semiparse.distribution.base import query
from semiparse.distribution.codecs.columns import ColumnCodec
from semiparse.distribution.codecs.tags import TagsCodec
from semiparse.distribution.state import Constraint
from semiparse.distribution.structure import Structure, Tree, TreeLike
from semiparse.trees import UNKNOWN


class PerWordStructure(Structure[Tree]):
    """Adds the queries that accept `UNKNOWN`."""

    _codec: ColumnCodec

    @query("structure")
    def condition(self, heads: TreeLike) -> Self:
        """The structure restricted to the trees that agree with `heads` wherever it is not `UNKNOWN`."""
        return self._restricted(self._codec.read_partial(heads))

    @query("number")
    def log_prob(self, heads: TreeLike) -> Tensor:
        """(..., B) the log-probability of each tree, marginalised over what is `UNKNOWN`.

        It is -inf if the rules derive no such tree.
        """
        given = self._codec.read_columns(heads)
        if not any((array == UNKNOWN).any() for array in given.arrays):
            return super().log_prob(heads)
        whole = self._solve_log_partition(gradients=1)
        known = [
            self._restricted(constraints)._solve_log_partition()
            for constraints in self._codec.constraints(given)
        ]
        log_prob = torch.stack([self._as_log_prob(each.minus(whole), each.totals) for each in known])
        return log_prob.view(given.shape)

    def _restricted(self, constraints: tuple[Constraint, ...]) -> Self:
        return self._replace_state(constraints=(*self._state.constraints, *constraints))


class TaggingStructure(PerWordStructure[Tensor]):
    """A structure whose trees are tags, int64 (B, n), with -1 in padding. It reads the part `emission`."""

    _codec_type = TagsCodec
    _word_parts = (PerWordPart("emission", word_axis=0),)
