"""From heads to siblings and spans, for projective trees."""

from __future__ import annotations

from functools import cache

import numpy as np

from semiparse import kernels
from semiparse.arrays import Array, Flags, absent
from semiparse.kernels import BOOL, I64, Builder, Value, larger, smaller, where
from semiparse.kernels.native import Function
from semiparse.trees import Trees


def analyse(heads: Array, lengths: Array, multiroot: bool) -> tuple[Trees, Flags]:
    """Describe (trees, N) heads, and say which are projective trees. The others have only -1."""
    trees, valid = Trees(*absent(len(Trees._fields), *heads.shape)), np.empty(len(heads), BOOL)
    sizes = {
        "size": heads.shape[1],
        "batch_size": len(lengths),
        "most_roots": heads.shape[1] if multiroot else 1,
    }
    _analysis()(len(heads), heads=heads, lengths=lengths, valid=valid, **sizes, **trees._asdict())
    return trees, valid


@cache
def _analysis() -> Function:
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
    with b.when(valid.value):
        with b.loop("d", 1, n) as d:  # An edge is final before it is passed up.
            with b.when(heads[t, d] > d):
                left[t, heads[t, d]] = smaller(left[t, heads[t, d]], left[t, d])
            mirror = n + 1 - d
            with b.when(heads[t, mirror] > 0, heads[t, mirror] < mirror):
                right[t, heads[t, mirror]] = larger(right[t, heads[t, mirror]], right[t, mirror])
        valid.value = (roots.value > 0) & _subtrees_touch(b, fields, n)
    b.array("valid", BOOL, rank=1)[t] = valid.value
    with b.when(~valid.value), b.loop("d", 1, n) as d:
        for field in fields.values():
            field[t, d] = -1
    return Function(b.finish())


def _subtrees_touch(b: Builder, fields: dict[str, kernels.Array], n: Value) -> Value:
    """Find the siblings. If each subtree touches its inner neighbour's, there is no cycle and no crossing."""
    t, touching, inner = b.task, b.variable("touching", True, BOOL), b.scratch("inner", I64, size="size")
    for outward, first, last, near, far in [(1, 1, n, "left", "right"), (-1, n, 1, "right", "left")]:
        with b.loop("h", 0, n) as h:
            inner[h] = -1
        with b.loop("d", first, last, outward) as d:  # type: ignore[arg-type]
            h = fields["head"][t, d]
            with b.when((d - h) * outward > 0):
                edge = where(inner[h] < 0, h, fields[far][t, larger(inner[h], 0)])
                touching.value &= fields[near][t, d] == edge + outward
                fields["sibling"][t, d], inner[h] = inner[h], d
    return touching.value
