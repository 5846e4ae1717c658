"""exp and log as polynomials and bit operations. Unlike calls to libm, they vectorise on every target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from semiparse.ir.nodes import F32, F64, I32, I64, DType
from semiparse.ir.values import Operand, Value, maximum, minimum, where

LN2 = math.log(2)
_LN2_IN_PIECES = 355 / 512, -2.1219444005469058e-4  # The first has 9 bits, so its multiples are exact.


class _Format(NamedTuple):
    integer: DType
    fraction_bits: int
    bias: int
    exp_terms: int  # Each series stops where its next term is below the rounding error.
    log_terms: int


_FORMATS = {F32: _Format(I32, 23, 127, 7, 5), F64: _Format(I64, 52, 1023, 13, 11)}


def power_of_two(exponent: Value, less: Operand = 0) -> Value:
    """2 ** (exponent - less) for whole numbers. It is 0 for NaN and on underflow, and must not overflow.

    `less` is free where several calls share it. In float32 it must lie within ±2²².
    """
    form = _FORMATS[exponent.dtype]
    anchor = float(2**form.fraction_bits)  # Adding this moves a whole number into the lowest bits.
    biased = maximum(exponent + (anchor + form.bias - less), anchor)
    return (biased.bitcast(form.integer) << form.fraction_bits).bitcast(exponent.dtype)


def exponent_of(x: Value) -> Value:
    """floor(log2 x), for a positive normal x."""
    form = _FORMATS[x.dtype]
    anchor = x.builder.constant(2**form.fraction_bits, x.dtype).bitcast(form.integer)
    field = x.bitcast(form.integer) >> form.fraction_bits
    return (field | anchor).bitcast(x.dtype) - float(2**form.fraction_bits + form.bias)


def split_exp(x: Value, ln2: Sequence[float] = (LN2,)) -> tuple[Value, Value]:
    """exp x as mantissa × 2 ** exponent, with the mantissa near 1, for |x| up to 2 ** fraction_bits.

    With ln 2 in one piece, the error is that of rounding x once more.
    """
    exponent, rest = x.multiply_add(1 / LN2, 0.5).floor(), x
    for piece in ln2:
        rest = exponent.multiply_add(-piece, rest)
    taylor = [1 / math.factorial(power) for power in range(_FORMATS[x.dtype].exp_terms)]
    return _polynomial(rest, taylor), exponent


def exp(x: Value) -> Value:
    reach = float(_FORMATS[x.dtype].bias)  # exp is 0 or inf beyond this.
    mantissa, exponent = split_exp(minimum(maximum(x, -reach), reach), _LN2_IN_PIECES)
    half = (exponent * 0.5).floor()  # In two steps, the result may overflow or be subnormal.
    return where(x == x, mantissa * power_of_two(half) * power_of_two(exponent - half), x)


def log(x: Value) -> Value:
    form, small = _FORMATS[x.dtype], x < 1.0
    shift = where(small, x.builder.constant(form.fraction_bits + 2, x.dtype), -2.0)
    normal = x * power_of_two(shift)  # It is now far from both ends of the range.
    exponent = exponent_of(normal * math.sqrt(2))
    mantissa = normal * power_of_two(-exponent)
    finite = (exponent - shift).multiply_add(
        LN2, _twice_atanh((mantissa - 1.0) / (mantissa + 1.0), form.log_terms)
    )
    return where(x > 0.0, where(x < math.inf, finite, x), where(x == 0.0, -math.inf, x * math.nan))


def log_one_plus_exp(x: Value) -> Value:
    """For x ≤ 0. It is 0 for NaN."""
    form = _FORMATS[x.dtype]
    mantissa, exponent = split_exp(maximum(x, -float(form.bias)), _LN2_IN_PIECES)
    weight = mantissa * power_of_two(exponent)
    return _twice_atanh(weight / (weight + 2.0), terms=form.log_terms * 3 // 2 | 1)


def _twice_atanh(x: Value, terms: int) -> Value:
    """log((1 + x) / (1 - x))"""
    return x * _polynomial(x * x, [2 / (2 * term + 1) for term in range(terms)])


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Horner's rule in x², which halves the dependency chain. The number of terms must be odd."""
    total, square = x.builder.constant(coefficients[-1], x.dtype), x * x
    for power in range(len(coefficients) - 3, -1, -2):
        total = total.multiply_add(square, x.multiply_add(coefficients[power + 1], coefficients[power]))
    return total
