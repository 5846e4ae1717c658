"""Compare a traced algebra with the semiring itself, on random values.

A tape shows only what happens to two values. A kernel folds a sum pair by pair, which is wrong for a
"semiring" such as sparsemax, and Python code may do things that no tape records.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.ir import Builder, Kernel, Lanes, Operand, Variables
from semiparse.ir.interpreter import interpret
from semiparse.ir.passes import eliminate_dead_code, verify
from semiparse.semirings.algebra import Algebra, Element
from semiparse.semirings.base import Semiring
from semiparse.semirings.tracing.algebra import TracedAlgebra, fold_vjp
from semiparse.semirings.tracing.tape import UntraceableSemiring, private_graph, vjp_of

_SCALES = (0.1, 1.0, 3.0, 30.0)  # Of the probes' scores.
_PROBES = 16


class Validation:
    """Random values, and the kernel's sum and product of them."""

    @torch.no_grad()
    def __init__(
        self, algebra: TracedAlgebra, semiring: Semiring, part: str, scores: Tensor, terms: int
    ) -> None:
        self._terms = _probes(semiring, part, scores, terms)  # terms, 1, probes, components
        self._loses_zero = _loses_zero(semiring, self._terms[:2])
        kernel = verify(eliminate_dead_code(_sum_and_product(algebra, terms)))
        self.nodes = kernel.size
        flat = self._terms.reshape(terms, _PROBES, -1).numpy(force=True)
        results = np.empty_like(flat[:2])
        interpret(kernel, {"terms": flat, "results": results}, range(1))
        self._sum, self._product = torch.from_numpy(results).to(scores.device).reshape(self._terms[:2].shape)
        self._has_other_gradient = algebra.has_vjps and not _gradients_agree(
            algebra, semiring, self._terms[-4:]
        )

    @torch.no_grad()
    def check(self, semiring: Semiring) -> None:
        if not _agree(semiring.sum(self._terms.clone()), self._sum):
            raise UntraceableSemiring("its sum of many terms is not its sum of two, applied pair by pair")
        if self._loses_zero:
            raise UntraceableSemiring("its sum of zeros is not zero")
        if not _agree(semiring.times(*self._terms[-2:].clone()), self._product):
            raise UntraceableSemiring("its product depends on more than the tensor operations that it runs")
        if self._has_other_gradient:
            raise UntraceableSemiring("its gradient is not that of its operations on pairs")


def _probes(semiring: Semiring, part: str, scores: Tensor, terms: int) -> Tensor:
    """Values like those in a chart: products of sums of lifted scores, with ties and zeros among them."""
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
    """Whether zero ⊕ zero ≠ zero, as with an epsilon. An approximate zero such as -1e9 is exempt."""
    exact = ((zeros == 0) | zeros.isinf()).all()
    return bool(exact) and not semiring.sum(zeros.clone()).equal(zeros[0])


def _sum_and_product(algebra: Algebra, count: int) -> Kernel:
    """The sum of all the terms, and the product of the last two. Each probe has a lane."""
    b = Builder("trial", lanes=_PROBES)
    lane = Lanes(b, 0, _PROBES - 1)
    terms, results = (b.array(name, algebra.input_dtypes[0], rank=3) for name in ("terms", "results"))

    def read(term: Operand) -> Element:
        return algebra.lift(tuple(terms[term, lane, component] for component in range(len(algebra.zero))))

    total = Variables(b, "sum", algebra.constant(b, algebra.zero), vector=True)
    with b.loop("term", 0, count - 1) as term:
        total.values = algebra.plus(total.values, read(term))
    for row, result in enumerate([total.values, algebra.times(read(count - 2), read(count - 1))]):
        for component, value in enumerate(algebra.lower(result)):
            results[row, lane, component] = value
    return b.kernel


def _gradients_agree(algebra: TracedAlgebra, semiring: Semiring, terms: Tensor) -> bool:
    """For a sum and a product. Equal numbers may divide a gradient in any way, so theirs are added up."""
    b, size = Builder("trial", lanes=_PROBES), len(algebra.zero)
    lane, weights = Lanes(b, 0, _PROBES - 1), [1.0 + component for component in range(size)]
    given, results = (b.array(name, algebra.dtypes[0], rank=3) for name in ("terms", "results"))
    operands = [
        tuple(given[term, lane, component] for component in range(size)) for term in range(len(terms))
    ]
    seed = algebra.constant(b, weights)
    adjoints = fold_vjp(algebra.plus, algebra.plus_vjp, operands, seed) + algebra.product_vjp(
        operands[-2:], seed
    )
    for row, component in np.ndindex(len(adjoints), size):
        results[row, lane, component] = adjoints[row][component]
    flat = terms.reshape(len(terms), _PROBES, size).cpu()
    found = flat.new_empty(len(adjoints), _PROBES, size)
    interpret(eliminate_dead_code(b.kernel), {"terms": flat.numpy(), "results": found.numpy()}, range(1))

    with torch.inference_mode(False), private_graph():
        leaves, adjoint = terms.clone().requires_grad_(), terms.new_tensor(weights).view(terms.shape[3:])
        adjoint = adjoint.expand(terms.shape[1:]).clone()
        of_sum = vjp_of(semiring.sum)(leaves, adjoint)
        of_product = vjp_of(semiring.times)(*(x.clone().requires_grad_() for x in terms[-2:]), adjoint)
    own = torch.cat([of_sum, of_product]).view(found.shape).cpu()
    numbers, differences = torch.cat([flat, flat[-2:]]), (own - found).nan_to_num(0, 0, 0)
    is_equal = numbers[:, :, :, None, None] == numbers.permute(1, 0, 2)[None, :, None]
    differences = differences.where(numbers.isfinite(), 0).permute(1, 0, 2)[None, :, None]
    tolerance = math.sqrt(torch.finfo(own.dtype).eps) * (1 + own.nan_to_num(0, 0, 0).abs().amax((0, 2)))
    return bool(((differences * is_equal).sum((3, 4)).abs() <= tolerance[:, None]).all())


def _agree(own: Tensor, kernels: Tensor) -> bool:
    if own.equal(kernels) or not own.is_floating_point():
        return own.equal(kernels)
    tolerance = math.sqrt(torch.finfo(own.dtype).eps)
    return own.allclose(kernels, rtol=tolerance, atol=tolerance, equal_nan=True)
