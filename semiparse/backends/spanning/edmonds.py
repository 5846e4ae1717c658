"""The best spanning tree in O(n²): the Chu-Liu-Edmonds algorithm, as implemented by Tarjan (1977).

Each group of words takes its best arc from outside. If those arcs close a cycle, the cycle is contracted to a
group, and an arc into it scores its gain over the arc that it replaces. With a single root, a group takes an
arc from the root only if it has no other, so only one group does (Gabow and Tarjan, 1984).

The k best trees take O(kn²) (Camerini, Fratta and Maffioli, 1980), by `emit_best_first`.
A subset of trees is given by the arcs that it requires and bans. Edmonds' algorithm finds its best tree, and
also what its second best loses, and an arc of the best that the second lacks. That arc splits the subset.
"""

from __future__ import annotations

import math

from semiparse.backends.spanning.elimination import HIGHEST_SCORE
from semiparse.codegen.kbest import emit_best_first
from semiparse.ir import BOOL, F64, I64, Builder, DType, Kernel, Lanes, Value, maximum, minimum, where

INSIDE = math.inf  # In a group's row, it marks the group's own words. A maximum over its members keeps it.
_UNSEEN, _ROOTED = 0, -1


_SHRINK = 2.0**-32  # Scores are scaled down, which is exact, so that no sum can overflow.


class Edmonds:
    """Groups 1 to n are the words, and cycles follow. `gains[g, h]` is the best arc from h into group g.

    The caller fills the words' rows, and `solve` leaves the tree in `heads`. A word's arc was chosen by the
    word itself, or by a group that the arc enters.
    """

    def __init__(self, b: Builder, n: Value) -> None:
        self.b, self.n = b, n
        self._first = b.integer("first")  # The first position that may head several words.
        self.gains = b.scratch("gains", F64, "cells", width=b.integer("width"))
        self._best = b.scratch("best", F64, "groups")
        self.heads, self._parent, self._chosen_by, self._path = (
            b.scratch(name, I64, "groups") for name in ("heads", "parent", "owner", "path")
        )
        self._last, self._roots = b.variable("last", 0), b.variable("roots", 0)

    def solve(self) -> Value:
        """Returns whether there is a tree."""
        b, path = self.b, self._path
        self._last.value, self._roots.value = self.n, 0
        with b.loop("word", 0, self.n) as word:
            self._parent[word], path[word] = word, _UNSEEN
        path[0] = _ROOTED
        with b.loop("start", 1, self.n) as start:
            group = b.variable("group", start)
            with b.while_(lambda: path[group.value] == _UNSEEN):
                b.poll_interrupt()
                path[group.value] = start
                self._choose(group.value)
                group.value = self._outermost(self.heads[group.value])
                with b.if_(path[group.value] == start):
                    group.value = self._contract(group.value)
        self._expand()
        return self._roots.value <= 1

    def rule_out_cycles(self) -> None:
        """After `solve`: mark each word's descendants as inside the group that chose its arc."""
        b = self.b
        b.barrier()
        with b.loop("h", 1, self.n) as h:
            above = b.variable("above", self.heads[h])
            with b.while_(lambda: above.value > 0):
                self.gains[self._chosen_by[above.value], h] = INSIDE
                above.value = self.heads[above.value]

    def loss_without(self, d: Value) -> Value:
        """After `rule_out_cycles`: the score that is lost if d's arc is replaced by the next best.

        Either the group that chose it takes another arc, or the cycle around that group is entered there.
        """
        b, group, head = self.b, self._chosen_by[d], self.heads[d]
        self.gains[group, head] = -math.inf
        b.barrier()
        loss, cycle = b.variable("loss", self._best[group] - self._best_gain(group)), self._parent[group]
        b.barrier()
        self.gains[group, head] = self._best[group]
        with b.if_(cycle != group):
            h = self.heads[cycle]
            loss.value = minimum(self.gains[cycle, h] - self._gain_in_parent(group, h), loss.value)
        return loss.value

    def _best_gain(self, group: Value) -> Value:
        """The highest gain of an arc from outside the group. With one root, from a word."""
        best = self.b.variable("best", -math.inf, F64, vector=True)
        with self.b.lane_loop("h", self._first, self.n) as (h, lanes):
            gain = self.gains[group, h + lanes]
            best.value = maximum(gain.where(lanes.mask() & (gain < INSIDE), -math.inf), best.value)
        return best.value.reduce_max()

    def _gain_in_parent(self, member: Value, h: Value | Lanes) -> Value:
        return self.gains[member, h] - self._best[member]

    def _choose(self, group: Value) -> None:
        b, best = self.b, self._best_gain(group)
        source = b.variable("source", 0.0, F64, vector=True)
        with b.lane_loop("h", self._first, self.n) as (h, lanes):
            is_best = lanes.mask() & (self.gains[group, h + lanes] == best)
            source.value = where(is_best, lanes.numbers().to(F64) + h.to(F64), source.value)
        self._best[group], self.heads[group] = best, source.value.reduce_max().to(I64)
        with b.if_(best == -math.inf):
            self._best[group], self.heads[group] = self.gains[group, 0], 0
            self._roots.value += where(self.gains[group, 0] > -math.inf, b.constant(1), 2)

    def _outermost(self, word: Value) -> Value:
        group = self.b.variable("outer", word)
        with self.b.while_(lambda: self._parent[group.value] != group.value):
            group.value = self._parent[group.value]
        return group.value

    def _contract(self, entry: Value) -> Value:
        """Contract the cycle through `entry` to a new group."""
        b, gains = self.b, self.gains
        self._last.value = cycle = self._last.value + 1
        self._parent[cycle], self._path[cycle] = cycle, _UNSEEN
        with b.lane_loop("h", 0, self.n) as (h, lanes):
            gains[cycle, h + lanes] = -math.inf
        member = b.variable("member", entry)
        with b.while_(lambda: member.value != cycle):
            with b.lane_loop("h", 0, self.n) as (h, lanes):
                gains[cycle, h + lanes] = maximum(
                    self._gain_in_parent(member.value, h + lanes), gains[cycle, h + lanes]
                )
            self._parent[member.value] = cycle
            member.value = self._outermost(self.heads[member.value])
        b.barrier()
        return cycle

    def _expand(self) -> None:
        """From the outside in, the arc into a cycle goes to the first member that gains as much by it."""
        b, entered = self.b, self.b.scratch("entered", BOOL, "groups")
        with b.loop("group", self._last.value, 1, -1) as group:
            cycle, self._chosen_by[group], entered[group] = self._parent[group], group, False
            h = self.heads[cycle]
            with b.if_(
                cycle != group, ~entered[cycle], self._gain_in_parent(group, h) >= self.gains[cycle, h]
            ):
                self.heads[group], self._chosen_by[group], entered[cycle] = h, self._chosen_by[cycle], True


