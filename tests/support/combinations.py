"""Smaller alternatives to the full product of some test parameters.

A factor is a name and its values. A name such as "family, backend" takes tuples, as in `parametrize`.
"""

from itertools import combinations, product

import pytest


def pairwise(factors):
    """Parametrize a test so that any two values of different factors meet in some case."""
    candidates = {
        row: set(combinations(enumerate(row), 2)) for row in product(*map(range, map(len, factors.values())))
    }
    missing, rows = set().union(*candidates.values()), []
    while missing:
        rows.append(max(candidates, key=lambda row: len(candidates[row] & missing)))
        missing -= candidates[rows[-1]]
    return pytest.mark.parametrize(*_cases(factors, rows), ids=label)


def each_value(factors, shift=0):
    """The arguments of `parametrize` for the fewest cases that use every value of every factor.

    `shift` rotates the first factor against the others, so tests with different shifts get different pairs.
    """
    first, *others = sizes = [len(values) for values in factors.values()]
    rows = [((case + shift) % first, *(case % size for size in others)) for case in range(max(sizes))]
    return _cases(factors, rows)


def label(value):
    """A test ID for a family. Pytest names any other value."""
    return value.structure.__name__ if hasattr(value, "structure") else None


def _cases(factors, rows):
    def case(row):
        for (name, values), index in zip(factors.items(), row, strict=True):
            yield from values[index] if "," in name else [values[index]]

    return ", ".join(factors).split(", "), [tuple(case(row)) for row in rows]
