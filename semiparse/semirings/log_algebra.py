"""The log semiring as kernels compute it: a weight is mantissa × 2 ** exponent, with a whole exponent.

Products and sums then need no exp or log, and cannot overflow. They keep the mantissa's precision
while exponents are added exactly. A sentence for which that is in doubt is lowered to +inf.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semiparse.ir import F64, DType, Value, elementary, maximum, minimum, where
from semiparse.semirings.algebra import Algebra, Element

OUT_OF_RANGE = math.inf
_SURE_BITS = 64.0  # Half way to where float32 underflows.

Adjoint = tuple[Value, ...]  # The probability that a tree uses an entry, with a component for each mantissa.


class _Limits(NamedTuple):
    exponent: float  # Up to this, exponents are added exactly, and log Z is right to three decimals.
    # A mask such as -1e9 is raised to this. Its trees still count for nothing, or put the goal out of range.
    lowest_score: float
    highest_score: float  # It would take thousands of these to cancel such a mask.
    # Exponents so vast that they reach the goal: of a score that is too high, and of NaN and +inf.
    too_high_mark: float
    nan_from: float  # Between the two, however many marks are added up.
    nan_mark: float


@dataclass(frozen=True)
class ExtendedFloat(Algebra):
    """An element is (exponent, mantissa)."""

    dtype: DType

    zero = tuple[float, ...]((-math.inf, 0.0))
    one = tuple[float, ...]((0.0, 1.0))

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,) * len(self.zero)

    @property
    def inputs(self) -> tuple[DType, ...]:
        return self.flows

    @property
    def results(self) -> tuple[DType, ...]:
        return (F64,) * len(self.flows)

    @property
    def flows(self) -> tuple[DType, ...]:
        return self.dtypes[1:]

    @property
    def _limits(self) -> _Limits:
        exact, most = 2.0 ** (np.finfo(self.dtype).nmant - 1), float(np.finfo(self.dtype).max)
        return _Limits(exact / 16, -2 * exact, exact / 4096, most**0.5, most**0.8, most**0.9)

    def lift(self, inputs: Element) -> Element:
        score, limits = inputs[0], self._limits
        bounded = minimum(maximum(score, limits.lowest_score), limits.highest_score)
        mantissa, exponent = elementary.split_exp(bounded)
        exponent = exponent.where(score > -math.inf, -math.inf)
        mark = score.builder.constant(limits.too_high_mark, self.dtype).where(
            score < math.inf, limits.nan_mark
        )
        return exponent.where(score < limits.highest_score, mark), mantissa

    def times(self, a: Element, b: Element) -> Element:
        return a[0] + b[0], a[1] * b[1]

    def plus(self, total: Element, term: Element) -> Element:
        peak = maximum(total[0], term[0])
        old, new = (elementary.power_of_two(each[0] - peak) for each in (total, term))
        return peak, *(a.multiply_add(old, b * new) for a, b in zip(total[1:], term[1:], strict=True))

    def reduce_lanes(self, a: Element) -> Element:
        peak = a[0].reduce_max()
        factor = elementary.power_of_two(a[0] - peak)
        return peak, *((mantissa * factor).reduce_sum() for mantissa in a[1:])

    def normalise(self, a: Element) -> Element:
        shift = elementary.exponent_of(a[1])
        factor = elementary.power_of_two(-shift)
        return a[0] + shift, *(mantissa * factor for mantissa in a[1:])

    def lower(self, a: Element) -> Element:
        exponent, mantissa = (each.to(F64) for each in a[:2])
        in_doubt = (abs(exponent) > self._limits.exponent) & (exponent > -math.inf)
        value = where(in_doubt, OUT_OF_RANGE, exponent * elementary.LN2 + elementary.log(mantissa))
        return (value.where(exponent < self._limits.nan_from, math.nan),)

    def is_zero(self, a: Element) -> Value:
        return a[0] == -math.inf

    # In a matrix product, weights are ordinary numbers, relative to a power of two.

    def exponent(self, a: Element) -> Value:
        return a[0]

    def relative(self, a: Element, peak: Value) -> Value:
        return a[1] * elementary.power_of_two(a[0] - peak)

    def is_sure(self, total: Element) -> Value:
        """Whether a sum of such weights lies far above those that underflowed, or has none but zeros."""
        return (total[1] >= 2.0**-_SURE_BITS) | self.is_zero(total)

    def relative_ratio(self, ratio: Element, peak: Value) -> tuple[Value, Value]:
        """What turns such a weight into its share of a flow, and whether its sum was sure."""
        return self.relative(ratio, -peak), ratio[0] + peak <= _SURE_BITS

    # The outside pass: a term's share of a cell's flow is flow × term / total.

    def seed(self, total: Element) -> Adjoint:
        """The goal's flow: 1, or 0 if there is no tree, or NaN."""
        flow = (total[0] > -math.inf).to(self.dtype).where(total[0] < self._limits.nan_from, math.nan)
        return flow, *(each * 0.0 for each in total[2:])

    def ratio(self, flow: Adjoint, total: Element) -> Element:
        idle = flow[0] == 0.0
        return where(idle, -math.inf, -total[0]), where(idle, 0.0, flow[0] / total[1])

    def share(self, ratio: Element, term: Element) -> Adjoint:
        factor = elementary.power_of_two(term[0], less=-ratio[0])
        return tuple(mantissa * factor for mantissa in self.times(ratio, term)[1:])


@dataclass(frozen=True)
class DualExtendedFloat(ExtendedFloat):
    """(exponent, mantissa, slope), where the slope is the mantissa's derivative along a direction.

    The inputs are the scores and that direction. The slopes of the flows are then the derivative of
    the marginals along it, which is the gradient of Σ direction × marginals.
    """

    zero = (-math.inf, 0.0, 0.0)
    one = (0.0, 1.0, 0.0)

    def lift(self, inputs: Element) -> Element:
        (score, direction), (exponent, mantissa) = inputs, super().lift(inputs)
        return exponent, mantissa, where(score > -math.inf, mantissa * direction, 0.0)

    def times(self, a: Element, b: Element) -> Element:
        return *super().times(a, b), a[1].multiply_add(b[2], a[2] * b[1])

    def lower(self, a: Element) -> Element:
        """log Z, and the mean of the direction's sum over a tree."""
        return *super().lower(a), (a[2] / a[1]).to(F64)

    def ratio(self, flow: Adjoint, total: Element) -> Element:
        exponent, mantissa = super().ratio(flow, total)
        return exponent, mantissa, (flow[1] - mantissa * total[2]) / total[1]

    def share(self, ratio: Element, term: Element) -> Adjoint:
        flow, slope = super().share(ratio, term)
        return flow, slope.where(flow != 0.0, 0.0)  # Where no tree looks, the direction may be NaN.
