"""Exact samples of spanning trees, by undoing the elimination: node k joins a tree over the nodes before it.

Each arc of the smaller tree is direct or passes through k, in proportion to those two terms of its weight.
The arcs that pass get k as their head, and k's own head is sampled among the nodes that are not below it.
"""

from __future__ import annotations

import math

from semiparse.backends.spanning.elimination import Elimination, select
from semiparse.codegen.sample import Sampler
from semiparse.ir import BOOL, F64, I64, DType, Kernel, Value, Variables, maximum, where
from semiparse.semirings.log_algebra import LogAlgebra

_NO_NODE = -1


def sample_kernel(algebra: LogAlgebra, dtype: DType) -> Kernel:
    """Read `seeds`, (B). Write log Z to `scores`, (trees, B), and the `entries` if it is finite."""
    graph = Elimination("spanning_samples", algebra, dtype)
    graph.emit()
    b, first, sampler = graph.b, graph.first, _TreeSampler(graph)
    (log_partition,) = graph.results(graph.total)
    scores, entries = b.array("scores", F64, rank=2), b.array("entries", I64, rank=3)
    with b.loop("tree", 0, b.integer("trees") - 1) as tree:
        scores[tree, b.task] = log_partition
        with b.if_(abs(log_partition) < math.inf):
            sampler.draw()
            with b.loop("d", 1, graph.last + first) as d:  # With one root, `_NO_NODE` is position 0.
                entries[tree, b.task, d - 1] = (sampler.heads[d - first] + first) * b.integer("size") + d
    return b.kernel


class _TreeSampler:
    def __init__(self, graph: Elimination) -> None:
        b = self._b = graph.b
        self._graph, self._algebra, self._sampler = graph, graph.algebra, Sampler(b, graph.algebra, b.task)
        self.heads, self._top = b.scratch("heads", I64, "width"), b.variable("top", 0)
        self._via = b.scratch("via", I64, "width")  # The next node that each node's arc passes through.
        self._may_head = b.scratch("may_head", BOOL, "width")

    def draw(self) -> None:
        b, heads, top = self._b, self.heads, self._top
        heads[0], self._via[0], top.value = _NO_NODE, _NO_NODE, 0
        with b.loop("k", 1, self._graph.last) as k:
            b.poll_interrupt()
            heads[k] = self._via[k] = _NO_NODE
            with b.if_(self._takes_the_top(k)):
                self._via[top.value], top.value = k, k
            with b.loop("d", 0, k - 1) as d, b.if_(self._via[d] == k):
                self._attach(k, d)
            with b.if_(top.value != k):
                self._attach(self._head_of(k), k)

    def _takes_the_top(self, k: Value) -> Value:
        graph, top = self._graph, self._top.value
        self._sampler.start(graph.tops[k - 1, top])
        _, moves = map(self._sampler.accepts, graph.top_terms(k, top, graph.pivots[k]))
        return moves

    def _attach(self, h: Value, d: Value) -> None:
        """Make h the head of d, and sample the first later node that this arc passes through, if any."""
        b, graph, algebra, sampler = self._b, self._graph, self._algebra, self._sampler
        later, earlier = maximum(h, d), h + d - maximum(h, d)
        incoming = algebra.times(graph.into[later, earlier], graph.pivots[later])
        sampler.start(select(h > d, graph.out_of[later, earlier], incoming))
        sampler.accepts(graph.arcs[h, d])
        self.heads[d], self._via[d] = h, _NO_NODE
        with b.loop("j", later + 1, graph.last) as j:
            self._via[d] = where(
                sampler.accepts(algebra.times(graph.into[j, h], graph.out_of[j, d])), j, self._via[d]
            )

    def _head_of(self, k: Value) -> Value:
        b, algebra, into = self._b, self._algebra, self._graph.into
        total, head = Variables(b, "total", self._graph.zero), b.variable("head", self._top.value)
        with b.loop("h", 0, k - 1) as h:
            above = b.variable("above", h)
            with b.while_(lambda: self.heads[above.value] != _NO_NODE):
                above.value = self.heads[above.value]
            self._may_head[h] = may_head = above.value != k
            total.values = algebra.plus(total.values, select(may_head, into[k, h], algebra.zero))
        self._sampler.start(total.values)
        with b.loop("h", 0, k - 1) as h, b.if_(self._may_head[h]):
            head.value = where(self._sampler.accepts(into[k, h]), h, head.value)
        return head.value
