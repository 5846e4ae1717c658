"""The marginals of spanning trees: the nodes come back one at a time, and probability flows to their arcs.

The derivative of log Z by an arc's weight is the same in every graph that has the arc, so one matrix
of such ratios serves them all.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import add

from semiparse.backends.spanning.elimination import Elimination, Nodes, Table, select
from semiparse.kernels import Kernel, Value, Variables
from semiparse.semirings.scaled import Flow, Scaled


def gradient_kernel(algebra: Scaled) -> Kernel:
    """It writes the total, and the last component of each arc's flow to `gradient:arc`, (B, N, N)."""
    graph = Elimination("spanning_gradient", algebra)
    graph.write_total()
    b, flows = graph.b, _Flows(graph)
    with b.loop("k", 1, graph.last) as k:
        b.checkpoint()
        flows.bring_back(k)
    flows.write()
    return b.finish()


def _sum(first: Flow, second: Flow) -> Flow:
    return tuple(map(add, first, second))


class _Flows:
    def __init__(self, graph: Elimination) -> None:
        b, algebra = graph.b, graph.algebra
        self._graph, self._b, self._algebra = graph, b, algebra
        self._none = algebra.constant(b, algebra.zero)[1:]
        self._ratios = Table(b, "ratios", algebra.dtypes, rank=2)
        self._is_top = Table(b, "is_top", algebra.flows, rank=1)
        # What passes through the node that is coming back: by where it comes from, and by where it goes.
        self._entering, self._leaving = (
            Table(b, name, algebra.flows, rank=1) for name in ("entering", "leaving")
        )
        with graph.nodes("d", graph.last) as d:
            self._is_top[d.whole] = select(d.numbers == 0, algebra.certainty(graph.total), self._none)
            self._entering[d.whole] = self._none
            with b.loop("h", 0, graph.last) as h:
                self._ratios[h, d.whole] = algebra.zero
        b.barrier()

    def bring_back(self, k: Value) -> None:
        graph, algebra = self._graph, self._algebra
        has_a_head = self._split_the_top(k)
        passing = self._split_the_arcs(k)
        with graph.nodes("x", k - 1) as x:
            flow = self._into(k, x, has_a_head, passing)
            self._ratios[x.real, k] = algebra.ratio(
                flow, algebra.times(graph.into[k, x.whole], graph.pivots[k])
            )
            self._ratios[k, x.whole] = algebra.ratio(self._leaving[x.whole], graph.out_of[k, x.whole])
        self._b.barrier()

    def write(self) -> None:
        b, graph, first = self._b, self._graph, self._graph.first
        gradient, size = b.array("gradient:arc", self._algebra.dtype, rank=3, packed=True), b.integer("size")
        gradient.clear((b.task, 0, 0), size * size)
        b.barrier()
        with b.loop("h", 0, graph.last) as h, graph.nodes("d", graph.last) as d:
            flow = self._algebra.share(self._ratios[h, d.whole], graph.arcs[h, d.whole])
            gradient[b.task, h + first, d.real + first] = flow[-1]
        with b.when(first > 0), graph.nodes("d", graph.last) as d:
            gradient[b.task, 0, d.real + first] = self._is_top[d.whole][-1]

    def _split_the_top(self, k: Value) -> Flow:
        """It gives the probability that k is not the top, as a sum: 1 less the other would be noise."""
        graph, algebra = self._graph, self._algebra
        stayed, moved = self._vector_of_flows("stayed"), self._vector_of_flows("moved")
        with graph.nodes("d", k - 1) as d:
            ratio = algebra.ratio(self._is_top[d.whole], graph.tops[k - 1, d.whole])
            stays, moves = (
                algebra.share(ratio, way) for way in graph.ways_to_the_top(k, d.whole, graph.pivots[k])
            )
            self._is_top[d.whole], self._leaving[d.whole] = stays, moves
            stayed.values, moved.values = _sum(stayed.values, stays), _sum(moved.values, moves)
        self._b.barrier()
        self._is_top[k] = _across_lanes(moved.values)
        return _across_lanes(stayed.values)

    def _split_the_arcs(self, k: Value) -> Flow:
        """It gives the expected number of arcs that pass through k."""
        b, graph, algebra = self._b, self._graph, self._algebra
        passing = Variables(b, "passing", self._none)
        with b.loop("h", 0, k - 1) as h:
            share, from_here = graph.into[k, h], self._vector_of_flows("from_here")
            with graph.nodes("d", k - 1) as d:
                flow = algebra.share(self._ratios[h, d.whole], algebra.times(share, graph.out_of[k, d.whole]))
                self._leaving[d.whole], from_here.values = (
                    _sum(self._leaving[d.whole], flow),
                    _sum(from_here.values, flow),
                )
            self._entering[h] = entering = _across_lanes(from_here.values)
            passing.values = _sum(passing.values, entering)
        b.barrier()
        return passing.values

    def _into(self, k: Value, h: Nodes, has_a_head: Flow, passing: Flow) -> Flow:
        """The flow to arc[h,k]. Each arc that passed divided by the pivot, which is the one subtraction."""
        algebra, shares = self._algebra, self._graph.into[k, h.whole]
        gained, lost = (
            algebra.share(algebra.ratio(each, self._graph.one), shares) for each in (has_a_head, passing)
        )
        flow = tuple(a - b for a, b in zip(_sum(self._entering[h.whole], gained), lost, strict=True))
        return select(flow[0] < 0.0, self._none, select(flow[0] > has_a_head[0], has_a_head, flow))

    def _vector_of_flows(self, name: str) -> Variables:
        return Variables(self._b, name, self._none, vector=True)


def _across_lanes(flows: Sequence[Value]) -> Flow:
    return tuple(each.sum_lanes() for each in flows)
