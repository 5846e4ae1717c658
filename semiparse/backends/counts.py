"""Score trees, and add their counts to dense tensors, in kernels. Each is the other's gradient.

A tree has few entries, so the dozens of tensor operations that would do the same cost more than a parse.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import vjp
from semiparse.backends.entries import TreeEntries, total_score
from semiparse.backends.launch import as_array
from semiparse.ir import F64, I64, Builder, DType
from semiparse.runtime.cpu import Arguments, compile_ir
from semiparse.utils.arrays import unravel_index
from semiparse.utils.tensors import large_zeros, needs_gradient
from semiparse.utils.torch_private import is_plain_backward


def score_trees(scores: Mapping[str, Tensor], trees: TreeEntries) -> Tensor:
    """(trees) float64: `total_score` on the CPU."""
    parts = [scores[name] for name in trees]
    return _TreeScores.apply(trees, *parts) if needs_gradient(parts) else _run(trees, scores)


def subtract_trees(
    scores: Mapping[str, Tensor], trees: TreeEntries, marginals: Mapping[str, Tensor]
) -> Tensor:
    """The trees' scores, without a gradient. Their counts are subtracted from the marginals in place."""
    return _run(trees, scores, marginals, np.full(len(next(iter(trees.values()))), -1.0))


class _TreeScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trees: TreeEntries, *parts: Tensor) -> Tensor:
        ctx.trees, ctx.shapes, ctx.like = trees, [part.shape for part in parts], parts[0].new_zeros(())
        return _run(trees, dict(zip(trees, parts, strict=True)))

    @staticmethod
    def backward(ctx: Any, *weights: Tensor) -> tuple[Tensor | None, ...]:
        shapes = dict(zip(ctx.trees, ctx.shapes, strict=True))
        if not is_plain_backward(*weights):
            return None, *vjp(
                lambda *parts: [total_score(dict(zip(shapes, parts, strict=True)), ctx.trees, torch.float64)],
                [ctx.like.expand(shape) for shape in ctx.shapes],
                weights,
            )
        wanted = [name for name, is_needed in zip(shapes, ctx.needs_input_grad[1:], strict=True) if is_needed]
        gradients = {name: large_zeros(ctx.like, *shapes[name]) for name in wanted}
        _run({name: ctx.trees[name] for name in wanted}, {}, gradients, np.array(weights[0].tolist(), F64))
        return None, *map(gradients.get, shapes)


def _run(
    trees: TreeEntries, scores: Mapping[str, Tensor], dense: Mapping[str, Tensor] = {}, weights: Any = None
) -> Tensor:
    """Sum each tree's `scores`, and add its counts times its weight to `dense`. Either may be empty."""
    totals, ranks = np.empty(len(next(iter(trees.values()))), F64), []
    arguments: Arguments = {"totals": totals, "weights": weights, "trees": len(totals)}
    for number, (name, flat) in enumerate(trees.items()):
        arrays = [as_array(each[name]) for each in (scores, dense) if each]
        values = flat, flat.shape[1], arrays[0], arrays[-1], arrays[-1].shape[0], *arrays[0].shape
        arguments.update(zip(_names(number, arrays[0].ndim), values, strict=True))
        ranks.append(arrays[0].ndim)
    _kernel(tuple(ranks), arrays[0].dtype, bool(scores), bool(dense))(1, arguments)
    return torch.from_numpy(totals)


@cache
def _names(number: int, rank: int) -> list[str]:
    names = "entries", "slots", "scores", "dense", "dense_rows", *(f"extent{axis}." for axis in range(rank))
    return [f"{name}{number}" for name in names]


@cache
def _kernel(
    ranks: tuple[int, ...], dtype: DType, reads: bool, writes: bool
) -> Callable[[int, Arguments], None]:
    """It has one task, as trees may share a row of a part."""
    b = Builder("tree_counts")
    totals, weights = b.array("totals", F64, rank=1), b.array("weights", F64, rank=1) if writes else None
    with b.loop("tree", 0, b.integer("trees") - 1) as tree:
        total = b.variable("total", 0.0, F64)
        for number, rank in enumerate(ranks):
            of_entries, slots, scores, dense, dense_rows, rows, *extents = _names(number, rank)
            entries = b.array(of_entries, I64, rank=2)
            with b.loop("slot", 0, b.integer(slots) - 1) as slot, b.if_(entries[tree, slot] >= 0):
                indices = unravel_index(entries[tree, slot], list(map(b.integer, extents)))
                if reads:
                    total.value += b.array(scores, dtype, rank)[tree % b.integer(rows), *indices].to(F64)
                if weights:
                    b.array(dense, dtype, rank).accumulate(
                        (tree % b.integer(dense_rows), *indices), weights[tree].to(dtype)
                    )
        totals[tree] = total.value
    return compile_ir(b.kernel).run
