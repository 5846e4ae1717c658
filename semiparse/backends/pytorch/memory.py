"""How much memory a pass in PyTorch takes. The factors are measured, and err on the high side."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

from semiparse.backends.problem import Problem
from semiparse.deduction.program import Program

_INDEX_BYTES = 8


class _Terms(NamedTuple):
    """Of one sentence, counted once for each premise and once more for the product."""

    at_once: int  # In the largest step, at its largest width.
    in_all: int


def chart_entries(program: Program, longest: int, batch_size: int) -> int:
    symbols = *program.regions, *program.parts.values()
    return batch_size * sum(math.prod(program.shape(symbol, longest + 1)) for symbol in symbols)


def working_bytes(program: Program, problem: Problem, components: int = 1) -> int:
    """The tables, the lifted scores, the terms of a step, the plan, and what autograd saves."""
    batch_size, terms = len(problem.lengths), _terms(program, problem.longest + 1)
    value_bytes = problem.like.element_size() * components
    tables = chart_entries(program, problem.longest, batch_size) * value_bytes
    lifting = 2 * problem.dense_bytes * components
    # A product of two values of k components may take k log k numbers.
    step = 2 * terms.at_once * batch_size * value_bytes * components.bit_length()
    plan = _INDEX_BYTES * (terms.in_all + 3 * terms.at_once)
    saved = terms.in_all * batch_size * value_bytes * components.bit_length() if problem.needs_gradient else 0
    return 2 * tables + lifting + step + plan + saved


@lru_cache(maxsize=1024)
def _terms(program: Program, size: int) -> _Terms:
    at_once = in_all = 0
    for step in program.all_steps:
        factor, degree = step.growth
        terms = (len(step.premises) + 1) * factor * size**degree // math.factorial(degree)
        is_spread = step in program.steps and step.widths[1] == math.inf
        at_once, in_all = max(at_once, terms * degree // size if is_spread else terms), in_all + terms
    return _Terms(at_once, in_all)
