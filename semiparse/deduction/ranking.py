"""The k best derivations, given the best score of each entry."""

from __future__ import annotations

import heapq
import math
from collections.abc import Callable, Iterator
from functools import cache
from itertools import count
from typing import NamedTuple

from semiparse.deduction.derivations import GOAL_ENTRY, Entry, ways_to_derive
from semiparse.deduction.language import Part
from semiparse.deduction.program import Program


class _Way(NamedTuple):
    score: float
    parts: tuple[Entry, ...]
    items: tuple[Entry, ...]


class _Fork(NamedTuple):
    """A derivation that follows a better one up to some item, takes a worse way there, and then the best."""

    loss: float  # Against the best derivation.
    age: int  # It breaks ties.
    parts: tuple[Entry, ...]  # Those used so far.
    agenda: tuple[Entry, ...]  # It forks at the last of these.
    way: int


def best_derivations(
    program: Program, n: int, best_score: Callable[[Entry], float], k: int
) -> Iterator[tuple[float, tuple[Entry, ...]]]:
    """The score and the part entries of each, best first. There may be fewer than k."""

    @cache
    def ways(entry: Entry) -> list[_Way]:
        found = []
        for _, premises in ways_to_derive(program, entry, n):
            if (score := sum(map(best_score, premises))) > -math.inf:
                parts = tuple(each for each in premises if isinstance(each.symbol, Part))
                found.append(_Way(score, parts, tuple(each for each in premises if each not in parts)))
        return sorted(found, key=lambda way: -way.score)

    best, ages = best_score(GOAL_ENTRY), count()
    forks = [_Fork(0.0, next(ages), (), (GOAL_ENTRY,), 0)] if math.isfinite(best) else []
    for left in range(k, 0, -1):
        if not forks:
            return
        loss, _, parts, agenda, number = heapq.heappop(forks)
        while agenda:
            taken, *next_best = ways(agenda[-1])[number : number + 2]
            for way in next_best:
                heapq.heappush(
                    forks, _Fork(loss + taken.score - way.score, next(ages), parts, agenda, number + 1)
                )
            parts, agenda, number = parts + taken.parts, agenda[:-1] + taken.items, 0
        yield best - loss, parts
        if len(forks) > 2 * left:
            forks = heapq.nsmallest(left, forks)  # A sorted list is a heap.
