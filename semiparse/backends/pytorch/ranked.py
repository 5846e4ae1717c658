"""The k best trees: one max-plus chart on the device, and then a lazy search of it on the host."""

from __future__ import annotations

import math
from functools import partial

import numpy as np
import torch

from semiparse.backends.entries import ravel_index
from semiparse.backends.problem import Parses, Problem
from semiparse.backends.pytorch.inside import TensorChart
from semiparse.deduction.program import Program
from semiparse.deduction.ranking import best_derivations
from semiparse.semirings import MaxSemiring
from semiparse.utils.arrays import minus_ones

_BYTES_FOR_A_WORD = 64  # Of one tree, while it is held in Python's objects.


@torch.no_grad()
def ranked_trees(program: Program, problem: Problem, k: int) -> Parses:
    batch_size, size, longest = len(problem.lengths), problem.size, problem.longest
    problem = problem.reserve(k * batch_size * longest * _BYTES_FOR_A_WORD, trees=k)
    chart = TensorChart(program, problem, MaxSemiring())
    best_score = chart.on_host()
    scores = np.full((k, batch_size), -math.inf)
    scores[0] = chart.goal().numpy(force=True)
    flat: dict[str, dict[int, list[int]]] = {name: {} for name in program.parts}  # By part and tree.
    for sentence, n in enumerate(problem.lengths.tolist()):
        for rank, (score, parts) in enumerate(best_derivations(program, n, partial(best_score, sentence), k)):
            scores[rank, sentence] = score
            for part, indices in parts:
                position = ravel_index(indices, program.shape(part, size))
                flat[part.name].setdefault(rank * batch_size + sentence, []).append(position)
    entries = {}
    for name, trees in flat.items():
        entries[name] = minus_ones(k * batch_size, max(map(len, trees.values()), default=1))
        for tree, positions in trees.items():
            entries[name][tree, : len(positions)] = positions
    return Parses(problem.like.new_tensor(scores), entries)
