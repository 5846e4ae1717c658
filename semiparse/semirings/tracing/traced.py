"""A semiring's algebra, from its tapes, and checked against the semiring itself.

A tape shows what happens to two values. A kernel folds a whole sum pair by pair, which is wrong for a
"semiring" such as sparsemax, and Python may do things that no tape shows. So both are tried on probes.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.kernels import BOOL, Builder, DType, Lanes
from semiparse.kernels.interpreter import interpret
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.base import Semiring
from semiparse.semirings.tracing.replay import MOST_FORMULAS, dtype_in_kernels, play
from semiparse.semirings.tracing.tape import NoKernel, Tape, record

_SCALES = (0.1, 1.0, 3.0, 30.0)  # Of the probes' scores.
_PROBES = 16


@dataclass(frozen=True)
class Traced(Algebra):
    text: str  # All of the rest. Unlike floats, it tells 0 from -0, and equals itself where it holds NaN.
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


class _Trial(NamedTuple):
    """Probes, (terms, 1, probes, components), and what a kernel makes of them."""

    terms: Tensor
    total: Tensor
    product: Tensor  # Of the last two terms.
    nodes: int  # Of IR, for one sum and one product.


_trials: dict[tuple[Traced, int], _Trial] = {}


def algebra_of(
    semiring: Semiring, parts: Mapping[str, Tensor], lifted: Mapping[str, Tensor], most_nodes: float
) -> Traced:
    """`lifted` is what the semiring makes of the parts' scores.

    It is traced at every call, as its code or its parameters may have changed.
    """
    with _explained(semiring):
        forms = {(lifted[name].dtype, lifted[name].shape[each.ndim :]) for name, each in parts.items()}
        if len(forms) > 1:
            raise NoKernel("its values differ in dtype or shape from part to part")
        algebra = _traced(semiring, *forms.pop())
        part, scores = min(parts.items(), key=lambda named: named[1].ndim)
        key = (
            algebra,
            max(8, 2 ** scores.shape[1].bit_length()),
        )  # As many terms as a sum over a sentence has.
        with torch.no_grad():
            if key not in _trials:
                _trials[key] = _tried(algebra, _probes(semiring, part, scores, terms=key[1]))
            terms, total, product, nodes = _trials[key]
            if nodes > most_nodes:
                raise NoKernel("it would take long to compile")
            if not _agree(semiring.sum(terms.clone()), total):
                raise NoKernel("its sum of many terms is not its sum of two, applied pair by pair")
            if not _agree(semiring.times(*terms[-2:].clone()), product):
                raise NoKernel("its product depends on more than the tensor operations that it runs")
    return algebra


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


def _traced(semiring: Semiring, dtype: torch.dtype, components: torch.Size) -> Traced:
    if math.prod(components) > MOST_FORMULAS:
        raise NoKernel(f"its values have more than {MOST_FORMULAS} components")
    shape, wants_gradients = (1, 1, *components), torch.is_grad_enabled()  # One cell of one sentence.
    with torch.inference_mode(False):
        a, b, pair = (torch.ones(each, dtype=dtype) for each in (shape, shape, (2, *shape)))
        tapes = record(semiring.times, [a, b], wants_gradients), record(semiring.sum, [pair], wants_gradients)
    for tape in tapes:
        if (tape.result.shape, tape.result.dtype) != (shape, dtype):
            raise NoKernel(f"from values of {dtype} {shape} it makes {tape.result.dtype} {tape.result.shape}")
    zero, one = (tuple(np.full(components, each).ravel().tolist()) for each in (semiring.zero, semiring.one))
    return Traced(repr((zero, one, tapes)), dtype, zero, one, *tapes)


def _probes(semiring: Semiring, part: str, scores: Tensor, terms: int) -> Tensor:
    """Values as a chart has them: products of sums of lifted scores, with ties and zeros among them."""
    generator, columns = torch.Generator().manual_seed(0), []
    for scale in _SCALES:
        noise = scale * torch.randn(scores.shape, generator=generator, dtype=scores.dtype)
        pool = semiring.lift(noise.round() if scale == 3 else noise, part).flatten(0, scores.ndim - 1)
        pool = pool[~pool.isnan().reshape(len(pool), -1).any(dim=1)]
        picks = torch.randint(len(pool), (2, 2, terms, _PROBES // len(_SCALES)), generator=generator)
        columns.append(semiring.times(*(semiring.sum(pair) for pair in pool[picks])))
    probes = torch.cat(columns, dim=1)
    zeros = torch.rand(probes.shape[:2], generator=generator) < 0.25
    zeros[:2], zeros[-2:] = True, False  # A kernel's sums start from zero.
    probes[zeros] = probes.new_tensor(semiring.zero)
    return probes[:, None]


def _tried(algebra: Traced, probes: Tensor) -> _Trial:
    b, count = Builder("trial", lanes=_PROBES), len(probes)
    lane, dtype, components = Lanes(b, 0, _PROBES - 1), algebra.inputs[0], range(len(algebra.zero))
    terms, results = b.array("terms", dtype, rank=3), b.array("results", dtype, rank=3)
    sums = [b.variable("sum", zero, vector=True) for zero in algebra.constant(b, algebra.zero)]
    with b.loop("term", 0, count - 1) as term:
        lifted = algebra.lift(tuple(terms[term, lane, c] for c in components))
        for variable, value in zip(
            sums, algebra.plus(tuple(each.value for each in sums), lifted), strict=True
        ):
            variable.value = value
    factors = (algebra.lift(tuple(terms[count - back, lane, c] for c in components)) for back in (2, 1))
    for row, result in enumerate([tuple(each.value for each in sums), algebra.times(*factors)]):
        for c, value in enumerate(algebra.lower(result)):
            results[row, lane, c] = value
    kernel, found = b.finish(), np.empty((2, _PROBES, len(components)), dtype)
    interpret(kernel, {"terms": probes.reshape(count, _PROBES, -1).numpy(), "results": found}, range(1))
    return _Trial(probes, *torch.from_numpy(found).view(2, *probes.shape[1:]), kernel.size)


def _agree(own: Tensor, kernels: Tensor) -> bool:
    if own.equal(kernels) or not own.is_floating_point():
        return own.equal(kernels)
    tolerance = math.sqrt(torch.finfo(own.dtype).eps)
    return own.allclose(kernels, rtol=tolerance, atol=tolerance, equal_nan=True)
