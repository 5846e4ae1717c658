"""From heads to siblings and spans, for projective trees."""

from __future__ import annotations

from functools import cache

import numpy as np

from semiparse import ir
from semiparse.ir import BOOL, I64, Builder, Value, maximum, minimum, where
from semiparse.runtime.cpu import CompiledKernel, jit_is_allowed
from semiparse.trees import Trees
from semiparse.utils.arrays import BoolArray, IntArray, arange, minus_ones


def analyse(heads: IntArray, lengths: IntArray, multiroot: bool) -> tuple[Trees, BoolArray]:
    """Describe (trees, N) heads, and say which are projective trees. The others have only -1."""
    if not jit_is_allowed():
        return _analyse_in_numpy(heads, lengths, multiroot)
    trees, valid = Trees(*minus_ones(len(Trees._fields), *heads.shape)), np.empty(len(heads), BOOL)
    sizes = {
        "size": heads.shape[1],
        "batch_size": len(lengths),
        "most_roots": heads.shape[1] if multiroot else 1,
    }
    _analysis()(len(heads), heads=heads, lengths=lengths, valid=valid, **sizes, **trees._asdict())
    return trees, valid


@cache
def _analysis() -> CompiledKernel:
    b = Builder("analyse")
    heads, t = b.array("heads", I64, rank=2), b.task
    n = b.array("lengths", I64, rank=1)[t % b.integer("batch_size")]
    fields = {name: b.array(name, I64, rank=2) for name in Trees._fields}
    left, right = fields["left"], fields["right"]
    valid, roots = b.variable("valid", True, BOOL), b.variable("roots", 0)
    with b.loop("d", 1, n) as d:
        h = heads[t, d]
        valid.value &= (h >= 0) & (h <= n) & (h != d)
        roots.value += (h == 0).to(I64)
        fields["word"][t, d], fields["head"][t, d], left[t, d], right[t, d] = d, h, d, d
    valid.value &= roots.value <= b.integer("most_roots")
    with b.if_(valid.value):
        with b.loop("d", 1, n) as d:  # An edge is final before it is passed up.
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
    return CompiledKernel(b.finish())


def _subtrees_touch(b: Builder, fields: dict[str, ir.Buffer], n: Value) -> Value:
    """Find the siblings. If each subtree touches its inner neighbour's, there is no cycle and no crossing."""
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


def _analyse_in_numpy(heads: IntArray, lengths: IntArray, multiroot: bool) -> tuple[Trees, BoolArray]:
    """The kernel's steps, for all trees at once."""
    n, word = np.resize(lengths, (len(heads), 1)), arange(heads.shape[1])
    is_word = (word >= 1) & (word <= n)
    roots = (is_word & (heads == 0)).sum(axis=1)
    valid = ((heads >= 0) & (heads <= n) & (heads != word)).all(axis=1, where=is_word)
    valid &= roots > 0 if multiroot else roots == 1
    is_word &= valid[:, None]
    word, head = np.where(is_word, word, -1), np.where(is_word, heads, -1)
    sibling, left, right = minus_ones(*heads.shape), word.copy(), word.copy()
    words = range(1, heads.shape[1])
    for outward, edge, outer in [(1, right, np.maximum), (-1, left, np.minimum)]:
        for d in words[::-outward]:
            t = np.flatnonzero((head[:, d] > 0) & ((d - head[:, d]) * outward > 0))
            edge[t, head[t, d]] = outer(edge[t, head[t, d]], edge[t, d])
    for outward, near, far in [(1, left, right), (-1, right, left)]:
        inner = minus_ones(*heads.shape)
        for d in words[::outward]:
            t = np.flatnonzero(is_word[:, d] & ((d - head[:, d]) * outward > 0))
            h = head[t, d]
            valid[t] &= near[t, d] == np.where(inner[t, h] < 0, h, far[t, inner[t, h]]) + outward
            sibling[t, d], inner[t, h] = inner[t, h], d
    return Trees(*np.where(valid[:, None], [word, head, sibling, left, right], -1)), valid
