"""Score trees, and add their counts to dense tensors, in kernels. Each is the other's gradient.

A tree has few entries, so the dozens of tensor operations that would do the same cost more than a parse.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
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
    return _TreeScores.apply(trees, *parts) if needs_gradient(parts) else _scores_of(trees, parts)


def add_counts(dense: Mapping[str, Tensor], trees: TreeEntries, weights: np.ndarray) -> None:
    """Add each tree's counts, times its float64 weight, in place."""
    _run([dense[name] for name in trees], trees, weights, adds=True)


class _TreeScores(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, trees: TreeEntries, *parts: Tensor) -> Tensor:
        ctx.trees, ctx.shapes, ctx.like = trees, [part.shape for part in parts], parts[0].new_zeros(())
        return _scores_of(trees, parts)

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
        add_counts(gradients, {name: ctx.trees[name] for name in wanted}, np.array(weights[0].tolist(), F64))
        return None, *map(gradients.get, shapes)


def _scores_of(trees: TreeEntries, parts: Sequence[Tensor]) -> Tensor:
    totals = np.empty(len(next(iter(trees.values()))), F64)
    _run(parts, trees, totals, adds=False)
    return torch.from_numpy(totals)


def _run(parts: Sequence[Tensor], trees: TreeEntries, by_tree: np.ndarray, adds: bool) -> None:
    arguments: Arguments = {"by_tree": by_tree, "trees": len(by_tree)}
    for number, (part, flat) in enumerate(zip(parts, trees.values(), strict=True)):
        values = flat, flat.shape[1], as_array(part), *part.shape
        arguments.update(zip(_names(number, part.ndim), values, strict=True))
    _kernel(tuple(part.ndim for part in parts), arguments["part0"].dtype, adds)(1, arguments)


@cache
def _names(number: int, axes: int) -> list[str]:
    return [f"{name}{number}" for name in ("entries", "slots", "part", *(f"extent{x}." for x in range(axes)))]


@cache
def _kernel(ranks: tuple[int, ...], dtype: DType, adds: bool) -> Callable[[int, Arguments], None]:
    """It has one task, as trees may share a row of a part."""
    b = Builder("add_counts" if adds else "score_trees")
    by_tree = b.array("by_tree", F64, rank=1)
    with b.loop("tree", 0, b.integer("trees") - 1) as tree:
        total = b.variable("total", 0.0, F64)
        for number, rank in enumerate(ranks):
            of_entries, slots, of_part, *shape = _names(number, rank)
            entries, part = b.array(of_entries, I64, rank=2), b.array(of_part, dtype, rank)
            rows, *extents = map(b.integer, shape)
            with b.loop("slot", 0, b.integer(slots) - 1) as slot, b.if_(entries[tree, slot] >= 0):
                entry = tree % rows, *unravel_index(entries[tree, slot], extents)
                if adds:
                    part.accumulate(entry, by_tree[tree].to(dtype))
                else:
                    total.value += part[entry].to(F64)
        if not adds:
            by_tree[tree] = total.value
    return compile_ir(b.kernel).run
