"""Algebras: semirings as formulas over IR values, from which kernels are generated.

The named queries use the algebras here and in `log_algebra.py`. Any other is traced from a `Semiring`.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from semiparse.ir import F64, Builder, DType, Value, maximum

Element = tuple[Value, ...]  # One IR value for each component.


def max_accurate_score(dtype: DType) -> float:
    """Below this magnitude, neighbouring floats are less than 2⁻¹⁰ apart."""
    return 2.0 ** (np.finfo(dtype).nmant - 10)


class Algebra(ABC):
    """Equal algebras share a kernel, so a subclass is a frozen dataclass of all that its formulas read."""

    zero: tuple[float, ...]
    one: tuple[float, ...]

    supports_matmul = False  # Whether it has the methods that `codegen/matmul.py` calls.
    has_vjps = False  # Whether it has those that `codegen/reverse_mode.py` calls.

    @property
    @abstractmethod
    def dtypes(self) -> tuple[DType, ...]:
        """The dtype of each component."""

    @property
    def input_dtypes(self) -> tuple[DType, ...]:
        """A part is passed as one array for each of these, and `lift` gets one number from each."""
        return self.dtypes

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        """The dtypes that `lower` returns."""
        return self.dtypes

    def lift(self, inputs: Element) -> Element:
        return inputs

    @abstractmethod
    def times(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def plus(self, total: Element, term: Element) -> Element: ...

    def first_term(self, a: Element) -> Element:
        """zero ⊕ a, with less work."""
        return a

    @property
    def can_reduce_lanes(self) -> bool:
        return type(self).reduce_lanes is not Algebra.reduce_lanes

    def reduce_lanes(self, a: Element) -> Element:
        """⊕ across the lanes of a vector. Without it, no summed variable is vectorised."""
        raise NotImplementedError

    def normalise(self, a: Element) -> Element:
        """The same element, in the form in which the chart stores it."""
        return a

    def lower(self, a: Element) -> Element:
        return a

    def constant(self, b: Builder, numbers: Sequence[float]) -> Element:
        return tuple(map(b.constant, numbers, self.dtypes))

    def product(self, b: Builder, factors: Sequence[Element]) -> Element:
        return reduce(self.times, factors) if factors else self.constant(b, self.one)


@dataclass(frozen=True)
class MaxPlus(Algebra):
    """`MaxSemiring`."""

    dtype: DType

    zero = (-math.inf,)
    one = (0.0,)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (self.dtype,)

    def lift(self, inputs: Element) -> Element:
        # The max instruction drops NaN, so NaN is carried as +inf. So is a score that is large
        # enough to cancel a mask such as -1e9, as the total would then hide its rounding error.
        return (inputs[0].where(inputs[0] < max_accurate_score(self.dtype), math.inf),)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] + b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (maximum(term[0], total[0]),)

    def reduce_lanes(self, a: Element) -> Element:
        return (a[0].reduce_max(),)

    def normalise(self, a: Element) -> Element:
        # A forbidden product with +inf in it is NaN, and must not displace another step's terms.
        return (maximum(a[0], -math.inf),)

    first_term = normalise

    def lower(self, a: Element) -> Element:
        return (a[0].where(a[0] < math.inf, math.nan),)


class Real(Algebra):
    """(+, ×, 0, 1) in float64."""

    zero = (0.0,)
    one = (1.0,)
    dtypes = (F64,)

    def times(self, a: Element, b: Element) -> Element:
        return (a[0] * b[0],)

    def plus(self, total: Element, term: Element) -> Element:
        return (total[0] + term[0],)

    def reduce_lanes(self, a: Element) -> Element:
        return (a[0].reduce_sum(),)


@dataclass(frozen=True)
class Counting(Real):
    """`CountingSemiring`."""

    score_dtype: DType

    @property
    def input_dtypes(self) -> tuple[DType, ...]:
        return (self.score_dtype,)

    def lift(self, inputs: Element) -> Element:
        return ((abs(inputs[0]) < math.inf).to(F64),)
