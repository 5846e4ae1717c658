"""Arithmetic on SIMD vectors, as LLVM instructions. `lanes` offers it to Numba."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba.core import cgutils

from semiparse.backends.compiled.layout import LANES


def vector_of(element: Any) -> Any:
    return ir.VectorType(element, LANES)


def broadcast(builder: Any, scalar: Any) -> Any:
    first = builder.insert_element(vector_of(scalar.type)(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, vector_of(ir.IntType(32))(None))


class Vector:
    """Floats in lanes. An operator emits its instruction, and a Python number stands for a constant."""

    def __init__(self, builder: Any, value: Any) -> None:
        self.builder, self.value = builder, value
        self.format = np.finfo(np.float32 if value.type.element == ir.FloatType() else np.float64)

    def __add__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fadd(self.value, self.constant(other).value))

    def __sub__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fsub(self.value, self.constant(other).value))

    def __mul__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fmul(self.value, self.constant(other).value))

    def __truediv__(self, other: Vector | float) -> Vector:
        return self._new(self.builder.fdiv(self.value, self.constant(other).value))

    def constant(self, number: Vector | float) -> Vector:
        return number if isinstance(number, Vector) else self._new(self.value.type([float(number)] * LANES))

    def compare(self, relation: str, other: Vector | float) -> Any:
        """A mask, which is false where either side is NaN."""
        return self.builder.fcmp_ordered(relation, self.value, self.constant(other).value)

    def where(self, mask: Any, otherwise: Vector | float) -> Vector:
        return self._new(self.builder.select(mask, self.value, self.constant(otherwise).value))

    def multiply_add(self, factor: Vector | float, addend: Vector | float) -> Vector:
        name = f"llvm.fmuladd.v{LANES}f{self.format.bits}"
        kind = ir.FunctionType(self.value.type, [self.value.type] * 3)
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self._new(
            self.builder.call(function, [self.constant(x).value for x in (self, factor, addend)])
        )

    def maximum(self, other: Vector) -> Vector:
        """NaN if either is. x86's own instruction keeps one side's NaN, and all bits set is a NaN."""
        larger = other.where(other.compare(">", self), self)
        is_nan = self.builder.fcmp_unordered("uno", other.value, other.value)
        return self._from_bits(
            self.builder.or_(larger._bits(), self.builder.sext(is_nan, self._integers(0).type))
        )

    def exp(self) -> Vector:
        """For x below about 88: 2^k exp(r), with r = x - k ln 2 small enough for a Taylor series."""
        builder, mantissa, bias = self.builder, self.format.nmant, self.format.maxexp - 1
        rounder = 1.5 * 2**mantissa + bias  # Adding it leaves k + bias in the low bits.
        shifted = self.multiply_add(1 / math.log(2), rounder)
        rest = (shifted - rounder).multiply_add(-math.log(2), self)
        series = rest._polynomial([1 / math.factorial(power) for power in range(7 if mantissa < 52 else 13)])
        scaled = series * self._from_bits(builder.shl(shifted._bits(), self._integers(mantissa)))
        return self.constant(0).where(self.compare("<", (2 - bias) * math.log(2)), scaled)

    def log(self) -> Vector:
        """For positive x = 2^k m, with m near 1: k ln 2 + 2 artanh((m - 1) / (m + 1))."""
        builder, mantissa = self.builder, self._integers(self.format.nmant)
        power = builder.ashr(builder.sub(self._bits(), self.constant(math.sqrt(0.5))._bits()), mantissa)
        near_one = self._from_bits(builder.sub(self._bits(), builder.shl(power, mantissa)))
        ratio = (near_one - 1) / (near_one + 1)
        terms = 5 if self.format.bits == 32 else 11
        series = (ratio * ratio)._polynomial([2 / (2 * term + 1) for term in range(terms)])
        k = self._new(builder.sitofp(builder.trunc(power, vector_of(ir.IntType(32))), self.value.type))
        return k.multiply_add(math.log(2), series * ratio)

    def _polynomial(self, coefficients: list[float]) -> Vector:
        *lower, highest = coefficients
        return reduce(
            lambda total, each: total.multiply_add(self, each), reversed(lower), self.constant(highest)
        )

    def _new(self, value: Any) -> Vector:
        return Vector(self.builder, value)

    def _integers(self, number: int) -> Any:
        return vector_of(ir.IntType(self.format.bits))([int(number)] * LANES)

    def _bits(self) -> Any:
        return self.builder.bitcast(self.value, self._integers(0).type)

    def _from_bits(self, bits: Any) -> Vector:
        return self._new(self.builder.bitcast(bits, self.value.type))