def k_best_kernel(dtype: DType) -> Kernel:
    """Write `scores`, (trees, B) in float64, and the `entries` of each tree that exists."""
    subsets = _Subsets(dtype)
    b = subsets.b
    with b.loop("rank", 0, b.integer("trees") - 1) as rank:
        subsets.scores[rank, b.task] = -math.inf
    subsets.number[0] = subsets.rank[0] = 0
    emit_best_first(b, subsets)
    return b.kernel


def scratch_sizes(longest: int, trees: int) -> dict[str, int]:
    """The sizes of the scratch memory."""
    width, groups = longest + 1, 2 * longest
    return {"width": width, "groups": groups, "cells": groups * width, "subsets": 2 * trees}


class _Subsets:
    """Subset 0 has every tree. Split r makes subset 2r - 1, which requires an arc, and 2r, which bans it.

    So the best tree of subset 2r is new, and has rank r.
    """

    def __init__(self, dtype: DType) -> None:
        b = self.b = Builder("spanning_k_best", lanes=4)
        self.n, self.size = b.array("lengths", I64, rank=1)[b.task].named("n"), b.integer("size")
        self.arcs, self.graph = b.array("input0", dtype, rank=3, contiguous=True), Edmonds(b, self.n)
        self.scores, self.entries = b.array("scores", F64, rank=2), b.array("entries", I64, rank=3)
        # For each subset: the one it was split from, the rank of its best tree, and the word to split on.
        self.parent, self.rank, self.word = (
            b.scratch(name, I64, "subsets") for name in ("parent", "rank", "word")
        )
        # Of the current subset whose best tree has each rank.
        self.number = b.scratch("number", I64, "trees")

    def search(self, rank: Value, is_last: Value) -> Value:
        number, cost = self.number[rank], self.b.variable("cost", math.inf, F64)
        with self.b.if_(self._solve(number), ~is_last):
            cost.value = self._second_best_cost(number)
        return cost.value

    def split(self, parent: Value, rank: Value, cost: Value) -> None:
        requires, bans = 2 * rank - 1, 2 * rank
        self.parent[requires] = self.parent[bans] = self.number[parent]
        self.rank[requires], self.rank[bans] = parent, rank
        self.number[parent], self.number[rank] = requires, bans

    def _solve(self, number: Value) -> Value:
        """Returns whether the subset has a tree. If its best tree is a new one, it is written."""
        b, found = self.b, self.b.variable("found", False, BOOL)
        is_valid = self._read_scores()
        with b.if_(is_valid):
            self._restrict(number)
            found.value = self.graph.solve()
        with b.if_(~is_valid), b.loop("rank", 0, b.integer("trees") - 1) as rank:
            self.scores[rank, b.task] = math.nan
        with b.if_(found.value, number % 2 == 0):
            self._write(number // 2)
        return found.value

    def _second_best_cost(self, number: Value) -> Value:
        """Minus the second best score. It also records a word at which that tree differs from the best."""
        b, rank = self.b, self.rank[number]
        least = b.variable("least", math.inf, F64)
        self.graph.rule_out_cycles()
        with b.loop("d", 1, self.n) as d:
            # After a tie, Edmonds' algorithm may have found another best tree. That one is then the second.
            loss = where(self.graph.heads[d] == self._head(rank, d), self.graph.loss_without(d), 0.0)
            with b.if_(loss < least.value):
                least.value, self.word[number] = loss, d
        return least.value - self._total(rank)

    def _read_scores(self) -> Value:
        """Returns whether none is NaN or too high."""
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
        b, gains, subset = self.b, self.graph.gains, self.b.variable("subset", number)
        with b.while_(lambda: subset.value > 0):
            parent = self.parent[subset.value]
            d = self.word[parent]
            head, is_required = self._head(self.rank[parent], d), subset.value % 2 == 1
            with b.if_(~is_required):
                gains[d, head] = -math.inf
            with b.if_(is_required), b.loop("h", 0, self.n) as h, b.if_(h != head, h != d):
                gains[d, h] = -math.inf
            subset.value = parent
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
