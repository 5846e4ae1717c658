"""The best spanning tree, in n²: the algorithm of Chu and Liu, and of Edmonds, as Tarjan (1977) has it.

Each group of words takes its best arc from outside. Where those arcs close a cycle, the cycle becomes
a group, and an arc into it scores what it would gain over the arc that it replaces. With one root, a group
takes an arc from the root only if it has no other, and so only one group does (Gabow and Tarjan, 1984).
"""

from __future__ import annotations

import math

from semiparse.ir import BOOL, F64, I64, Builder, Lanes, Value, maximum, minimum, where

INSIDE = math.inf  # In a group's row, it marks the group's own words. A maximum over its members keeps it.
_UNSEEN, _ROOTED = 0, -1


class Contraction:
    """Groups 1 to n are the words, and cycles follow. `gains[g, h]` is the best arc from h into group g.

    The caller fills the words' rows, and then `solve` leaves the tree in `heads`. A word's arc was
    chosen by its owner: the word itself, or a group that the arc enters.
    """

    def __init__(self, b: Builder, n: Value) -> None:
        self.b, self.n = b, n
        self._first = b.integer("first")  # The first position that may head several words.
        self.gains = b.scratch("gains", F64, "cells", width=b.integer("width"))
        self._best = b.scratch("best", F64, "groups")
        self.heads, self._parent, self._owner, self._path = (
            b.scratch(name, I64, "groups") for name in ("heads", "parent", "owner", "path")
        )
        self._last, self._roots = b.variable("last", 0), b.variable("roots", 0)

    def solve(self) -> Value:
        """Whether there is a tree."""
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
        """After `solve`: the words below a word are no longer outside the group that chose its arc."""
        b = self.b
        b.barrier()
        with b.loop("h", 1, self.n) as h:
            above = b.variable("above", self.heads[h])
            with b.while_(lambda: above.value > 0):
                self.gains[self._owner[above.value], h] = INSIDE
                above.value = self.heads[above.value]

    def loss_without(self, d: Value) -> Value:
        """After `rule_out_cycles`: what the tree loses if d's arc is swapped for the next best.

        Either its owner takes an arc from another word, or the cycle around the owner is entered there.
        """
        b, group, head = self.b, self._owner[d], self.heads[d]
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
        """A new group, of the cycle through `entry`."""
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
            cycle, self._owner[group], entered[group] = self._parent[group], group, False
            h = self.heads[cycle]
            with b.if_(
                cycle != group, ~entered[cycle], self._gain_in_parent(group, h) >= self.gains[cycle, h]
            ):
                self.heads[group], self._owner[group], entered[cycle] = h, self._owner[cycle], True
