"""Dependency trees as arrays, and their siblings and spans."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from semiparse.ir import BOOL, I64, Buffer, Builder, Value, maximum, minimum, where
from semiparse.runtime.cpu import Arguments, compile_or_interpret
from semiparse.utils.arrays import BoolArray, IntArray, minus_ones

if TYPE_CHECKING:
    from torch import Tensor

UNKNOWN = -2
"""In a tree, marks a head, a label or a tag that is not known."""

_FIELDS = ("word", "head", "sibling", "left", "right")


class Trees(NamedTuple):
    """A batch of projective trees, as the `entries` function of a `Part` sees it.

    Each field is an int64 array (trees, N) with one value for each word. It holds -1 at the root,
    in padding, and where the word has no such value.

    Attributes:
        word: The word's own position.
        head: Its head.
        sibling: The previous dependent of its head, counting outward from the head.
        left: The first word of its subtree.
        right: The last word of its subtree.
        label: The label of the arc into it. It is None unless the structure has labelled arcs.
        grandparent: The head of its head.
    """

    word: IntArray
    head: IntArray
    sibling: IntArray
    left: IntArray
    right: IntArray
    label: IntArray | None = None

    @property
    def grandparent(self) -> IntArray:
        return np.take_along_axis(self.head, np.maximum(self.head, 0), axis=1)

    def with_labels(self, labels: IntArray) -> Trees:
        return self._replace(label=np.where(self.word < 0, -1, labels))


class LabelledTrees(NamedTuple):
    """The trees of a `labelled` structure. A query that takes trees accepts any pair.

    Attributes:
        heads: int64 (B, N), with -1 at the root and in padding.
        labels: int64 (B, N), the label of the arc into each word, with -1 in the same places.
    """

    heads: Tensor
    labels: Tensor


def trees_from_heads(heads: IntArray, lengths: IntArray, multiroot: bool) -> tuple[Trees, BoolArray]:
    """Describe heads (trees, N), and say which rows are projective trees. The others get only -1."""
    fields, valid = minus_ones(len(_FIELDS), *heads.shape), np.empty(len(heads), BOOL)
    size = heads.shape[1]
    arguments = {"size": size, "batch_size": len(lengths), "max_roots": size if multiroot else 1}
    outputs = dict(zip(_FIELDS, fields, strict=True), valid=valid)
    _trees_kernel()(len(heads), {"heads": heads, "lengths": lengths, **arguments, **outputs})
    return Trees(*(outputs[name] for name in _FIELDS)), valid


@cache
def _trees_kernel() -> Callable[[int, Arguments], None]:
    b = Builder("trees_from_heads")
    heads, t = b.array("heads", I64, rank=2), b.task
    n = b.array("lengths", I64, rank=1)[t % b.integer("batch_size")]
    fields = {name: b.array(name, I64, rank=2) for name in _FIELDS}
    left, right = fields["left"], fields["right"]
    valid, roots = b.variable("valid", True, BOOL), b.variable("roots", 0)
    with b.loop("d", 1, n) as d:
        h = heads[t, d]
        valid.value &= (h >= 0) & (h <= n) & (h != d)
        roots.value += (h == 0).to(I64)
        fields["word"][t, d], fields["head"][t, d], left[t, d], right[t, d] = d, h, d, d
    valid.value &= roots.value <= b.integer("max_roots")
    with b.if_(valid.value):
        with b.loop("d", 1, n) as d:  # In this order, a boundary is final before it is passed to the head.
            with b.if_(heads[t, d] > d):
                left[t, heads[t, d]] = minimum(left[t, heads[t, d]], left[t, d])
            mirror = n + 1 - d
            with b.if_(heads[t, mirror] > 0, heads[t, mirror] < mirror):
                right[t, heads[t, mirror]] = maximum(right[t, heads[t, mirror]], right[t, mirror])
        valid.value = (roots.value > 0) & _subtrees_touch(b, fields, n)
    b.array("valid", BOOL, rank=1)[t] = valid.value
    with b.if_(~valid.value), b.loop("d", 1, n) as d:
        for field in fields.values():
            field[t, d] = -1
    return compile_or_interpret(b.kernel)


def _subtrees_touch(b: Builder, fields: dict[str, Buffer], n: Value) -> Value:
    """Find the siblings. If each subtree is adjacent to its sibling's, there is no cycle and no crossing."""
    t, touching, inner = b.task, b.variable("touching", True, BOOL), b.scratch("inner", I64, size="size")
    for outward, first, last, near, far in [(1, 1, n, "left", "right"), (-1, n, 1, "right", "left")]:
        with b.loop("h", 0, n) as h:
            inner[h] = -1
        with b.loop("d", first, last, outward) as d:  # type: ignore[arg-type]
            h = fields["head"][t, d]
            with b.if_((d - h) * outward > 0):
                edge = where(inner[h] < 0, h, fields[far][t, maximum(inner[h], 0)])
                touching.value &= fields[near][t, d] == edge + outward
                fields["sibling"][t, d], inner[h] = inner[h], d
    return touching.value
