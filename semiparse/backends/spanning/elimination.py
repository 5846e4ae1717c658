"""The total weight of a sentence's spanning trees, by eliminating one node at a time.

This is Gaussian elimination on the graph's Laplacian, arranged so that it never subtracts (Grassmann,
Taksar and Heyman, 1985). A tree has a top node, whose weight is `top`, and an arc into every other.
Node k leaves a graph over the nodes before it, with the same total:

    pivot   = Σ arc[h,k] over the h < k
    arc[h,d] += arc[h,k] / pivot × arc[k,d]
    top[d]  = pivot × top[d] + top[k] × arc[k,d]

The total is the last node's `top`. Where a pivot is zero, only the root can head k. The total then does
not depend on `arc[h,k] / pivot`, as long as it sums to 1, so no node needs a place of its own in the order.

With one root, the nodes are the words, and `top` holds the root's arcs. With several, the root is a
node too, and the only one that can be the top.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from semiparse.backends.compiled.inside import VECTOR_BYTES
from semiparse.kernels import (
    I32,
    I64,
    Builder,
    DType,
    Kernel,
    Lanes,
    Operand,
    Value,
    Variables,
    larger,
    where,
)
from semiparse.semirings.algebra import Element
from semiparse.semirings.scaled import Scaled


def total_kernel(algebra: Scaled) -> Kernel:
    """It writes the algebra's results to `total0`, `total1`, ..., each (B)."""
    graph = Elimination("spanning_total", algebra)
    graph.write_total()
    return graph.b.finish()


def room(longest: int) -> dict[str, int]:
    """The sizes of the scratch memory. A row is a whole number of vectors, whatever their dtype."""
    width = math.ceil((longest + 1) / VECTOR_BYTES * 4) * VECTOR_BYTES // 4
    return {"width": width, "cells": width * (longest + 1)}


def select(condition: Value, chosen: Sequence[Value], otherwise: Sequence[Operand]) -> Element:
    return tuple(where(condition, *pair) for pair in zip(chosen, otherwise, strict=True))


class Table:
    """A vector or a matrix over the nodes, with an array for each component."""

    def __init__(self, b: Builder, name: str, dtypes: Sequence[DType], rank: int) -> None:
        size, width = ("width", None) if rank == 1 else ("cells", b.integer("width"))
        self._arrays = [b.scratch(f"{name}{k}", dtype, size, width) for k, dtype in enumerate(dtypes)]

    def __getitem__(self, at: Any) -> Element:
        return tuple(array[at] for array in self._arrays)

    def __setitem__(self, at: Any, element: Sequence[Operand]) -> None:
        for array, value in zip(self._arrays, element, strict=True):
            array[at] = value


class Nodes(NamedTuple):
    """Neighbouring nodes, one in each lane."""

    whole: Lanes  # For a row of a table, which has room past the last node.
    real: Lanes  # Without the lanes past the last node.

    @property
    def numbers(self) -> Value:
        return self.real.numbers() + self.real.offset.to(I32)  # type: ignore[union-attr]

    def only_real(self, element: Element, otherwise: Sequence[float]) -> Element:
        return select(self.real.at_work(), element, otherwise)


