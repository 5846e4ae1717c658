"""The log semiring in ordinary float64 numbers, which is several times cheaper than `ExtendedFloat`.

It suits a sum whose weights are probabilities, so that no error grows on its way to the total. What
underflows then cannot matter to a total far above it. Any other total is lowered to `OUT_OF_RANGE`.
"""

from __future__ import annotations

from dataclasses import dataclass

from semiparse.ir import F64, Value, elementary, maximum, where
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.log_algebra import OUT_OF_RANGE, Adjoint

_LOWEST_SCORE = -690.0
_LEAST_WEIGHT = 1e-299  # Just above that score's weight, and above the subnormal numbers, which are slow.
_LEAST_TOTAL = 1e-250


@dataclass(frozen=True)
class PlainFloat(Algebra):
    """It has the methods of `ExtendedFloat`, for scores that are not above 0."""

    zero = (0.0,)
    one = (1.0,)
    dtypes = flows = (F64,)

    def lift(self, inputs: Element) -> Element:
        mantissa, exponent = elementary.split_exp(maximum(inputs[0], _LOWEST_SCORE))
        return (where(inputs[0] > _LOWEST_SCORE, mantissa * elementary.power_of_two(exponent), 0.0),)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] * b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (total[0] + term[0],)

    def reduce_lanes(self, a: Element) -> Element:
        return (a[0].reduce_sum(),)

    def lower(self, a: Element) -> Element:
        return (where(a[0] > _LEAST_TOTAL, elementary.log(a[0]), OUT_OF_RANGE),)

    def is_zero(self, a: Element) -> Value:
        return a[0] < _LEAST_WEIGHT

    def seed(self, total: Element) -> Adjoint:
        return (total[0].builder.constant(1.0, F64),)

    def ratio(self, flow: Adjoint, total: Element) -> Element:
        return (where(self.is_zero(total), 0.0, flow[0] / total[0]),)

    share = times
