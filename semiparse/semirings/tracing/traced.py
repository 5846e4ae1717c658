"""A semiring's algebra, from the tapes of its `times` and `sum`."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from semiparse.ir import BOOL, DType
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.base import Semiring
from semiparse.semirings.tracing.replay import MOST_FORMULAS, dtype_in_kernels, play
from semiparse.semirings.tracing.tape import NoKernel, Tape, record
from semiparse.semirings.tracing.trial import Trial
from semiparse.utils.tensors import needs_gradient

_MOST_TERMS_TRIED = 1024
# Past these, compiling would cost a program more than it is likely to save.
_QUICK_NODES = 1000  # Of IR, for one sum and one product.
_MOST_VARIANTS = 8  # Of one class, as when a temperature is annealed.


@dataclass(frozen=True)
class Traced(Algebra):
    text: str  # The other fields, to compare by. Unlike floats, text tells 0 from -0, and NaN equals NaN.
    dtype: torch.dtype = field(compare=False)
    zero: tuple[float, ...] = field(compare=False)
    one: tuple[float, ...] = field(compare=False)
    times_tape: Tape = field(compare=False)
    sum_tape: Tape = field(compare=False)

    @property
    def dtypes(self) -> tuple[DType, ...]:
        return (dtype_in_kernels(self.dtype),) * len(self.zero)

    @property
    def inputs(self) -> tuple[DType, ...]:
        return (BOOL,) * len(self.zero) if self.dtype == torch.bool else self.dtypes

    @property
    def results(self) -> tuple[DType, ...]:
        return self.inputs

    def lift(self, inputs: Element) -> Element:
        return tuple(value.to(self.dtypes[0]) for value in inputs)

    def times(self, a: Element, b: Element) -> Element:
        return play(self.times_tape, a, b)

    def plus(self, total: Element, term: Element) -> Element:
        return play(self.sum_tape, total + term)

    def lower(self, a: Element) -> Element:
        return tuple(value.to(self.inputs[0]) for value in a)


# By the semiring's class, whose `lift` makes the probes; then by algebra, by terms and by device.
_trials: defaultdict[type, dict[Traced, dict[tuple[int, torch.device], Trial]]] = defaultdict(dict)


def algebra_of(
    semiring: Semiring,
    parts: Mapping[str, Tensor],
    lift: Callable[[], dict[str, Tensor]],
    always_compile: bool,
) -> tuple[Traced, dict[str, Tensor]]:
    """With the values that `lift` makes of the parts' scores. Unless `always_compile`, slow compiling is refused.

    It is traced at every call, as its code or its parameters may have changed.
    """
    lifted = lift()
    with _explained(semiring):
        if needs_gradient(lifted.values()):
            raise NoKernel("it reads a parameter that needs a gradient")
        forms = {(lifted[name].dtype, lifted[name].shape[each.ndim :]) for name, each in parts.items()}
        if len(forms) > 1:
            raise NoKernel("its values differ in dtype or shape from part to part")
        part, scores = min(parts.items(), key=lambda named: named[1].ndim)
        algebra, variants = _traced(semiring, *forms.pop(), scores.device), _trials[type(semiring)]
        if not always_compile and algebra not in variants and len(variants) >= _MOST_VARIANTS:
            raise NoKernel("it keeps changing")
        longest_axis = max(max(each.shape[1:]) for each in parts.values())  # A sum has about so many terms.
        terms = min(max(8, 2 ** longest_axis.bit_length()), _MOST_TERMS_TRIED)
        trials, key = variants.setdefault(algebra, {}), (terms, scores.device)
        if key not in trials:
            trials[key] = Trial(algebra, semiring, part, scores, terms)
            lifted = lift()  # The trial has lifted other scores, and `lift` may leave a note for `lower`.
        if not always_compile and trials[key].nodes > _QUICK_NODES:
            raise NoKernel("it would take long to compile")
        trials[key].check(semiring)
    return algebra, lifted


@contextmanager
def _explained(semiring: Semiring) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Whatever the semiring raises on real scores, PyTorch will raise again.
        reason = str(error) if isinstance(error, NoKernel) else f"tracing it raised {error!r}"
        raise NoKernel(
            f"there is no compiled kernel for {type(semiring).__name__}, because {reason}: "
            "use backend='auto' or 'torch'"
        ) from error


def _traced(semiring: Semiring, dtype: torch.dtype, components: torch.Size, device: torch.device) -> Traced:
    if math.prod(components) > MOST_FORMULAS:
        raise NoKernel(f"its values have more than {MOST_FORMULAS} components")
    shape, wants_gradients = (1, 1, *components), torch.is_grad_enabled()  # One cell of one sentence.
    with torch.inference_mode(False):
        a, b, pair = (torch.ones(each, dtype=dtype, device=device) for each in (shape, shape, (2, *shape)))
        tapes = record(semiring.times, [a, b], wants_gradients), record(semiring.sum, [pair], wants_gradients)
    for tape in tapes:
        if (tape.result.shape, tape.result.dtype) != (shape, dtype):
            raise NoKernel(f"from values of {dtype} {shape} it makes {tape.result.dtype} {tape.result.shape}")
    zero, one = (tuple(np.full(components, each).ravel().tolist()) for each in (semiring.zero, semiring.one))
    return Traced(repr((zero, one, tapes)), dtype, zero, one, *tapes)
