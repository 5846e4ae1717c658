"""exp and log from arithmetic and shifts, so that they stay in the lanes on every target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from semiparse.kernels.ir import F32, F64, I32, I64, DType
from semiparse.kernels.values import Value, larger, smaller, where

LN2 = math.log(2)
# ln 2 in two pieces. The first has 9 bits, so that its multiples are exact.
_LN2_HIGH, _LN2_LOW = 355 / 512, -2.1219444005469058e-4


class _Format(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int
    exp_terms: int  # Each series stops where its next term is below the rounding error.
    log_terms: int


_FORMATS = {F32: _Format(I32, 23, 127, 8, 5), F64: _Format(I64, 52, 1023, 14, 11)}


def power_of_two(exponent: Value) -> Value:
    """For a whole exponent that does not overflow. It is 0 where it underflows, and for NaN."""
    form = _FORMATS[exponent.dtype]
    # Beside 2 ** fraction_bits, a whole number lands in the lowest bits.
    biased = larger(exponent, -form.bias) + float(2**form.fraction_bits + form.bias)
    return (biased.bits_as(form.integer) << form.fraction_bits).bits_as(exponent.dtype)


def exponent_of(x: Value) -> Value:
    """floor(log2 x), for a positive, normal x."""
    form = _FORMATS[x.dtype]
    anchor = x.builder.constant(2**form.fraction_bits, x.dtype).bits_as(form.integer)
    field = x.bits_as(form.integer) >> form.fraction_bits
    return (field | anchor).bits_as(x.dtype) - float(2**form.fraction_bits + form.bias)


def split_exp(x: Value) -> tuple[Value, Value]:
    """exp x as a mantissa near 1 and a whole exponent of 2. Both are finite unless x / ln 2 is not."""
    exponent = x.multiply_add(1 / LN2, 0.5).floor()
    rest = exponent.multiply_add(-_LN2_LOW, exponent.multiply_add(-_LN2_HIGH, x))
    taylor = [1 / math.factorial(power) for power in range(_FORMATS[x.dtype].exp_terms)]
    return _polynomial(smaller(1.0, larger(-1.0, rest)), taylor), exponent


def exp(x: Value) -> Value:
    reach = float(_FORMATS[x.dtype].bias)  # exp is 0 or inf beyond this.
    mantissa, exponent = split_exp(smaller(larger(x, -reach), reach))
    half = (exponent * 0.5).floor()  # In two steps, the result may overflow or be subnormal.
    return where(x == x, mantissa * power_of_two(half) * power_of_two(exponent - half), x)


def log(x: Value) -> Value:
    form, small = _FORMATS[x.dtype], x < 1.0
    shift = where(small, x.builder.constant(form.fraction_bits + 2, x.dtype), -2.0)
    normal = x * power_of_two(shift)  # It is now far from both ends of the range.
    exponent = exponent_of(normal * math.sqrt(2))
    mantissa = normal * power_of_two(-exponent)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)  # log m = 2 atanh(ratio)
    atanh = ratio * _polynomial(ratio * ratio, [1 / (2 * term + 1) for term in range(form.log_terms)])
    finite = (exponent - shift).multiply_add(LN2, 2.0 * atanh)
    return where(x > 0.0, where(x < math.inf, finite, x), where(x == 0.0, -math.inf, x * math.nan))


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x.builder.constant(coefficients[-1], x.dtype)
    for coefficient in reversed(coefficients[:-1]):
        total = total.multiply_add(x, coefficient)
    return total
