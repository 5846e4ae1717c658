"""Whether the rules derive some given trees, each a multiset of part entries.

Each tree is parsed with its own entries alone, each worth 1 or 0. While the best derivation is worth more
than the tree, it overuses some entries, and those are then worth 0. So the tree ends up either out of
reach or among the best derivations. Usually it is the only one; otherwise those few are searched.
"""

from __future__ import annotations

import math
from collections import Counter
from functools import partial

import numpy as np
import torch

from semiparse.backends.entries import (
    Entries,
    on_host,
    paired,
    same_trees,
    to_indicators,
    total_score,
    unravel_index,
)
from semiparse.backends.problem import Problem, Solver
from semiparse.backends.pytorch.inside import TensorChart
from semiparse.deduction.derivations import Entry
from semiparse.deduction.membership import derives
from semiparse.deduction.program import Program
from semiparse.semirings import MaxSemiring
from semiparse.utils.arrays import BoolArray


@torch.no_grad()
def derivable(
    program: Program, solver: Solver, problem: Problem, trees: Entries, wanted: BoolArray
) -> BoolArray:
    """Among those that are `wanted`. The problem has a length for each tree."""
    problem = problem.reserve(4 * problem.dense_bytes)
    counts = to_indicators(trees, problem.scores)
    # A part with no position, such as a gap penalty, is the likeliest to be overused.
    worth = {
        name: torch.full_like(part, bool(program.parts[name].position_axes)).masked_fill_(
            part == 0, -math.inf
        )
        for name, part in counts.items()
    }
    while True:
        best = solver.best_trees(problem.with_scores(worth), 1)
        excess = (best.scores[0] - total_score(worth, trees)).numpy(force=True)
        if not (wanted & (excess > 0)).any():
            break
        for name, used in to_indicators(best.entries, problem.scores).items():
            worth[name].masked_fill_(used > counts[name], 0)
    among_the_best = wanted & (excess == 0)
    found = among_the_best & same_trees(paired(on_host(best.entries), trees))
    for tree in np.flatnonzero(among_the_best & ~found).tolist():
        n, scores = int(problem.lengths[tree]), {name: part[tree, None] for name, part in worth.items()}
        alone = problem.with_scores(scores)._replace(lengths=problem.lengths[tree, None], longest=n)
        multiset = Counter(
            Entry(part, tuple(unravel_index(flat, program.shape(part, problem.size))))
            for name, part in program.parts.items()
            for flat in trees[name][tree].tolist()
            if flat >= 0
        )
        answer = derives(
            program, n, multiset, partial(TensorChart(program, alone, MaxSemiring()).on_host(), 0)
        )
        if answer is None:
            raise ValueError(
                f"tree {tree} cannot be checked, as too many derivations fit its counts: give each choice a "
                "part with a position, or declare the class with `exhaustive=True` to skip the check"
            )
        found[tree] = answer
    return found
