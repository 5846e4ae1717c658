"""Trying an algebra against the semiring that it was traced from.

A tape shows what happens to two values. A kernel folds a whole sum pair by pair, which is wrong for a
"semiring" such as sparsemax, and Python may do things that no tape shows.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.ir import Builder, Kernel, Lanes, Operand, Variables
from semiparse.ir.interpreter import interpret
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.base import Semiring
from semiparse.semirings.tracing.tape import NoKernel

_SCALES = (0.1, 1.0, 3.0, 30.0)  # Of the probes' scores.
_PROBES = 16


class Trial:
    """Random values, and what a kernel makes of them."""

    @torch.no_grad()
    def __init__(self, algebra: Algebra, semiring: Semiring, part: str, scores: Tensor, terms: int) -> None:
        self._terms = _probes(semiring, part, scores, terms)  # terms, 1, probes, components
        self._loses_zero = _loses_zero(semiring, self._terms[:2])
        kernel = _sum_and_product(algebra, terms)
        self.nodes = kernel.size
        flat = self._terms.reshape(terms, _PROBES, -1).numpy(force=True)
        results = np.empty_like(flat[:2])
        interpret(kernel, {"terms": flat, "results": results}, range(1))
        self._sum, self._product = torch.from_numpy(results).to(scores.device).reshape(self._terms[:2].shape)

    @torch.no_grad()
    def check(self, semiring: Semiring) -> None:
        if not _agree(semiring.sum(self._terms.clone()), self._sum):
            raise NoKernel("its sum of many terms is not its sum of two, applied pair by pair")
        if self._loses_zero:
            raise NoKernel("its sum of zeros is not zero")
        if not _agree(semiring.times(*self._terms[-2:].clone()), self._product):
            raise NoKernel("its product depends on more than the tensor operations that it runs")


def _probes(semiring: Semiring, part: str, scores: Tensor, terms: int) -> Tensor:
    """Values as a chart has them: products of sums of lifted scores, with ties and zeros among them."""
    columns = []
    seeded: dict[str, Any] = {"generator": torch.Generator().manual_seed(0), "device": "cpu"}
    for scale in _SCALES:
        noise = scale * torch.randn(len(scores) or 1, *scores.shape[1:], dtype=scores.dtype, **seeded)
        noise = noise.to(scores.device)
        pool = semiring.lift(noise.round() if scale == 3 else noise, part).flatten(0, scores.ndim - 1)
        pool = pool[~pool.isnan().reshape(len(pool), -1).any(dim=1)]
        picks = torch.randint(len(pool), (2, 2, terms, _PROBES // len(_SCALES)), **seeded)
        columns.append(semiring.times(*(semiring.sum(pair) for pair in pool[picks])))
    probes = torch.cat(columns, dim=1)
    zeros = torch.rand(probes.shape[:2], **seeded) < 0.25
    zeros[:2], zeros[-2:] = True, False  # A kernel's sums start from zero.
    probes[zeros] = probes.new_tensor(semiring.zero)
    return probes[:, None]


def _loses_zero(semiring: Semiring, zeros: Tensor) -> bool:
    """As with an epsilon, which a kernel would add for every pair. A zero such as -1e9 is not held to it."""
    exact = ((zeros == 0) | zeros.isinf()).all()
    return bool(exact) and not semiring.sum(zeros.clone()).equal(zeros[0])


def _sum_and_product(algebra: Algebra, count: int) -> Kernel:
    """The sum of all the terms, and the product of the last two. Each probe has a lane."""
    b = Builder("trial", lanes=_PROBES)
    lane = Lanes(b, 0, _PROBES - 1)
    terms, results = (b.array(name, algebra.inputs[0], rank=3) for name in ("terms", "results"))

    def read(term: Operand) -> Element:
        return algebra.lift(tuple(terms[term, lane, component] for component in range(len(algebra.zero))))

    total = Variables(b, "sum", algebra.constant(b, algebra.zero), vector=True)
    with b.loop("term", 0, count - 1) as term:
        total.values = algebra.plus(total.values, read(term))
    for row, result in enumerate([total.values, algebra.times(read(count - 2), read(count - 1))]):
        for component, value in enumerate(algebra.lower(result)):
            results[row, lane, component] = value
    return b.finish()


def _agree(own: Tensor, kernels: Tensor) -> bool:
    if own.equal(kernels) or not own.is_floating_point():
        return own.equal(kernels)
    tolerance = math.sqrt(torch.finfo(own.dtype).eps)
    return own.allclose(kernels, rtol=tolerance, atol=tolerance, equal_nan=True)
