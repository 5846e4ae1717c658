"""The marginals of spanning trees: the nodes come back one at a time, and probability flows to their arcs.

The derivative of log Z by an arc's weight is the same in every graph that has the arc, so one matrix
of such ratios serves them all.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from semiparse.backends.spanning.elimination import Elimination
from semiparse.backends.spanning.graph import Nodes, Table, Weights, added, select
from semiparse.ir import DType, Kernel, Value, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import Adjoint


def gradient_kernel(algebra: Weights, dtype: DType) -> Kernel:
    """It writes the total, and the last component of each arc's flow to `gradient:arc`, (B, N, N)."""
    graph = Elimination("spanning_gradient", algebra, dtype)
    graph.write_total()
    b, flows = graph.b, _Flows(graph)
    with b.loop("k", 1, graph.last) as k:
        b.poll_interrupt()
        flows.bring_back(k)
    flows.write(dtype)
    return b.finish()


class _Flows:
    def __init__(self, graph: Elimination) -> None:
        b, algebra = graph.b, graph.algebra
        self._graph, self._b, self._algebra = graph, b, algebra
        self._none = tuple(b.constant(0, dtype) for dtype in algebra.flows)
        # The ratios, and their transpose, so that no sum need cross the lanes.
        self._by_head, self._by_dependent = (
            Table(b, name, algebra.dtypes, rank=2) for name in ("by_head", "by_dependent")
        )
        self._is_top = Table(b, "is_top", algebra.flows, rank=1)
        # What passes through the node that is coming back: by where it comes from, and by where it goes.
        self._entering, self._leaving = (
            Table(b, name, algebra.flows, rank=1) for name in ("entering", "leaving")
        )
        seed = [each.where(graph.is_clean, math.nan) for each in algebra.seed(graph.total)]
        with graph.nodes("d", graph.last) as d:
            self._is_top[d.whole] = select(d.numbers == 0, seed, self._none)
            with b.loop("h", 0, graph.last) as h:
                self._by_head[h, d.whole] = self._by_dependent[h, d.whole] = algebra.zero
        b.barrier()

    def bring_back(self, k: Value) -> None:
        graph, algebra = self._graph, self._algebra
        has_a_head = self._split_the_top(k)
        passing = self._split_the_arcs(k)
        with graph.nodes("x", k - 1) as x:
            flow = self._into(k, x, has_a_head, passing)
            incoming = self._ratio(flow, algebra.times(graph.into[k, x.whole], graph.pivots[k]))
            outgoing = self._ratio(self._leaving[x.whole], graph.out_of[k, x.whole])
            self._by_head[x.real, k] = self._by_dependent[k, x.whole] = incoming
            self._by_dependent[x.real, k] = self._by_head[k, x.whole] = outgoing
        self._b.barrier()

    def write(self, dtype: DType) -> None:
        b, graph, first = self._b, self._graph, self._graph.first
        gradient, size = b.array("gradient:arc", dtype, rank=3, contiguous=True), b.integer("size")
        gradient.clear((b.task, 0, 0), size * size)
        b.barrier()
        with b.loop("h", 0, graph.last) as h, graph.nodes("d", graph.last) as d:
            flow = self._algebra.share(self._by_head[h, d.whole], graph.arcs[h, d.whole])
            gradient[b.task, h + first, d.real + first] = flow[-1].to(dtype)
        with b.if_(first > 0), graph.nodes("d", graph.last) as d:
            gradient[b.task, 0, d.real + first] = self._is_top[d.whole][-1].to(dtype)

    def _split_the_top(self, k: Value) -> Adjoint:
        """It gives the probability that k is not the top, as a sum: 1 less the other would be noise."""
        graph, algebra = self._graph, self._algebra
        stayed, to_device = self._vector_of_flows("stayed"), self._vector_of_flows("moved")
        with graph.nodes("d", k - 1) as d:
            ratio = algebra.ratio(self._is_top[d.whole], graph.tops[k - 1, d.whole])
            stays, moves = (
                algebra.share(ratio, way) for way in graph.ways_to_the_top(k, d.whole, graph.pivots[k])
            )
            self._is_top[d.whole], self._leaving[d.whole] = stays, moves
            stayed.values, to_device.values = added(stayed.values, stays), added(to_device.values, moves)
        self._b.barrier()
        self._is_top[k] = _across_lanes(to_device.values)
        return _across_lanes(stayed.values)

    def _split_the_arcs(self, k: Value) -> Adjoint:
        """It gives the expected number of arcs that pass through k."""
        graph, algebra = self._graph, self._algebra
        plus, times, passing = algebra.plus, algebra.times, self._vector_of_flows("passing")
        with graph.nodes("x", k - 1) as x:
            to_x, from_x = (Variables(self._b, name, graph.zero, vector=True) for name in ("to_x", "from_x"))
            with self._b.loop("j", 0, k - 1) as j:
                to_x.values = plus(to_x.values, times(self._by_head[j, x.whole], graph.into[k, j]))
                from_x.values = plus(from_x.values, times(self._by_dependent[j, x.whole], graph.out_of[k, j]))
            leaving = algebra.share(to_x.values, graph.out_of[k, x.whole])
            self._leaving[x.whole] = added(self._leaving[x.whole], leaving)
            self._entering[x.whole] = entering = algebra.share(from_x.values, graph.into[k, x.whole])
            passing.values = added(passing.values, entering)
        self._b.barrier()
        return _across_lanes(passing.values)

    def _into(self, k: Value, h: Nodes, has_a_head: Adjoint, passing: Adjoint) -> Adjoint:
        """The flow to arc[h,k]. Each arc that passed divided by the pivot, which is the one subtraction."""
        algebra, shares = self._algebra, self._graph.into[k, h.whole]
        gained, lost = (
            algebra.share(algebra.ratio(each, self._graph.one), shares) for each in (has_a_head, passing)
        )
        flow = tuple(a - b for a, b in zip(added(self._entering[h.whole], gained), lost, strict=True))
        return select(flow[0] < 0.0, self._none, select(flow[0] > has_a_head[0], has_a_head, flow))

    def _ratio(self, flow: Adjoint, weight: Element) -> Element:
        """Fit to be summed: without a flow, its slope would be NaN."""
        return select(flow[0] != 0.0, self._algebra.ratio(flow, weight), self._algebra.zero)

    def _vector_of_flows(self, name: str) -> Variables:
        return Variables(self._b, name, self._none, vector=True)


def _across_lanes(flows: Sequence[Value]) -> Adjoint:
    return tuple(each.reduce_sum() for each in flows)
