"""The log semiring as kernels compute it: on the weights exp(score), so that a sum needs no exp or log.

A total that an algebra cannot compute accurately is lowered to +inf. The precision policy then retries.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from semiparse.ir import F64, DType, Value, maximum, minimum, where
from semiparse.ir.math import LN2, exponent_of, log, power_of_two, split_exp
from semiparse.semirings.algebra import Algebra, Element, Real

OUT_OF_RANGE = math.inf
_SAFE_BITS = 64.0  # 2⁻⁶⁴ is half way to where float32 underflows.

Adjoint = tuple[Value, ...]  # ∂ log Z / ∂ log(an entry's weight): the expected number of uses of the entry.


class LogAlgebra(Algebra):
    """An algebra with an outside pass, in which a term gets the adjoint `adjoint(cell) × term / cell`."""

    @property
    @abstractmethod
    def adjoint_dtypes(self) -> tuple[DType, ...]: ...

    @abstractmethod
    def is_zero(self, a: Element) -> Value: ...

    @abstractmethod
    def seed(self, total: Element) -> Adjoint:
        """The goal's adjoint: 1, or 0 if there is no tree, or NaN."""

    @abstractmethod
    def ratio(self, adjoint: Adjoint, total: Element) -> Element:
        """adjoint / total, which all the terms of a cell have in common."""

    @abstractmethod
    def share(self, ratio: Element, term: Element) -> Adjoint:
        """ratio × term: the term's share of the cell's adjoint."""


class _Limits(NamedTuple):
    exponent: float  # Up to this, exponents add exactly, and log Z is right to three decimals.
    # A mask such as -1e9 is clamped to this. Its trees still weigh nothing, or put the goal out of range.
    lowest_score: float
    highest_score: float  # It would take thousands of these to cancel such a mask.
    # Sentinel exponents, so large that they survive to the goal.
    too_high: float  # For a score above `highest_score`.
    nan_threshold: float  # Above any sum of `too_high`.
    nan: float  # For NaN and +inf.


@dataclass(frozen=True)
class ExtendedFloat(LogAlgebra):
    """Extended-range floats: (exponent, mantissa) stands for mantissa × 2 ** exponent.

    The exponent is a whole number, held in a float. So products and sums cannot overflow, and they keep
    the mantissa's precision for as long as exponents add exactly.
    """

    dtype: DType

    zero = tuple[float, ...]((-math.inf, 0.0))
    one = tuple[float, ...]((0.0, 1.0))
    supports_matmul = True

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,) * len(self.zero)

    @property
    def input_dtypes(self) -> tuple[DType, ...]:
        return self.adjoint_dtypes

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        return (F64,) * (len(self.zero) - 1)

    @property
    def adjoint_dtypes(self) -> tuple[DType, ...]:
        return self.dtypes[1:]

    @property
    def _limits(self) -> _Limits:
        exact, most = 2.0 ** (np.finfo(self.dtype).nmant - 1), float(np.finfo(self.dtype).max)
        return _Limits(exact / 16, -2 * exact, exact / 4096, most**0.5, most**0.8, most**0.9)

    def lift(self, inputs: Element) -> Element:
        score, limits = inputs[0], self._limits
        mantissa, exponent = split_exp(minimum(maximum(score, limits.lowest_score), limits.highest_score))
        exponent = exponent.where(score > -math.inf, -math.inf)
        sentinel = score.builder.constant(limits.too_high, self.dtype).where(score < math.inf, limits.nan)
        return exponent.where(score < limits.highest_score, sentinel), mantissa

    def times(self, a: Element, b: Element) -> Element:
        return a[0] + b[0], a[1] * b[1]

    def plus(self, total: Element, term: Element) -> Element:
        peak = maximum(total[0], term[0])
        old, new = (power_of_two(each[0] - peak) for each in (total, term))
        return peak, *(a.multiply_add(old, b * new) for a, b in zip(total[1:], term[1:], strict=True))

    def reduce_lanes(self, a: Element) -> Element:
        peak = a[0].reduce_max()
        factor = power_of_two(a[0] - peak)
        return peak, *((mantissa * factor).reduce_sum() for mantissa in a[1:])

    def normalise(self, a: Element) -> Element:
        shift = exponent_of(a[1])
        factor = power_of_two(-shift)
        return a[0] + shift, *(mantissa * factor for mantissa in a[1:])

    def lower(self, a: Element) -> Element:
        exponent, mantissa = (each.to(F64) for each in a[:2])
        is_inexact = (abs(exponent) > self._limits.exponent) & (exponent > -math.inf)
        value = where(is_inexact, OUT_OF_RANGE, exponent * LN2 + log(mantissa))
        return (value.where(exponent < self._limits.nan_threshold, math.nan),)

    def is_zero(self, a: Element) -> Value:
        return a[0] == -math.inf

    def seed(self, total: Element) -> Adjoint:
        adjoint = (total[0] > -math.inf).to(self.dtype).where(total[0] < self._limits.nan_threshold, math.nan)
        return adjoint, *(each * 0.0 for each in total[2:])

    def ratio(self, adjoint: Adjoint, total: Element) -> Element:
        # Subnormal numbers are slow, and would spread.
        is_unused = adjoint[0] < float(np.finfo(self.dtype).tiny)
        return where(is_unused, -math.inf, -total[0]), where(is_unused, 0.0, adjoint[0].fast_divide(total[1]))

    def share(self, ratio: Element, term: Element) -> Adjoint:
        factor = power_of_two(term[0], less=-ratio[0])
        return tuple(mantissa * factor for mantissa in self.times(ratio, term)[1:])

    # A matrix product runs on plain floats, which are the weights divided by 2 ** scale.

    def exponent(self, a: Element) -> Value:
        return a[0]

    def to_plain(self, a: Element, scale: Value) -> Value:
        return a[1] * power_of_two(a[0] - scale)

    def is_accurate(self, total: Element) -> Value:
        """Whether a sum of plain floats is far above any term that underflowed, or has only zero terms."""
        return (total[1] >= 2.0**-_SAFE_BITS) | self.is_zero(total)

    def plain_ratio(self, ratio: Element, scale: Value) -> tuple[Value, Value]:
        """`ratio` for terms that are plain floats, and whether their sum was accurate."""
        return self.to_plain(ratio, -scale), ratio[0] + scale <= _SAFE_BITS