class Elimination:
    """A kernel so far as to have eliminated every node. Node 0 stands at the position `first`.

    Row k of these tables describes the graph over the nodes up to k:
        out_of: arc[k,d]
        into: arc[h,k] / pivot
        tops: top[d]
    """

    def __init__(self, name: str, algebra: Scaled) -> None:
        b = self.b = Builder(name, lanes=VECTOR_BYTES // algebra.dtype.itemsize)
        self.algebra, self.first = algebra, b.integer("first")
        self.last = (b.array("lengths", I64, rank=1)[b.task] - self.first).named("last")
        self.arcs, self.out_of, self.into, self.tops = (
            Table(b, name, algebra.dtypes, rank=2) for name in ("arcs", "out_of", "into", "tops")
        )
        self.pivots = Table(b, "pivots", algebra.dtypes, rank=1)
        self.one = algebra.constant(b, algebra.one)
        self.certain = self.one[1:]  # A flow.
        peak = self._read_scores()
        with b.loop("k", self.last, 1, -1) as k:
            b.checkpoint()
            self._eliminate(k, self._bring_up_to_date(k))
        self.total = algebra.with_marks(self.tops[0, 0], peak)

    @contextmanager
    def nodes(self, name: str, last: Value) -> Iterator[Nodes]:
        """A loop over the nodes up to `last`, a vector at a time."""
        with self.b.lane_loop(name, 0, last) as (start, lanes):
            yield Nodes(Lanes(self.b, 0, self.b.lanes - 1, start), lanes + start)

    def write_total(self) -> None:
        for number, value in enumerate(self.algebra.lower(self.total)):
            self.b.array(f"total{number}", value.dtype, rank=1)[self.b.task] = value

    def _read_scores(self) -> Value:
        """It gives the highest exponent among them."""
        b, algebra, first = self.b, self.algebra, self.first
        inputs = [b.array(f"input{k}", dtype, rank=3, packed=True) for k, dtype in enumerate(algebra.inputs)]
        peak = b.variable("peak", -math.inf, algebra.dtype, vector=True)

        def lifted(position: Operand, d: Nodes) -> Element:
            weight = algebra.lift(tuple(each[b.task, position, d.real + first] for each in inputs))
            dependent = d.numbers + first.to(I32)
            own = position.to(I32) if isinstance(position, Value) else position
            weight = select(d.real.at_work() & (dependent > 0) & (dependent != own), weight, algebra.zero)
            peak.value = larger(algebra.exponent(weight), peak.value)
            return weight

        with b.loop("h", 0, self.last) as h, self.nodes("d", self.last) as d:
            self.arcs[h, d.whole] = lifted(h + first, d)
        with self.nodes("d", self.last) as d:
            only_the_root = select(d.numbers == 0, self.one, algebra.zero)
            self.tops[self.last, d.whole] = select(first == 0, only_the_root, lifted(0, d))
        b.barrier()
        return peak.value.largest_lane()

    def _bring_up_to_date(self, k: Value) -> Element:
        """The pivot, once k's arcs have the paths through all later nodes. This is Crout's order."""
        b, algebra, out_of, into = self.b, self.algebra, self.out_of, self.into
        pivot = Variables(b, "pivot", algebra.constant(b, algebra.zero), vector=True)
        with self.nodes("x", k - 1) as x:
            outgoing, incoming = (
                Variables(b, "outgoing", self.arcs[k, x.whole]),
                Variables(b, "incoming", self.arcs[x.real, k]),
            )
            with b.loop("j", k + 1, self.last) as j:
                outgoing.values = algebra.plus(outgoing.values, algebra.times(into[j, k], out_of[j, x.whole]))
                incoming.values = algebra.plus(incoming.values, algebra.times(into[j, x.whole], out_of[j, k]))
            out_of[k, x.whole] = x.only_real(algebra.tidy(outgoing.values), algebra.zero)
            into[k, x.whole] = weights = x.only_real(algebra.tidy(incoming.values), algebra.zero)
            pivot.values = algebra.plus(pivot.values, weights)
        return algebra.across_lanes(pivot.values)  # Not tidied, so that the shares sum to 1 at any exponent.

    def _eliminate(self, k: Value, pivot: Element) -> None:
        algebra = self.algebra
        self.pivots[k], inverse = pivot, algebra.ratio(self.certain, pivot)
        with self.nodes("x", k - 1) as x:
            shares, any_shares = (
                algebra.times(self.into[k, x.whole], inverse),
                select(x.numbers == 0, self.one, algebra.zero),
            )
            self.into[k, x.whole] = select(algebra.exponent(pivot) > -math.inf, shares, any_shares)
            self.tops[k - 1, x.whole] = algebra.tidy(algebra.plus(*self.ways_to_the_top(k, x.whole, pivot)))
        self.b.barrier()

    def ways_to_the_top(self, k: Value, d: Value | Lanes, pivot: Element) -> tuple[Element, Element]:
        """d is the top of the nodes before k if it is the top, or if it hangs from k and k is."""
        times = self.algebra.times
        return times(pivot, self.tops[k, d]), times(self.tops[k, k], self.out_of[k, d])
