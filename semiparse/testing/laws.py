"""Checking a semiring's laws on values that a chart could hold."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Iterator, Mapping

import torch
from torch import Tensor

from semiparse.semirings import Semiring
from semiparse.semirings.base import as_semiring

Law = Callable[..., tuple[Tensor, Tensor]]  # From some of a, b and c to its two sides.

_CASES = 2000
_OF_EACH_KIND = 24  # Lifted scores, their sums, and their products.


@torch.no_grad()
def check_semiring(semiring: Semiring | type, scores: Mapping[str, Tensor] | None = None) -> None:
    """Check that ⊕ and ⊗ obey the laws of a commutative semiring, on seeded random values.

    Two values count as equal if rounding explains their difference, or if `lower` never shows it.

    Args:
        semiring: Anything that `evaluate` takes.
        scores: By part name, the scores to lift. By default they are of both signs, and have ties. Give
            your own if `lift` needs some name or shape, or if the semiring is for some scores only.

    Raises:
        AssertionError: With each law that fails, and the simplest values found on which it does.
    """
    instance, generator = as_semiring(semiring), torch.Generator().manual_seed(0)
    if scores is None:  # Quarters add up exactly, so a tie stays one in any order.
        scores = {"part": torch.randint(-12, 13, (1, 8, 8), generator=generator).double() / 4}
    instance = instance.for_ranks({name: part.ndim for name, part in scores.items()})
    values = _Values(instance, scores, generator)
    picks = torch.randint(len(values.pool), (_CASES, 4), generator=generator)
    *operands, context = values.pool[picks[picks[:, :3].sum(dim=1).argsort()].T]
    faults = []
    for name, equation, law in _laws(values):
        given = dict(zip(inspect.signature(law).parameters, operands, strict=False))
        left, right = law(**given)
        for case in (~values.equal(left, right, context)).nonzero()[:1, 0].tolist():
            where = ", ".join(f"{letter} = {value[case, 0].tolist()}" for letter, value in given.items())
            sides = f"{left[case, 0].tolist()} and {right[case, 0].tolist()}"
            faults.append(f"{name}: with {where}, the two sides of {equation} are {sides}")
    if faults:
        raise AssertionError("\n  ".join([f"{type(instance).__name__} breaks these laws:", *faults]))


def _laws(values: _Values) -> Iterator[tuple[str, str, Law]]:
    add, times = values.add, values.times
    zero, one = (each.expand(_CASES, *each.shape[1:]) for each in (values.zero, values.one))
    yield "a sum of one term is that term", "⊕(a) = a", lambda a: (add(a), a)
    yield "zero is the identity of sum", "a ⊕ zero = a", lambda a: (add(a, zero), a)
    yield "sum is commutative", "a ⊕ b = b ⊕ a", lambda a, b: (add(a, b), add(b, a))
    yield (
        "sum is associative",
        "(a ⊕ b) ⊕ c = a ⊕ (b ⊕ c)",
        lambda a, b, c: (add(add(a, b), c), add(a, add(b, c))),
    )
    yield (
        "a sum of many terms is taken pair by pair",
        "⊕(a, b, c) = (a ⊕ b) ⊕ c",
        lambda a, b, c: (add(a, b, c), add(add(a, b), c)),
    )
    yield "one is the identity of times", "a ⊗ one = a", lambda a: (times(a, one), a)
    yield "times is commutative", "a ⊗ b = b ⊗ a", lambda a, b: (times(a, b), times(b, a))
    yield (
        "times is associative",
        "(a ⊗ b) ⊗ c = a ⊗ (b ⊗ c)",
        lambda a, b, c: (times(times(a, b), c), times(a, times(b, c))),
    )
    yield (
        "times is distributive over sum",
        "a ⊗ (b ⊕ c) = (a ⊗ b) ⊕ (a ⊗ c)",
        lambda a, b, c: (times(a, add(b, c)), add(times(a, b), times(a, c))),
    )
    yield "zero annihilates in times", "(a ⊗ zero) ⊕ b = b", lambda a, b: (add(times(a, zero), b), b)


class _Values:
    """A semiring's operations on tensors (cases, 1, components), and a pool of values, simplest first."""

    def __init__(self, semiring: Semiring, scores: Mapping[str, Tensor], generator: torch.Generator) -> None:
        self._semiring = semiring
        lifted = torch.cat(
            [semiring.lift(part, name).flatten(0, part.ndim - 1) for name, part in scores.items()]
        )
        self.zero, self.one = (self._constant(name, lifted) for name in ("zero", "one"))
        a, b, c = lifted[torch.randint(len(lifted), (3, _OF_EACH_KIND, 1), generator=generator)]
        # A zero such as -1e9 is only nearly one, and is not held to the laws among the others.
        is_exact = ((self.zero == 0) | self.zero.isinf()).any()
        sums = self.add(a, b)
        self.pool = torch.cat([a, self.one, *[self.zero] * int(is_exact), sums, self.times(sums, c)])

    def add(self, *terms: Tensor) -> Tensor:
        return self._like(terms[0], self._semiring.sum(torch.stack(terms)), "sum")

    def times(self, a: Tensor, b: Tensor) -> Tensor:
        return self._like(a, self._semiring.times(a.clone(), b.clone()), "times")

    def equal(self, left: Tensor, right: Tensor, context: Tensor) -> Tensor:
        """(cases)"""
        lower = self._semiring.lower
        seen = [
            (lower(x.clone()), lower(self.add(x, context)), lower(self.times(x, context)))
            for x in (left, right)
        ]
        return _close(left, right) | torch.stack(list(map(_close, *seen))).all(dim=0)

    def _constant(self, name: str, lifted: Tensor) -> Tensor:
        value = lifted.new_tensor(getattr(self._semiring, name))
        if value.ndim and value.shape != lifted.shape[1:]:
            raise AssertionError(
                f"{name} has components of shape {tuple(value.shape)}, "
                f"but lift gives them the shape {tuple(lifted.shape[1:])}"
            )
        return value.expand(1, 1, *lifted.shape[1:])

    def _like(self, operand: Tensor, result: Tensor, method: str) -> Tensor:
        if result.shape != operand.shape:
            raise AssertionError(
                f"{method} must give one operand's shape, {tuple(operand.shape)}, not {tuple(result.shape)}"
            )
        return result


def _close(left: Tensor, right: Tensor) -> Tensor:
    tolerance = math.sqrt(torch.finfo(left.dtype).eps) if left.is_floating_point() else 0
    return torch.isclose(left.double(), right.double(), tolerance, tolerance).flatten(1).all(dim=1)