@dataclass(frozen=True)
class DualExtendedFloat(ExtendedFloat):
    """Dual numbers (exponent, mantissa, tangent), for forward-mode derivatives along a direction v.

    The inputs are the scores and v. The tangents of the adjoints are then the Hessian-vector product
    ∇²log Z · v, which is also the gradient of Σ v × marginals.
    """

    zero = (-math.inf, 0.0, 0.0)
    one = (0.0, 1.0, 0.0)
    supports_matmul = False

    def lift(self, inputs: Element) -> Element:
        (score, direction), (exponent, mantissa) = inputs, super().lift(inputs)
        return exponent, mantissa, where(score > -math.inf, mantissa * direction, 0.0)

    def times(self, a: Element, b: Element) -> Element:
        return *super().times(a, b), a[1].multiply_add(b[2], a[2] * b[1])

    def lower(self, a: Element) -> Element:
        """log Z, and the expectation of v summed over a tree."""
        return *super().lower(a), (a[2] / a[1]).to(F64)

    def ratio(self, adjoint: Adjoint, total: Element) -> Element:
        exponent, mantissa = super().ratio(adjoint, total)
        return exponent, mantissa, (adjoint[1] - mantissa * total[2]) / total[1]

    def share(self, ratio: Element, term: Element) -> Adjoint:
        adjoint, tangent = super().share(ratio, term)
        return adjoint, tangent.where(adjoint != 0.0, 0.0)  # v may be NaN at an entry that no tree uses.


@dataclass(frozen=True)
class PlainFloat(Real, LogAlgebra):
    """Weights as plain float64, which is several times faster than `ExtendedFloat`.

    The weights must be probabilities, so that no error grows on its way to the total. Underflow then
    cannot matter unless the total is tiny, and such a total is lowered to `OUT_OF_RANGE`.
    """

    adjoint_dtypes = (F64,)

    _LOWEST_SCORE = -690.0
    _LEAST_WEIGHT = 1e-299  # Just above exp(_LOWEST_SCORE), and above the subnormal numbers, which are slow.
    _LEAST_TOTAL = 1e-250

    def lift(self, inputs: Element) -> Element:
        mantissa, exponent = split_exp(maximum(inputs[0], self._LOWEST_SCORE))
        return (where(inputs[0] > self._LOWEST_SCORE, mantissa * power_of_two(exponent), 0.0),)

    def lower(self, a: Element) -> Element:
        return (where(a[0] > self._LEAST_TOTAL, log(a[0]), OUT_OF_RANGE),)

    def is_zero(self, a: Element) -> Value:
        return a[0] < self._LEAST_WEIGHT

    def seed(self, total: Element) -> Adjoint:
        return (total[0].builder.constant(1.0, F64),)

    def ratio(self, adjoint: Adjoint, total: Element) -> Element:
        return (where(self.is_zero(total), 0.0, adjoint[0] / total[0]),)

    def share(self, ratio: Element, term: Element) -> Adjoint:
        return self.times(ratio, term)


@dataclass(frozen=True)
class PlainRange:
    """How `ExtendedFloat`s become plain floats for a product y = xW in BLAS.

    The largest entry of x, and of each column of W, is about 2 ** `headroom`. An entry that is more than
    `bits` below that is rounded up, unless it is zero. So no term underflows, and y is 0 only if it must be.
    """

    dtype: DType

    @property
    def headroom(self) -> int:
        return np.finfo(self.dtype).maxexp // 2 - 16

    @property
    def bits(self) -> int:
        return self.headroom + np.finfo(self.dtype).maxexp // 2 - 2

    @property
    def unscale(self) -> float:
        """The ratios adjoint(y) / y get headroom too, which this removes."""
        return 2.0**-self.headroom

    def plain(self, a: Element, scale: Value) -> Value:
        weight = a[1] * power_of_two(maximum(a[0] - scale, -self.bits) + self.headroom)
        return weight.where(a[0] > -math.inf, 0.0)

    def is_accurate(self, y: Value) -> Value:
        """Whether rounding up 2¹⁴ terms would not have changed it."""
        return (y >= 2.0 ** (2 * self.headroom - self.bits + np.finfo(self.dtype).nmant + 14)) | (y == 0.0)

    def as_element(self, y: Value) -> Element:
        exponent = exponent_of(y)
        return exponent.where(y > 0.0, -math.inf), y * power_of_two(-exponent)

    def plain_ratio(self, ratio: Element) -> Value:
        """Only that of a y of 0 could be larger than the limit here."""
        exponent = minimum(ratio[0], 0.0).where(ratio[0] > -math.inf, -math.inf)
        return ratio[1] * power_of_two(exponent + self.headroom)
