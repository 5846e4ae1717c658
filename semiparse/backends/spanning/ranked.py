"""The k best spanning trees, in k n² (Camerini, Fratta and Maffioli, 1980).

A class of trees is given by the arcs that it requires and bans. The contraction that finds its best
tree also tells what the second best loses, and an arc of the best that the second lacks. The class with
the highest second is split on that arc. One half keeps the old best, and the other's best is the next tree.
"""

from __future__ import annotations

import math

from semiparse.backends.spanning.contraction import INSIDE, Contraction
from semiparse.backends.spanning.graph import HIGHEST_SCORE
from semiparse.ir import BOOL, F64, I64, Builder, DType, Kernel, Value, minimum, where
from semiparse.ir.heap import Heap

_SHRINK = 2.0**-32  # Scores are shrunk as they are read, which is exact, so that no sum can overflow.


def ranked_kernel(dtype: DType) -> Kernel:
    """It writes `scores`, (trees, B) in float64, and the `entries` of each tree that exists."""
    ranking = _Ranking(dtype)
    b, last = ranking.b, 2 * (ranking.b.integer("trees") - 1)
    with b.loop("rank", 0, b.integer("trees") - 1) as rank:
        ranking.scores[rank, b.task] = -math.inf
    number, going = b.variable("number", 0), b.variable("going", True, BOOL)
    with b.while_(lambda: going.value):
        with b.if_(ranking.solve(number.value), number.value < last):
            ranking.offer(number.value)
        number.value += 1
        with b.if_(number.value % 2 == 1):
            going.value = (number.value < last) & (ranking.offers.count.value > 0)
            with b.if_(going.value):
                ranking.split(number.value)
    return b.finish()


def room(longest: int, trees: int) -> dict[str, int]:
    """The sizes of the scratch memory."""
    width, groups = longest + 1, 2 * longest
    return {"width": width, "groups": groups, "cells": groups * width, "classes": 2 * trees}


class _Ranking:
    """Class 0 has every tree. A split makes an odd class, which requires an arc, and the next, which bans it.

    The best tree of class 2r has rank r.
    """

    def __init__(self, dtype: DType) -> None:
        b = self.b = Builder("spanning_ranked", lanes=4)
        self.n, self.size = b.array("lengths", I64, rank=1)[b.task].named("n"), b.integer("size")
        self.arcs, self.graph = b.array("input0", dtype, rank=3, contiguous=True), Contraction(b, self.n)
        self.scores, self.entries = b.array("scores", F64, rank=2), b.array("entries", I64, rank=3)
        # Of each class: the one it was split from, the rank of its best tree, and the word it would split on.
        self.whole, self.rank, self.word = (
            b.scratch(name, I64, "classes") for name in ("whole", "rank", "word")
        )
        self.offers = Heap(b, "offers", size="classes")
        self.rank[0] = 0

    def solve(self, number: Value) -> Value:
        """Whether the class has a tree. If that is a new one, it is written down."""
        b, found = self.b, self.b.variable("found", False, BOOL)
        is_clean = self._read_scores()
        with b.if_(is_clean):
            self._restrict(number)
            found.value = self.graph.solve()
        with b.if_(~is_clean), b.loop("rank", 0, b.integer("trees") - 1) as rank:
            self.scores[rank, b.task] = math.nan
        with b.if_(found.value, number % 2 == 0):
            self._write(number // 2)
        return found.value

    def offer(self, number: Value) -> None:
        b, rank = self.b, self.rank[number]
        least = b.variable("least", math.inf, F64)
        self.graph.rule_out_cycles()
        with b.loop("d", 1, self.n) as d:
            # After a tie, the contraction may have found another best tree. That one is then the second.
            loss = where(self.graph.heads[d] == self._head(rank, d), self.graph.loss_without(d), 0.0)
            with b.if_(loss < least.value):
                least.value, self.word[number] = loss, d
        with b.if_(least.value < math.inf):
            self.offers.push(least.value - self._total(rank), number)

    def split(self, number: Value) -> None:
        _, whole = self.offers.pop()
        self.whole[number] = self.whole[number + 1] = whole
        self.rank[number], self.rank[number + 1] = self.rank[whole], (number + 1) // 2

    def _read_scores(self) -> Value:
        """Whether none is NaN or too high."""
        b, gains = self.b, self.graph.gains
        faults = b.variable("faults", 0.0, F64, vector=True)
        b.barrier()
        with b.loop("d", 1, self.n) as d, b.lane_loop("h", 0, self.n) as (h, lanes):
            score = self.arcs[b.task, h + lanes, d].to(F64)
            is_arc = lanes.mask() & (lanes.numbers().to(I64) != d - h)
            faults.value = where(is_arc & ~(score < HIGHEST_SCORE), 1.0, faults.value)
            gains[d, h + lanes] = where(is_arc, score * _SHRINK, INSIDE)
        b.barrier()
        return faults.value.reduce_max() == 0.0

    def _restrict(self, number: Value) -> None:
        b, gains, part = self.b, self.graph.gains, self.b.variable("part", number)
        with b.while_(lambda: part.value > 0):
            whole = self.whole[part.value]
            d = self.word[whole]
            head, is_required = self._head(self.rank[whole], d), part.value % 2 == 1
            with b.if_(~is_required):
                gains[d, head] = -math.inf
            with b.if_(is_required), b.loop("h", 0, self.n) as h, b.if_(h != head, h != d):
                gains[d, h] = -math.inf
            part.value = whole
        b.barrier()

    def _write(self, rank: Value) -> None:
        b = self.b
        with b.loop("d", 1, self.n) as d:
            self.entries[rank, b.task, d - 1] = self.graph.heads[d] * self.size + d
        self.scores[rank, b.task] = self._total(rank) / _SHRINK
        with b.if_(rank > 0):  # Rounding must not put tied trees out of order.
            self.scores[rank, b.task] = minimum(self.scores[rank, b.task], self.scores[rank - 1, b.task])

    def _head(self, rank: Value, d: Value) -> Value:
        return self.entries[rank, self.b.task, d - 1] // self.size

    def _total(self, rank: Value) -> Value:
        total = self.b.variable("total", 0.0, F64)
        with self.b.loop("d", 1, self.n) as d:
            total.value += self.arcs[self.b.task, self._head(rank, d), d].to(F64) * _SHRINK
        return total.value
