"""The total weight of a graph's spanning trees, by eliminating one node at a time.

This is Gaussian elimination on the graph's Laplacian, arranged so that it never subtracts (Grassmann,
Taksar and Heyman, 1985). Node k leaves a graph over the nodes before it, with the same total:

    pivot     = Σ arc[h,k] over the h < k
    arc[h,d] += arc[h,k] / pivot × arc[k,d]
    top[d]    = pivot × top[d] + top[k] × arc[k,d]

The total is the last node's `top`. Where a pivot is zero, k must be the top. The total then does not
depend on the shares `arc[h,k] / pivot`, as long as they sum to 1, so any order of the nodes will do.
"""

from __future__ import annotations

from semiparse.backends.spanning.graph import Graph, Table, Weights, select
from semiparse.ir import DType, Kernel, Lanes, Value, Variables
from semiparse.semirings.algebra import Element


def total_kernel(algebra: Weights, dtype: DType) -> Kernel:
    """It writes the algebra's results to `total0`, `total1`, ..., each (B)."""
    graph = Elimination("spanning_total", algebra, dtype)
    graph.write_total()
    return graph.b.finish()


class Elimination(Graph):
    """A kernel so far as to have eliminated every node.

    Row k of these tables describes the graph over the nodes up to k:
        out_of: arc[k,d]
        into: arc[h,k] / pivot
        tops: top[d]
    """

    def __init__(self, name: str, algebra: Weights, dtype: DType) -> None:
        super().__init__(name, algebra, dtype)
        b = self.b
        self.out_of, self.into, self.tops = (
            Table(b, name, algebra.dtypes, rank=2) for name in ("out_of", "into", "tops")
        )
        self.pivots = Table(b, "pivots", algebra.dtypes, rank=1)
        with self.nodes("d", self.last) as d:
            self.tops[self.last, d.whole] = self.top[d.whole]
        b.barrier()
        with b.loop("k", self.last, 1, -1) as k:
            b.poll_interrupt()
            self._eliminate(k, self._bring_up_to_date(k))
        self.total = self.tops[0, 0]

    def write_total(self) -> None:
        for number, value in enumerate(self.results(self.total)):
            self.b.array(f"total{number}", value.dtype, rank=1)[self.b.task] = value

    def ways_to_the_top(self, k: Value, d: Value | Lanes, pivot: Element) -> tuple[Element, Element]:
        """d is the top of the nodes before k if it is the top, or if it hangs from k and k is."""
        times = self.algebra.times
        return times(pivot, self.tops[k, d]), times(self.tops[k, k], self.out_of[k, d])

    def _bring_up_to_date(self, k: Value) -> Element:
        """The pivot, once k's arcs have the paths through all later nodes. This is Crout's order."""
        b, algebra, out_of, into = self.b, self.algebra, self.out_of, self.into
        pivot = Variables(b, "pivot", self.zero, vector=True)
        with self.nodes("x", k - 1) as x:
            outgoing = Variables(b, "outgoing", self.arcs[k, x.whole])
            incoming = Variables(b, "incoming", self.arcs[x.real, k])
            with b.loop("j", self.last, k + 1, -1) as j:  # The newest rows are needed last.
                outgoing.values = algebra.plus(outgoing.values, algebra.times(into[j, k], out_of[j, x.whole]))
                incoming.values = algebra.plus(incoming.values, algebra.times(into[j, x.whole], out_of[j, k]))
            out_of[k, x.whole] = x.only_real(algebra.normalise(outgoing.values), algebra.zero)
            into[k, x.whole] = weights = x.only_real(algebra.normalise(incoming.values), algebra.zero)
            pivot.values = algebra.plus(pivot.values, weights)
        return algebra.reduce_lanes(pivot.values)  # Not tidied, so that the shares sum to 1 at any exponent.

    def _eliminate(self, k: Value, pivot: Element) -> None:
        algebra = self.algebra
        self.pivots[k], inverse = pivot, algebra.ratio(self.certain, pivot)
        with self.nodes("x", k - 1) as x:
            any_shares = select(x.numbers == 0, self.one, self.zero)
            shares = algebra.times(self.into[k, x.whole], inverse)
            self.into[k, x.whole] = select(algebra.is_zero(pivot), any_shares, shares)
            self.tops[k - 1, x.whole] = algebra.normalise(
                algebra.plus(*self.ways_to_the_top(k, x.whole, pivot))
            )
        self.b.barrier()
