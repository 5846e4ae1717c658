"""The total weight of a graph's spanning trees, by eliminating one node at a time.

A tree has a top node, and one arc into every other node. With a single root, the nodes are the words, and a
word's weight as the top is that of its arc from the root. With several, the root is a node too, and the only
one that can be the top.


The method is Gaussian elimination on the Laplacian, arranged so that it never subtracts (Grassmann,
Taksar and Heyman, 1985). Node k leaves a graph over the nodes before it, with the same total:

    pivot     = Σ arc[h,k] over the h < k
    arc[h,d] += arc[h,k] / pivot × arc[k,d]
    top[d]    = pivot × top[d] + top[k] × arc[k,d]

The total is the last node's `top`. Where a pivot is zero, k must be the top. The total then does not
depend on the shares `arc[h,k] / pivot`, as long as they sum to 1, so any order of the nodes will do.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from operator import add
from typing import Any, NamedTuple

from semiparse.ir import (
    F64,
    I32,
    I64,
    Builder,
    DType,
    Kernel,
    Lanes,
    Operand,
    Value,
    Variables,
    maximum,
    minimum,
    where,
)
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import OUT_OF_RANGE, Adjoint, LogAlgebra

HIGHEST_SCORE = 2.0**24  # A higher one could cancel a mask in the total, and so hide its rounding error.

_LANES = 8


def scratch_sizes(nodes: int) -> dict[str, int]:
    """The sizes of the scratch memory. A row is a whole number of vectors."""
    width = math.ceil(nodes / _LANES) * _LANES
    return {"width": width, "cells": width * nodes}


def select(condition: Value, chosen: Sequence[Value], otherwise: Sequence[Operand]) -> Element:
    return tuple(where(condition, *pair) for pair in zip(chosen, otherwise, strict=True))


def added(first: Sequence[Value], second: Sequence[Value]) -> tuple[Value, ...]:
    return tuple(map(add, first, second))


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
    """Consecutive nodes, one in each lane."""

    padded: Lanes  # All the lanes. A table's rows are padded to whole vectors.
    active: Lanes  # Without the lanes past the last node.
    numbers: Value

    def masked(self, element: Element, otherwise: Sequence[float]) -> Element:
        return select(self.active.mask(), element, otherwise)


class Graph:
    """A kernel that reads the graph from `input0`, `input1`, ... Node 0 is at the position `first`.

    A tree has exactly one of the weights of each node d: some `arcs[h, d]`, or `top[d]`. So they can be
    divided by their sum, which makes them probabilities. The algebra is in float64, whatever `dtype` is.
    """

    def __init__(self, name: str, algebra: LogAlgebra, dtype: DType) -> None:
        b = self.b = Builder(name, _LANES)
        self.algebra, self.first = algebra, b.integer("first")
        self.last = (b.array("lengths", I64, rank=1)[b.task] - self.first).named("last")
        self.one, self.zero = algebra.constant(b, algebra.one), algebra.constant(b, algebra.zero)
        self.unit_adjoint: Adjoint = algebra.seed(self.one)
        self.arcs = Table(b, "arcs", algebra.dtypes, rank=2)
        self.top = Table(b, "top", algebra.dtypes, rank=1)
        self._inputs = [
            b.array(f"input{k}", dtype, 3, contiguous=True) for k in range(len(algebra.input_dtypes))
        ]
        self._copied = Table(b, "copied", algebra.adjoint_dtypes, rank=2)
        self._divisors = Variables(
            b, "divisors", [b.constant(0, F64)] * len(algebra.adjoint_dtypes), vector=True
        )
        self._highest = b.variable("highest", 0.0, F64, vector=True)

    def read_weights(self) -> None:
        with self.nodes("d", self.last) as d:
            self.b.poll_interrupt()
            self._read_weights_of(d)
        self.b.barrier()
        self.is_valid = self._highest.value.reduce_max() < HIGHEST_SCORE  # False for NaN too.

    @contextmanager
    def nodes(self, name: str, last: Value) -> Iterator[Nodes]:
        """A vector loop over the nodes up to `last`."""
        with self.b.lane_loop(name, 0, last) as (start, lanes):
            yield Nodes(Lanes(self.b, 0, _LANES - 1, start), lanes + start, lanes.numbers() + start.to(I32))

    def results(self, total: Element) -> Element:
        """The algebra's results for the original weights, before they were divided."""
        divisors = [each.reduce_sum() for each in self._divisors.values]
        log_partition, *others = added(self.algebra.lower(total), divisors)
        log_partition = log_partition.where(abs(divisors[0]) < math.inf, OUT_OF_RANGE)
        return log_partition.where(self.is_valid, math.nan), *others

    def _read_weights_of(self, d: Nodes) -> None:
        b, algebra = self.b, self.algebra
        only_the_root = (where(d.numbers == 0, b.constant(0, F64), -math.inf), *self.one[2:])
        of_the_top = select(self.first == 0, only_the_root, self._scores(b.constant(0), d))
        highest = b.variable("peak", of_the_top[0])
        with b.loop("h", 0, self.last) as h:
            self._copied[h, d.padded] = scores = self._scores(h + self.first, d)
            highest.value = maximum(scores[0], highest.value)
        peak = highest.value.where(highest.value > -math.inf, 0.0)
        self._highest.value = maximum(peak, self._highest.value)

        def lifted(scores: Element) -> Element:
            relative = maximum(scores[0] - peak, -sys.float_info.max)
            return algebra.lift((relative.where(scores[0] > -math.inf, -math.inf), *scores[1:]))

        top = lifted(of_the_top)
        total = Variables(b, "total", top)
        with b.loop("h", 0, self.last) as h:
            self.arcs[h, d.padded] = weight = lifted(self._copied[h, d.padded])
            total.values = algebra.plus(total.values, weight)
        divisor = select(algebra.is_zero(total.values), self.one, total.values)
        inverse = algebra.ratio(self.unit_adjoint, divisor)
        self.top[d.padded] = algebra.times(top, inverse)
        with b.loop("h", 0, self.last) as h:
            self.arcs[h, d.padded] = algebra.times(self.arcs[h, d.padded], inverse)
        logarithm, *others = algebra.lower(divisor)
        self._divisors.values = added(self._divisors.values, (logarithm + peak, *others))

    def _scores(self, position: Value, d: Nodes) -> Element:
        """The scores of the arcs from a position: -inf if unusable, and +inf for NaN, which max drops."""
        first = self.first
        score, *others = (each[self.b.task, position, d.active + first].to(F64) for each in self._inputs)
        dependent = d.numbers + first.to(I32)
        is_arc = d.active.mask() & (dependent > 0) & (dependent != position.to(I32))
        return minimum(score, math.inf).where(is_arc, -math.inf), *others


