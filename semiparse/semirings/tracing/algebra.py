"""An algebra whose formulas are the tapes of a semiring's `times` and `sum`."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import accumulate
from operator import and_, or_

import torch

from semiparse.ir import BOOL, DType
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.tracing.replay import dtype_in_kernels, replay
from semiparse.semirings.tracing.tape import Tape, is_addition, log_sum_temperature


@dataclass(frozen=True)
class TracedAlgebra(Algebra):
    text: str  # The other fields, for comparison. As text, 0 differs from -0, and NaN equals NaN.
    dtype: torch.dtype = field(compare=False)
    zero: tuple[float, ...] = field(compare=False)
    one: tuple[float, ...] = field(compare=False)
    times_tape: Tape = field(compare=False)
    sum_tape: Tape = field(compare=False)
    has_vjps: bool = False
    vjp_tapes: Sequence[Tape] = field(default=(), compare=False)  # Of `times` and `sum`, as in `vjp_of`.

    @property
    def temperature(self) -> float | None:
        """T, if it is the log semiring of its values divided by T, which has a much faster algebra."""
        temperature = log_sum_temperature(self.sum_tape) if is_addition(self.times_tape) else None
        return (
            temperature
            if temperature and (self.zero, self.one) == ((-math.inf * temperature,), (0,))
            else None
        )

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (dtype_in_kernels(self.dtype),) * len(self.zero)

    @property
    def input_dtypes(self) -> tuple[DType, ...]:
        return (BOOL,) * len(self.zero) if self.dtype == torch.bool else self.dtypes

    @property
    def result_dtypes(self) -> tuple[DType, ...]:
        return self.input_dtypes

    def lift(self, inputs: Element) -> Element:
        return tuple(value.to(self.dtypes[0]) for value in inputs)

    def times(self, a: Element, b: Element) -> Element:
        return replay(self.times_tape, a, b)

    def plus(self, total: Element, term: Element) -> Element:
        return replay(self.sum_tape, total + term)

    def plus_vjp(self, total: Element, term: Element, adjoint: Element) -> list[Element]:
        """The adjoints of both. Where both are zero, a derivative that is not finite counts as 0."""
        are_zero = [(a == zero) & (b == zero) for a, b, zero in zip(total, term, self.zero, strict=True)]
        decisive = [each for each, zero in zip(are_zero, self.zero, strict=True) if math.isinf(zero)]
        is_empty = reduce(or_, decisive) if decisive else reduce(and_, are_zero)
        adjoints = self._vjp(self.vjp_tapes[1], total + term, adjoint=adjoint)
        return [tuple(x.where(~is_empty | (abs(x) < math.inf), 0.0) for x in each) for each in adjoints]

    def product_vjp(self, factors: Sequence[Element], adjoint: Element) -> list[Element]:
        """The adjoint of each factor."""
        return fold_vjp(
            self.times, lambda a, b, of: self._vjp(self.vjp_tapes[0], a, b, adjoint=of), factors, adjoint
        )

    def _vjp(self, tape: Tape, *operands: Element, adjoint: Element) -> list[Element]:
        """An entry that no tree uses has the adjoint 0, and passes on 0, whatever it holds."""
        is_used, size = reduce(or_, [x != 0.0 for x in adjoint]), len(adjoint)
        both = tuple(x.where(is_used, 0.0) for x in replay(tape, *operands, adjoint))
        return [both[:size], both[size:]]

    def lower(self, a: Element) -> Element:
        return tuple(value.to(self.input_dtypes[0]) for value in a)


def fold_vjp(
    combine: Callable[[Element, Element], Element],
    vjp: Callable[[Element, Element, Element], list[Element]],
    operands: Sequence[Element],
    adjoint: Element,
) -> list[Element]:
    """The adjoint of each operand of `reduce(combine, operands)`."""
    later = list[Element]()
    for partial_result, operand in reversed(
        list(zip(accumulate(operands[:-1], combine), operands[1:], strict=True))
    ):
        adjoint, of_operand = vjp(partial_result, operand, adjoint)
        later.insert(0, of_operand)
    return [adjoint, *later][: len(operands)]
