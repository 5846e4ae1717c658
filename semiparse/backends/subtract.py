"""Score one tree for each sentence, and subtract its counts from the marginals, in one kernel.

A tree has few entries, so the dozens of tensor operations that would do the same cost more than a parse.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries
from semiparse.backends.launch import as_array, kernel_dtype
from semiparse.backends.problem import ByPart, Problem
from semiparse.ir import F64, I64, Builder, DType
from semiparse.runtime.cpu import Arguments, compile_ir
from semiparse.utils.arrays import unravel_index


def subtract_trees(problem: Problem, trees: TreeEntries, marginals: ByPart) -> Tensor:
    """(B) float64, the trees' scores. The marginals, (B, ...) on the CPU, are changed in place."""
    totals, ranks = np.empty(len(problem.lengths), F64), []
    arguments: Arguments = {"totals": totals}
    for number, (name, flat) in enumerate(trees.items()):
        rows, *shape = (scores := problem.scores[name]).shape
        ranks.append(len(shape))
        arguments |= {
            f"entries{number}": flat,
            f"slots{number}": flat.shape[1],
            f"scores{number}": as_array(scores),
            f"rows{number}": rows,
            f"marginals{number}": as_array(marginals[name]),
            **{f"extent{number}.{axis}": extent for axis, extent in enumerate(shape)},
        }
    _kernel(tuple(ranks), kernel_dtype(problem))(len(totals), arguments)
    return torch.from_numpy(totals)


@cache
def _kernel(ranks: tuple[int, ...], dtype: DType) -> Callable[[int, Arguments], None]:
    b = Builder("subtract_trees")
    total = b.variable("total", 0.0, F64)
    for number, rank in enumerate(ranks):
        entries, row = b.array(f"entries{number}", I64, rank=2), b.task % b.integer(f"rows{number}")
        scores, marginals = (b.array(f"{name}{number}", dtype, rank + 1) for name in ("scores", "marginals"))
        extents = [b.integer(f"extent{number}.{axis}") for axis in range(rank)]
        with b.loop("slot", 0, b.integer(f"slots{number}") - 1) as slot, b.if_(entries[b.task, slot] >= 0):
            indices = unravel_index(entries[b.task, slot], extents)
            total.value += scores[row, *indices].to(F64)
            marginals.accumulate((b.task, *indices), -1.0)
    b.array("totals", F64, rank=1)[b.task] = total.value
    return compile_ir(b.kernel).run
