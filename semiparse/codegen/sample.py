"""Exact sampling: a backtrace that picks each term with probability term / total."""

from __future__ import annotations

import math

from semiparse.codegen.backtrace import Backtrace
from semiparse.codegen.context import KernelContext
from semiparse.ir import F64, I64, Builder, Operand, Value, Variables
from semiparse.semirings.algebra import Element
from semiparse.semirings.log_algebra import LogAlgebra

# SplitMix64 (Steele, Lea and Flood, 2014), with its constants as signed numbers.
_INCREMENT = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = (30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64), (31, 1)


def emit_samples(context: KernelContext) -> None:
    """Read `seeds`, (B). Write log Z to `scores`, (trees, B), and the samples' entries if it is finite."""
    b, algebra, backtrace = context.b, context.algebra, Backtrace(context)
    assert isinstance(algebra, LogAlgebra)
    (log_partition,) = algebra.lower(context.goal)
    scores, sampler = b.array("scores", F64, rank=2), Sampler(b, algebra, context.sentence)
    with b.loop("tree", 0, b.integer("trees") - 1) as tree:
        scores[tree, context.sentence] = log_partition
        with b.if_(abs(log_partition) < math.inf):
            backtrace.emit(sampler, tree)


class Sampler:
    """A `Selector` that samples by inverting the cumulative distribution of the terms."""

    def __init__(self, b: Builder, algebra: LogAlgebra, sentence: Operand) -> None:
        self._b, self._algebra = b, algebra
        self._state = b.variable("state", b.array("seeds", I64, rank=1)[sentence])
        self._inverse_total = Variables(b, "inverse_total", algebra.constant(b, algebra.zero))
        self._remaining = b.variable("remaining", 0.0, F64)  # A uniform number minus the terms so far.

    def start(self, total: Element) -> None:
        one = (self._b.constant(1.0, self._algebra.adjoint_dtypes[0]),)
        self._inverse_total.values = self._algebra.ratio(one, total)
        self._state.value = bits = self._state.value + _INCREMENT
        for shift, factor in _ROUNDS:
            bits = (bits ^ (bits >> shift)) * factor
        self._remaining.value = (bits >> 11).to(F64) * 2.0**-53

    def accepts(self, term: Element) -> Value:
        (probability,) = self._algebra.share(self._inverse_total.values, term)
        remaining = self._remaining.value
        self._remaining.value = remaining - probability.to(F64)
        # If rounding leaves a remainder, the last term that is not zero gets it.
        return (remaining >= 0.0) & (probability > 0.0)
