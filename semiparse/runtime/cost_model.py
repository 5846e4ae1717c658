"""Estimate a kernel's running time. It only decides how many threads to use.

Each loop with run-time bounds counts as n iterations, which overestimates one over a bounded distance.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from semiparse.ir.nodes import Kernel, Node, Op

_ACCESSES = (Op.LOAD, Op.STORE, Op.ACCUMULATE)
_PER_SCATTERED_LANE = 4  # Each lane has its own instructions, and waits for its own cache line.
_PER_BACKTRACE = 4  # A backtrace visits about one cell in n, but is not vectorised.


def estimate_cost(kernel: Kernel) -> dict[int, float]:
    """For each depth d, the instructions in one iteration of d nested loops with run-time bounds."""
    cost = defaultdict[int, float](float)

    def add(body: Sequence[Node], depth: int, times: float) -> None:
        for node in body:
            cost[depth] += times * _instructions(node, kernel.lanes)
            if node.op is Op.LOOP:
                first, last, step = node.inputs
                if first.op is last.op is Op.CONSTANT:
                    add(node.body, depth, times * ((last.attribute - first.attribute) // step.attribute + 1))
                elif node.iterations is not None:
                    add(node.body, depth, times * node.iterations)
                else:
                    add(node.body, depth + 1, times / abs(step.attribute))
            elif not (node.op is Op.IF and node.attribute):
                add(node.body, depth, times)

    add(kernel.body, 0, 1.0)
    return {depth: float(count) for depth, count in cost.items()}


def as_words(n: Any, m: Any = None) -> Any:
    """For two sequences, the length of a sentence that has as many spans as they have pairs of positions."""
    return n if m is None else (2 * n * (m + 1)) ** 0.5


def instructions_for(cost: Mapping[int, float], n: Any, backtraces: int) -> Any:
    """For a sentence of n words, or for each length in an array. d nested loops make nᵈ/d! iterations."""
    inside = sum([count * n**depth / math.factorial(depth) for depth, count in cost.items()])
    return inside + _PER_BACKTRACE * backtraces * inside / n


def _instructions(node: Node, lanes: int) -> int:
    """Variables live in registers, and address arithmetic is mostly hoisted out of loops: both are free."""
    if node.op in _ACCESSES:
        _, *by_lane = node.inputs[1 if node.op is Op.LOAD else 2 :]
        is_scattered = by_lane and (by_lane[0].op is not Op.CONSTANT or len(by_lane) > 3)
        return lanes * _PER_SCATTERED_LANE if is_scattered else 1
    return node.type is not None and node.dtype.kind == "f" and node.op is not Op.GET
