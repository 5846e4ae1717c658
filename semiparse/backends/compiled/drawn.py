"""Exact samples: at each entry, a way is drawn by its share of the entry's weight."""

from __future__ import annotations

import math

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.walk import Walk
from semiparse.deduction.program import Program
from semiparse.ir import F64, I64, Builder, Kernel, Value, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import ExtendedFloat
from semiparse.semirings.unscaled import PlainFloat

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed numbers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)


def drawn_kernel(program: Program, algebra: ExtendedFloat, lanes: int | None = None) -> Kernel:
    """From `seeds`, (B), it writes log Z to `scores`, (trees, B), and the entries if that is finite."""
    inside = Inside("drawn", program, algebra, lanes)
    b, walk = inside.b, Walk(inside)
    (log_partition,) = algebra.lower(inside.chart.goal)
    scores, chooser = b.array("scores", F64, rank=2), Drawn(b, algebra)
    with b.loop("tree", 0, b.integer("trees") - 1) as tree:
        scores[tree, b.task] = log_partition
        with b.if_(abs(log_partition) < math.inf):
            walk.follow(chooser, tree)
    return b.finish()


class Drawn:
    """Of the terms that it is shown after it arrives at their total, the last that it takes is the draw."""

    def __init__(self, b: Builder, algebra: ExtendedFloat | PlainFloat) -> None:
        self._b, self._algebra = b, algebra
        self._state = b.variable("state", b.array("seeds", I64, rank=1)[b.task])
        self._ratio = Variables(b, "ratio", algebra.constant(b, algebra.zero))
        self._left = b.variable("left", 0.0, F64)  # A uniform number, less the shares so far.

    def arrive(self, total: Element) -> None:
        certain = (self._b.constant(1.0, self._algebra.flows[0]),)
        self._ratio.values = self._algebra.ratio(certain, total)
        self._state.value = bits = self._state.value + _INCREMENT
        for shift, factor in _ROUNDS:
            bits = (bits ^ (bits >> shift)) * factor
        self._left.value = (bits >> 11).to(F64) * 2.0**-53

    def takes(self, term: Element) -> Value:
        (share,) = self._algebra.share(self._ratio.values, term)
        left = self._left.value
        self._left.value = left - share.to(F64)
        return (left >= 0.0) & (share > 0.0)  # If rounding leaves some over, the last real way has it.
