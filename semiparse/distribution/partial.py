"""Structures whose trees can be partly known: some of their heads, labels, tags or spans."""

from __future__ import annotations

from typing import Any, Self

import torch
from torch import Tensor

from semiparse.backends.solver import as_log_prob
from semiparse.deduction.language import PerWordPart
from semiparse.distribution import device_trees
from semiparse.distribution.base import query
from semiparse.distribution.codecs.base import GivenTrees, PartialCodec
from semiparse.distribution.codecs.columns import ColumnCodec
from semiparse.distribution.codecs.spans import SpansCodec
from semiparse.distribution.codecs.tags import TagsCodec
from semiparse.distribution.state import Constraint
from semiparse.distribution.structure import Structure, Tree, TreeLike
from semiparse.scores import Scores
from semiparse.utils.tensors import outside_graphs


class PartialStructure(Structure[Tree]):
    """Adds the queries that accept a partial tree: one with `UNKNOWN` in it, or a list of spans."""

    _codec: PartialCodec

    @query("structure")
    def condition(self, heads: TreeLike) -> Self:
        """The structure restricted to the trees that agree with one partial tree for each sentence."""
        given = self._codec.read_partial(heads)
        if samples := given.shape[:-1]:
            raise ValueError(f"condition takes one tree for each sentence, with no sample axes: {samples}")
        return self._restricted(given.batches[0])

    def _read_on_device(self, trees: TreeLike) -> device_trees.DeviceTrees | None:
        if self._state.waits or not isinstance(codec := self._codec, ColumnCodec):
            return super()._read_on_device(trees)
        return device_trees.read_columns(codec, trees, lambda known: self._restricted(known)._state)

    def _log_prob_on_host(self, trees: TreeLike) -> Tensor:
        given = self._codec.read_either(trees)
        if isinstance(given, GivenTrees):
            return self._log_prob(given)
        whole = self._solve_log_partition(gradients=1)
        known = [self._restricted(constraints)._solve_log_partition() for constraints in given.batches]
        log_probs = [self._state.result(as_log_prob(each.minus(whole), each.totals)) for each in known]
        return torch.stack(log_probs).view(given.shape)

    def _restricted(self, constraints: tuple[Constraint, ...]) -> Self:
        return self._replace_state(constraints=(*self._state.constraints, *constraints))


class TaggingStructure(PartialStructure[Tensor]):
    """A structure whose trees are tags, int64 (B, n), with -1 in padding. It reads the part `emission`."""

    _codec_type = TagsCodec
    _word_parts = (PerWordPart("emission", word_axis=0),)


class SpanStructure(PartialStructure[Scores]):
    """A structure that returns trees as counts, and also takes them as lists of labelled spans."""

    _codec: SpansCodec

    @outside_graphs
    def spans(self, tree: TreeLike) -> list[Any]:
        """For each sentence, the sorted list of the tree's `(first word, last word, label)`.

        Any leading axes, as of `topk`, become outer lists. "No tree" has no spans.
        """
        return self._codec.spans(tree)
