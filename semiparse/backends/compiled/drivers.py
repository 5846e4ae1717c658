"""The entry points of the kernels. Each takes sentences from a shared queue and runs generated code on them.

These functions are compiled by Numba, so they keep to loops, numbers and arrays.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from semiparse.backends.compiled.lanes import pointer, rows, take_ticket
from semiparse.backends.compiled.layout import MARGIN
from semiparse.backends.compiled.options import ITEM_BITS

Function = Callable[..., Any]
Jit = Callable[[Function], Function]


def totals(jit: Jit, inside: Function, outside: Function | None, zero: float) -> Function:
    """The goal's value and, given an outside pass, its gradient."""
    with_gradient = outside is not None
    backward = outside or jit(_nothing)
    fill = jit(_fill)

    def run(batch: Any, values: Any, gradients: Any, chart: Any, flow: Any) -> bool:
        queue, order, lengths, chart_sizes, size, scores = batch
        while True:
            ticket = take_ticket(queue)
            if ticket >= len(order):
                return True
            b = order[ticket]
            sentence = lengths[b], size, rows(scores, b), pointer(chart), False, 0, 0, 0
            fill(pointer(chart), chart_sizes[b], zero)
            inside(sentence)
            values[b] = chart[MARGIN]
            if with_gradient:
                for part in range(len(gradients)):
                    fill(rows(gradients, b)[part], gradients[part].shape[1], 0.0)
                if values[b] != zero:
                    fill(pointer(flow), chart_sizes[b], 0.0)
                    flow[MARGIN] = 1
                    backward(sentence, pointer(flow), rows(gradients, b))

    return run


def trees(jit: Jit, inside: Function, options: Function, ranks: tuple[int, ...], sampling: bool) -> Function:
    """The k best trees, or k samples. It returns False if a tree needs more room than it was given.

    A derivation is a route: the option taken at each node, in the order of a depth-first walk. Any
    route but the best leaves a better one at some step and is greedy from there on. The chart gives
    the exact regret of leaving, so each walk ranks all its branches, and the next rank is known.
    """
    fill, flip_marks, rank_branch = jit(_fill), jit(_flip_marks), jit(_rank_branch)

    @jit
    def walk(sentence: Any, rank: int, entries: Any, b: int, scratch: Any) -> bool:
        terms, children, stack, filled, routes, regrets, origins = scratch
        parent, departure = origins[rank, 0], origins[rank, 1]
        fill(pointer(filled), len(filled), 0)
        stack[0], depth, step = 0, 1, 0
        while depth:
            if step == routes.shape[1]:
                return False
            depth -= 1
            count = options(sentence, stack[depth], pointer(terms), pointer(children))
            if sampling:
                for option in range(count):
                    terms[option] += np.random.gumbel(0.0, 1.0)
            choice = 0
            for option in range(1, count):
                if terms[option] > terms[choice]:
                    choice = option
            if not sampling and len(regrets) > 1:
                if step <= departure:
                    choice = origins[rank, 2] if step == departure else routes[parent, step]
                else:
                    for option in range(count):
                        regret = regrets[rank] + (terms[choice] - terms[option])
                        if option != choice and regret < regrets[-1] and rank + 1 < len(regrets):
                            rank_branch(regrets, origins, regret, rank, step, option)
                routes[rank, step] = choice
            step += 1
            for slot in range(children.shape[1]):
                child = children[choice, slot]
                if child > 0:
                    stack[depth] = child
                    depth += 1
                elif child < 0:
                    part = ~child & (2**ITEM_BITS - 1)
                    if filled[part] == entries.shape[3]:
                        return False
                    entries[part, rank, b, filled[part]] = ~child >> ITEM_BITS
                    filled[part] += 1
        return True

    def run(
        batch: Any, values: Any, entries: Any, seeds: Any, hamming: Any, chart: Any, scratch: Any
    ) -> bool:
        queue, order, lengths, chart_sizes, size, scores = batch
        gold, costs, marks, marks_per_part = hamming
        regrets, origins = scratch[5], scratch[6]
        while True:
            ticket = take_ticket(queue)
            if ticket >= len(order):
                return True
            b = order[ticket]
            n, charged = lengths[b], len(marks) > 0
            sentence = (
                n,
                size,
                rows(scores, b),
                pointer(chart),
                charged,
                pointer(costs),
                pointer(marks),
                marks_per_part,
            )
            flip_marks(marks, marks_per_part, gold, b, n, size, ranks, True)
            fill(pointer(chart), chart_sizes[b], -math.inf)
            inside(sentence)
            if sampling:
                np.random.seed(seeds[b])
            fill(pointer(regrets), len(regrets), 0.0 if sampling else math.inf)
            regrets[0], origins[0, 1] = 0.0, -1
            for rank in range(len(regrets)):
                values[rank, b] = chart[MARGIN] - regrets[rank]
                if math.isfinite(values[rank, b]) and not walk(sentence, rank, entries, b, scratch):
                    return False
            flip_marks(marks, marks_per_part, gold, b, n, size, ranks, False)

    return run


def _nothing(sentence: Any, flow: Any, gradients: Any) -> None:
    """Stands for the outside pass in a kernel that has none, so that the call to it can be typed."""


def _fill(memory: Any, count: int, value: float) -> None:
    for position in range(count):
        memory[position] = value


def _flip_marks(
    marks: Any, per_part: int, gold: Any, b: int, n: int, size: int, ranks: Any, on: bool
) -> None:
    """Set or clear the bit of each gold entry, where `Layout.mark_code` looks for it."""
    for part in range(len(gold)):
        for slot in range(gold.shape[2]):
            flat = gold[part, b, slot]
            if flat >= 0:
                row, scale, all_ones = 0, 1, 0
                for _ in range(ranks[part] - 1):
                    row += (flat % size + n) * scale
                    all_ones += scale
                    flat, scale = flat // size, scale * (2 * n + 1)
                position = MARGIN + part * per_part + (row - flat * all_ones) * (n + 1) + flat
                marks[position >> 3] = marks[position >> 3] | 1 << (position & 7) if on else 0


def _rank_branch(regrets: Any, origins: Any, regret: float, parent: int, step: int, option: int) -> None:
    """Insert a route into the sorted ranks after its parent's, pushing out the worst."""
    rank = len(regrets) - 1
    while rank > parent + 1 and regrets[rank - 1] > regret:
        regrets[rank] = regrets[rank - 1]
        for column in range(3):
            origins[rank, column] = origins[rank - 1, column]
        rank -= 1
    regrets[rank], origins[rank, 0], origins[rank, 1], origins[rank, 2] = regret, parent, step, option