def total_kernel(algebra: LogAlgebra, dtype: DType) -> Kernel:
    """Write the algebra's results to `total0`, `total1`, ..., each (B)."""
    graph = Elimination("spanning_total", algebra, dtype)
    graph.emit()
    graph.write_total()
    return graph.b.kernel


class Elimination(Graph):
    """The elimination, and the tables that it leaves for marginals and samples.

    Row k of each describes the graph over the nodes up to k:
        out_of: arc[k,d]
        into: arc[h,k] / pivot
        tops: top[d]
    """

    def __init__(self, name: str, algebra: LogAlgebra, dtype: DType) -> None:
        super().__init__(name, algebra, dtype)
        b = self.b
        self.out_of, self.into, self.tops = (
            Table(b, name, algebra.dtypes, rank=2) for name in ("out_of", "into", "tops")
        )
        self.pivots = Table(b, "pivots", algebra.dtypes, rank=1)

    def emit(self) -> None:
        """Read the graph, and eliminate every node."""
        b = self.b
        self.read_weights()
        with self.nodes("d", self.last) as d:
            self.tops[self.last, d.padded] = self.top[d.padded]
        b.barrier()
        with b.loop("k", self.last, 1, -1) as k:
            b.poll_interrupt()
            self._eliminate(k, self._update_arcs(k))
        self.total = self.tops[0, 0]

    def write_total(self) -> None:
        for number, value in enumerate(self.results(self.total)):
            self.b.array(f"total{number}", value.dtype, rank=1)[self.b.task] = value

    def top_terms(self, k: Value, d: Value | Lanes, pivot: Element) -> tuple[Element, Element]:
        """The two terms of the new top[d]: d is the top, or k is the top and d's head."""
        times = self.algebra.times
        return times(pivot, self.tops[k, d]), times(self.tops[k, k], self.out_of[k, d])

    def _update_arcs(self, k: Value) -> Element:
        """Add the paths through all later nodes to k's arcs (Crout's order), and return the pivot."""
        b, algebra, out_of, into = self.b, self.algebra, self.out_of, self.into
        pivot = Variables(b, "pivot", self.zero, vector=True)
        with self.nodes("x", k - 1) as x:
            outgoing = Variables(b, "outgoing", self.arcs[k, x.padded])
            incoming = Variables(b, "incoming", self.arcs[x.active, k])
            with b.loop("j", self.last, k + 1, -1) as j:  # The newest rows are needed last.
                outgoing.values = algebra.plus(
                    outgoing.values, algebra.times(into[j, k], out_of[j, x.padded])
                )
                incoming.values = algebra.plus(
                    incoming.values, algebra.times(into[j, x.padded], out_of[j, k])
                )
            out_of[k, x.padded] = x.masked(algebra.normalise(outgoing.values), algebra.zero)
            into[k, x.padded] = weights = x.masked(algebra.normalise(incoming.values), algebra.zero)
            pivot.values = algebra.plus(pivot.values, weights)
        # Not normalised, so that the shares sum to 1 at any exponent.
        return algebra.reduce_lanes(pivot.values)

    def _eliminate(self, k: Value, pivot: Element) -> None:
        algebra = self.algebra
        self.pivots[k], inverse = pivot, algebra.ratio(self.unit_adjoint, pivot)
        with self.nodes("x", k - 1) as x:
            any_shares = select(x.numbers == 0, self.one, self.zero)
            shares = algebra.times(self.into[k, x.padded], inverse)
            self.into[k, x.padded] = select(algebra.is_zero(pivot), any_shares, shares)
            self.tops[k - 1, x.padded] = algebra.normalise(algebra.plus(*self.top_terms(k, x.padded, pivot)))
        self.b.barrier()
