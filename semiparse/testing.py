"""Checking a structure of your own against brute force."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import torch

from semiparse.deduction.derivations import Derivation, all_derivations
from semiparse.deduction.schedule import Program, program_of
from semiparse.projective import analyse
from semiparse.structures import DependencyStructure, Structure

__all__ = ["check_structure"]

Tree = tuple[tuple[str, tuple[int, ...]], ...]  # Its entries, sorted.
Enumerator = Callable[[int], Iterable[Any]]


def check_structure(
    cls: type[Structure],
    trees: Enumerator | None = None,
    *,
    max_words: int = 5,
    multiroot: bool | None = None,
) -> None:
    """Check that the rules derive each tree exactly once, and that both back ends agree with brute force.

    Args:
        cls: The structure's class.
        trees: Lists the trees over n words. A dependency tree is a list of n + 1 heads that
            starts with -1, and by default all the projective ones are expected. Any other tree
            is a mapping from part name to the index tuples that it contains.
        max_words: The longest sentence to try.
        multiroot: The root mode to check; by default both.

    Raises:
        AssertionError: With the smallest tree that is missing, wrong or derived twice.
    """
    is_dependency = issubclass(cls, DependencyStructure)
    if trees is None and not is_dependency:
        raise TypeError(
            f"{cls.__name__} is not over dependency trees, so check_structure needs `trees` to list them"
        )
    for mode in (False, True) if multiroot is None else (multiroot,):
        program, by_length = program_of(cls, mode), {}
        for n in range(1, max_words + 1):
            given = (trees or _every_choice_of_heads)(n)
            expected = _from_heads(program, given, n, mode) if is_dependency else _from_entries(given)
            _check_derivations(program, n, expected, f"{cls.__name__} with {n} words and multiroot={mode}")
            by_length[n] = list(expected)
        _check_values(cls, mode, by_length)


def _every_choice_of_heads(n: int) -> Iterable[Any]:
    return product([-1], *[range(n + 1)] * n)


def _from_heads(
    program: Program, candidates: Iterable[Sequence[int]], n: int, multiroot: bool
) -> dict[Tree, str]:
    heads = np.array(list(candidates), dtype=np.int64).reshape(-1, n + 1)
    view, valid = analyse(heads, np.array([n], np.int64), multiroot)
    rows = {
        name: np.stack(part.entries_in(view), axis=-1)[valid].tolist() for name, part in program.parts.items()
    }
    return {
        _canonical(
            {name: [row for row in each[t] if min(row) >= 0] for name, each in rows.items()}
        ): f"heads {tree}"
        for t, tree in enumerate(heads[valid].tolist())
    }


def _from_entries(trees: Iterable[Mapping[str, Iterable[Sequence[int]]]]) -> dict[Tree, str]:
    return {tree: _spell(tree) for tree in map(_canonical, trees)}


def _canonical(entries: Mapping[str, Iterable[Sequence[int]]]) -> Tree:
    return tuple(sorted((name, tuple(row)) for name, rows in entries.items() for row in rows))


def _spell(tree: Tree) -> str:
    return " ".join(f"{name}{list(indices)}" for name, indices in tree)


def _check_derivations(program: Program, n: int, expected: dict[Tree, str], case: str) -> None:
    derived: dict[Tree, Derivation] = {}
    for derivation in all_derivations(program, n):
        tree = tuple(sorted((entry.symbol.name, entry.indices) for entry in derivation.parts()))
        if tree not in expected:
            raise AssertionError(f"{case} derives {_spell(tree)}, the parts of no tree:\n\n{derivation}")
        if tree in derived:
            both = f"{derived[tree]}\n\nand\n\n{derivation}"
            raise AssertionError(
                f"{case} is ambiguous: the tree with {expected[tree]} has two derivations:\n\n{both}"
            )
        derived[tree] = derivation
    for tree, description in expected.items():
        if tree not in derived:
            raise AssertionError(f"{case} has no derivation of the tree with {description}")


def _check_values(cls: type[Structure], multiroot: bool, by_length: dict[int, list[Tree]]) -> None:
    """One batch of every length, with NaN wherever no tree looks."""
    by_length = {n: trees for n, trees in by_length.items() if trees}
    generator, size = torch.Generator().manual_seed(0), max(by_length) + 1
    parts = program_of(cls, multiroot).parts
    noise = {
        name: torch.randn(len(by_length), *[size] * part.rank, generator=generator)
        for name, part in parts.items()
    }
    scores = {name: torch.full_like(values, math.nan, dtype=torch.float64) for name, values in noise.items()}
    marginals = {name: torch.zeros_like(values) for name, values in scores.items()}
    totals = []
    for b, trees in enumerate(by_length.values()):
        totals.append(
            torch.tensor(
                [sum(noise[name][b][at].item() for name, at in tree) for tree in trees], dtype=torch.float64
            )
        )
        for tree, probability in zip(trees, totals[b].softmax(dim=0), strict=True):
            for name, at in tree:
                scores[name][b][at] = noise[name][b][at]
                marginals[name][b][at] += probability
    best, log_partition = (
        torch.stack([t.max() for t in totals]),
        torch.stack([t.logsumexp(0) for t in totals]),
    )
    for backend in ("compiled", "torch"):
        dist = cls(scores, list(by_length), multiroot, backend)
        for query, actual, wanted in [
            ("max", dist.max, best),
            ("score(argmax)", dist.score(dist.argmax), best),
            ("log_partition", dist.log_partition, log_partition),
            ("marginals", dict(dist.marginals), marginals),
        ]:
            torch.testing.assert_close(
                actual, wanted, msg=f"{query} of {dist} is wrong on the {backend} back end"
            )
