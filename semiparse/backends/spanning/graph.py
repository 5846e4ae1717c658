"""A sentence's scores as a kernel holds them: a graph with weights on its arcs and on its top node.

A tree has a top node, and an arc into every other. With one root, the nodes are the words, and the top's
weight is that of the root's arc. With several, the root is a node too, and the only one that can be the top.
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
    Lanes,
    Operand,
    Value,
    Variables,
    maximum,
    minimum,
    where,
)
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import OUT_OF_RANGE, Adjoint, ExtendedFloat
from semiparse.semirings.unscaled import PlainFloat

Weights = ExtendedFloat | PlainFloat

HIGHEST_SCORE = 2.0**24  # A higher one could cancel a mask in the total, and so hide its rounding.

_LANES = 8


def room(nodes: int) -> dict[str, int]:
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
    """Neighbouring nodes, one in each lane."""

    whole: Lanes  # For a row of a table, which has room past the last node.
    real: Lanes  # Without the lanes past the last node.
    numbers: Value

    def only_real(self, element: Element, otherwise: Sequence[float]) -> Element:
        return select(self.real.mask(), element, otherwise)


class Graph:
    """A kernel so far as to have read `input0`, `input1`, ... Node 0 stands at the position `first`.

    Every tree has one of the weights of each node d, `arcs[h, d]` or `top[d]`. So they are divided by
    their sum, and are then probabilities. That needs an algebra in float64, whatever the inputs' `dtype`.
    """

    def __init__(self, name: str, algebra: Weights, dtype: DType) -> None:
        b = self.b = Builder(name, _LANES)
        self.algebra, self.first = algebra, b.integer("first")
        self.last = (b.array("lengths", I64, rank=1)[b.task] - self.first).named("last")
        self.one, self.zero = algebra.constant(b, algebra.one), algebra.constant(b, algebra.zero)
        self.certain: Adjoint = algebra.seed(self.one)
        self.arcs = Table(b, "arcs", algebra.dtypes, rank=2)
        self.top = Table(b, "top", algebra.dtypes, rank=1)
        self._inputs = [b.array(f"input{k}", dtype, 3, contiguous=True) for k in range(len(algebra.inputs))]
        self._copied = Table(b, "copied", algebra.flows, rank=2)
        self._divisors = Variables(b, "divisors", [b.constant(0, F64)] * len(algebra.flows), vector=True)
        self._highest = b.variable("highest", 0.0, F64, vector=True)
        with self.nodes("d", self.last) as d:
            b.poll_interrupt()
            self._read_weights_of(d)
        b.barrier()
        self.is_clean = self._highest.value.reduce_max() < HIGHEST_SCORE  # Nor is any NaN.

    @contextmanager
    def nodes(self, name: str, last: Value) -> Iterator[Nodes]:
        """A loop over the nodes up to `last`, a vector at a time."""
        with self.b.lane_loop(name, 0, last) as (start, lanes):
            yield Nodes(Lanes(self.b, 0, _LANES - 1, start), lanes + start, lanes.numbers() + start.to(I32))

    def results(self, total: Element) -> Element:
        """The algebra's, as if no weight had been divided."""
        divisors = [each.reduce_sum() for each in self._divisors.values]
        log_partition, *others = added(self.algebra.lower(total), divisors)
        log_partition = log_partition.where(abs(divisors[0]) < math.inf, OUT_OF_RANGE)
        return log_partition.where(self.is_clean, math.nan), *others

    def _read_weights_of(self, d: Nodes) -> None:
        b, algebra = self.b, self.algebra
        only_the_root = (where(d.numbers == 0, b.constant(0, F64), -math.inf), *self.one[2:])
        of_the_top = select(self.first == 0, only_the_root, self._scores(b.constant(0), d))
        highest = b.variable("peak", of_the_top[0])
        with b.loop("h", 0, self.last) as h:
            self._copied[h, d.whole] = scores = self._scores(h + self.first, d)
            highest.value = maximum(scores[0], highest.value)
        peak = highest.value.where(highest.value > -math.inf, 0.0)
        self._highest.value = maximum(peak, self._highest.value)

        def lifted(scores: Element) -> Element:
            relative = maximum(scores[0] - peak, -sys.float_info.max)
            return algebra.lift((relative.where(scores[0] > -math.inf, -math.inf), *scores[1:]))

        top = lifted(of_the_top)
        total = Variables(b, "total", top)
        with b.loop("h", 0, self.last) as h:
            self.arcs[h, d.whole] = weight = lifted(self._copied[h, d.whole])
            total.values = algebra.plus(total.values, weight)
        divisor = select(algebra.is_zero(total.values), self.one, total.values)
        inverse = algebra.ratio(self.certain, divisor)
        self.top[d.whole] = algebra.times(top, inverse)
        with b.loop("h", 0, self.last) as h:
            self.arcs[h, d.whole] = algebra.times(self.arcs[h, d.whole], inverse)
        logarithm, *others = algebra.lower(divisor)
        self._divisors.values = added(self._divisors.values, (logarithm + peak, *others))

    def _scores(self, position: Value, d: Nodes) -> Element:
        """Of the arcs from there: -inf where no tree looks, and +inf for NaN, which a maximum would lose."""
        first = self.first
        score, *others = (each[self.b.task, position, d.real + first].to(F64) for each in self._inputs)
        dependent = d.numbers + first.to(I32)
        is_arc = d.real.mask() & (dependent > 0) & (dependent != position.to(I32))
        return minimum(score, math.inf).where(is_arc, -math.inf), *others
