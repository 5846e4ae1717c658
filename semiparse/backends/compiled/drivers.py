"""The kernels' entry points. Each takes sentences from a shared queue and calls generated functions on them.

Numba compiles a driver once for all structures, so it keeps to loops, numbers and arrays. Branches
on a driver's options are dropped before compiling.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit
from numba.extending import register_jitable

from semiparse.backends.compiled.layout import FLOW, GOLD, MARGIN
from semiparse.backends.compiled.scalars import SYMBOL_BITS, call, clear, pointer, row, symbol_of, take_ticket

Driver = Callable[..., bool]


def totals(with_gradient: bool) -> Driver:
    """The goal's value and, if wanted, its gradient."""

    def run(batch: Any, functions: Any, chart: Any, values: Any, flow: Any, size: int) -> bool:
        queue, order, upcoming, records = batch
        while True:
            ticket = take_ticket(queue)
            if ticket >= len(order):
                return True
            b = order[ticket]
            record, memory = row(records, b), pointer(chart)
            call(functions[0], (record, memory, row(records, upcoming[ticket]), memory, record))  # No costs.
            values[b] = chart[MARGIN]
            if with_gradient:
                call(functions[1], (record, memory, pointer(flow), size))

    return run


def trees(sampling: bool, ranking: bool, charged: bool) -> Driver:
    """The best tree, the k best, or k samples. It returns False if a tree needs more room than it has.

    A derivation is a route: the option taken at each node of a depth-first walk. Any route but the
    best branches off a better one and is greedy from there on. The chart gives the exact regret of
    each branch, so once a route has been walked, the next in rank is known.
    """

    @njit(inline="always")
    def walk(options: int, sentence: Any, scratch: Any, ranks: Any, entries: Any, rank: int, b: int) -> bool:
        terms, children, stack, filled = scratch
        for part in range(len(filled)):
            filled[part] = 0
        stack[0], depth, step = 0, 1, 0
        while depth:
            if (step + 1) * children.shape[1] >= len(stack):
                return False
            depth -= 1
            count = call(options, (*sentence, stack[depth], pointer(terms), pointer(children)))
            choice, best = 0, -math.inf
            for option in range(count):
                term = terms[option]
                if sampling:
                    term += np.random.gumbel(0.0, 1.0)
                if term > best:
                    choice, best = option, term
            if ranking:
                choice = _follow_route(ranks, rank, step, terms, count, choice)
            step += 1
            for slot in range(children.shape[1]):
                child = children[choice, slot]
                if child > 0:
                    stack[depth] = child
                    depth += 1
                elif child < 0:
                    part = symbol_of(~child)
                    if filled[part] == entries.shape[3]:
                        return False
                    entries[part, rank, b, filled[part]] = ~child >> SYMBOL_BITS
                    filled[part] += 1
        return True

    def run(
        batch: Any,
        functions: Any,
        chart: Any,
        results: Any,
        hamming: Any,
        scratch: Any,
        ranks: Any,
        seeds: Any,
    ) -> bool:
        (queue, order, upcoming, records), (values, entries), (gold, costs, bits) = batch, results, hamming
        while True:
            ticket = take_ticket(queue)
            if ticket >= len(order):
                return True
            b = order[ticket]
            sentence = row(records, b), pointer(chart), pointer(costs), pointer(bits)
            if charged:
                _mark_gold(bits, gold, records, b)
            call(functions[0], (*sentence[:2], row(records, upcoming[ticket]), *sentence[2:]))
            if sampling:
                np.random.seed(seeds[b])
            for rank in range(len(values)):
                values[rank, b] = chart[MARGIN]
                if ranking:
                    values[rank, b] -= _regret(ranks, rank)
                if not math.isfinite(values[rank, b]):
                    continue
                if not walk(functions[1], sentence, scratch, ranks, entries, rank, b):
                    return False

    return run


@register_jitable
def _mark_gold(bits: Any, gold: Any, records: Any, b: int) -> None:
    """Set the bit of each gold entry, and no other."""
    clear(pointer(bits), records[b, 0, 2] // 8 + 1)
    parts = len(gold)
    for part in range(parts):
        first_row = records.shape[1] - 3 * parts + part
        for slot in range(gold.shape[2]):
            flat, position = gold[part, b, slot], records[b, first_row + GOLD * parts, 0]
            if flat >= 0:
                for column in range(1, records.shape[2]):
                    stride = records[b, first_row + FLOW * parts, column]
                    if stride:
                        position += flat // stride * records[b, first_row + GOLD * parts, column]
                        flat %= stride
                bits[position >> 3] |= 1 << (position & 7)


@register_jitable
def _regret(ranks: Any, rank: int) -> float:
    """How far a route falls short of the best. Rank 0 starts a sentence's ranking afresh."""
    regrets, branches, _ = ranks
    if rank == 0:
        for later in range(len(regrets)):
            regrets[later] = math.inf
        regrets[0], branches[0, 1] = 0.0, -1
    return regrets[rank]


@register_jitable
def _follow_route(ranks: Any, rank: int, step: int, terms: Any, count: int, greedy: int) -> int:
    """The option that a route takes at this step. Past its branch point, each other option is ranked."""
    regrets, branches, routes = ranks  # A branch is a parent's rank, a step and the option taken there.
    if step <= branches[rank, 1]:
        routes[rank, step] = (
            branches[rank, 2] if step == branches[rank, 1] else routes[branches[rank, 0], step]
        )
        return routes[rank, step]
    for option in range(count):
        regret, place = regrets[rank] + (terms[greedy] - terms[option]), len(regrets) - 1
        if option != greedy and place > rank and regret < regrets[place]:
            while place > rank + 1 and regrets[place - 1] > regret:
                regrets[place] = regrets[place - 1]
                for column in range(3):
                    branches[place, column] = branches[place - 1, column]
                place -= 1
            regrets[place], branches[place, 0], branches[place, 1], branches[place, 2] = (
                regret,
                rank,
                step,
                option,
            )
    routes[rank, step] = greedy
    return greedy
