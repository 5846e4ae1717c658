"""A semiring as kernels compute it: formulas over the values of the loop IR."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import reduce

import numpy as np

from semiparse.ir import Builder, DType, Value

Element = tuple[Value, ...]  # One value for each component.


def max_accurate_score(dtype: DType) -> float:
    """Below this, numbers lie less than 2⁻¹⁰ apart."""
    return 2.0 ** (np.finfo(dtype).nmant - 10)


class Algebra(ABC):
    """Equal algebras share a kernel, so a subclass is a frozen dataclass of all that its formulas read."""

    zero: tuple[float, ...]
    one: tuple[float, ...]

    @property
    @abstractmethod
    def dtypes(self) -> tuple[DType, ...]:
        """Of the components."""

    @property
    def inputs(self) -> tuple[DType, ...]:
        """Of the arrays that make up a part, from which `lift` takes one number each."""
        return self.dtypes

    @property
    def results(self) -> tuple[DType, ...]:
        """Of what `lower` returns."""
        return self.dtypes

    def lift(self, inputs: Element) -> Element:
        return inputs

    @abstractmethod
    def times(self, a: Element, b: Element) -> Element: ...

    @abstractmethod
    def plus(self, total: Element, term: Element) -> Element: ...

    @property
    def can_reduce_lanes(self) -> bool:
        return type(self).reduce_lanes is not Algebra.reduce_lanes

    def reduce_lanes(self, a: Element) -> Element:
        """The sum of all the lanes. An algebra that lacks it has no sum put in lanes."""
        raise NotImplementedError

    def normalise(self, a: Element) -> Element:
        """The same element, fit to be kept in the chart."""
        return a

    def lower(self, a: Element) -> Element:
        return a

    def constant(self, b: Builder, numbers: Sequence[float]) -> Element:
        return tuple(map(b.constant, numbers, self.dtypes))

    def product(self, b: Builder, factors: Sequence[Element]) -> Element:
        return reduce(self.times, factors) if factors else self.constant(b, self.one)
