"""The k best trees, by Lawler's (1972) method.

The trees found so far divide all trees into subsets, each with one of them as its best. A priority queue
holds the second best of each subset. The best of those is the next tree, and splits its subset in two.
`emit_best_first` is that loop, for derivations here and for spanning trees in `backends/spanning`.
"""

from __future__ import annotations

import math
from typing import Protocol

from semiparse.codegen.backtrace import Backtrace
from semiparse.codegen.context import KernelContext
from semiparse.ir import BOOL, F64, Builder, Operand, Value, where
from semiparse.ir.heap import Heap
from semiparse.semirings.algebra import Element


class Subsets(Protocol):
    """A subset is known by the rank of its best tree. At first, subset 0 has every tree."""

    def search(self, rank: Value, is_last: Value) -> Value:
        """Write the subset's best tree. Return the cost of its second best, or inf if it has none.

        If the tree `is_last` of those wanted, that cost is not used.
        """

    def split(self, parent: Value, rank: Value, cost: Value) -> None:
        """Divide the subset `parent`, so that its second best tree is the best of the new subset `rank`."""


def emit_best_first(b: Builder, subsets: Subsets) -> None:
    """Enumerate as many trees as the integer `trees` says, in order of increasing cost."""
    queue, last = Heap(b, "queue", size="trees"), b.integer("trees") - 1
    parent, rank, more = b.variable("parent", 0), b.variable("rank", 0), b.variable("more", True, BOOL)
    with b.while_(lambda: more.value):
        is_last = rank.value == last
        skips_parent = (rank.value == 0) | is_last
        with b.loop("half", skips_parent.to(b.index), 1) as half:  # A loop, so that `search` is emitted once.
            subset = where(half == 0, parent.value, rank.value)
            cost = subsets.search(subset, is_last)
            with b.if_(cost < math.inf):
                queue.push(cost, subset)
        more.value = ~is_last & (queue.count.value > 0)
        with b.if_(more.value):
            cost, parent.value = queue.pop()
            rank.value += 1
            subsets.split(parent.value, rank.value, cost)


def emit_k_best_trees(context: KernelContext) -> None:
    """Write `scores`, (trees, B), and the entries of each tree whose score is finite."""
    b = context.b
    (best,) = context.algebra.lower(context.goal)
    derivations = _Derivations(context, best)
    with b.loop("rank", 0, b.integer("trees") - 1) as rank:
        derivations.scores[rank, context.sentence] = best.where(rank == 0, best - math.inf)  # NaN stays NaN.
    derivations.add(0, parent=0, sidetrack=-1, cost=0.0)
    emit_best_first(b, derivations)


class _Derivations:
    """`Subsets` of derivations, each held as a list of sidetracks (Eppstein, 1998).

    A backtrace numbers the terms that it sees. A derivation follows its parent up to one number, takes that
    worse term, which is its *sidetrack*, and then only best terms. The chart gives a sidetrack's exact loss.
    """

    def __init__(self, context: KernelContext, best: Value) -> None:
        b = self._b = context.b
        self._best, self._backtrace, self._selector = best, Backtrace(context), _SidetrackSelector(b)
        self._sentence = context.sentence
        self.scores = b.array("scores", best.dtype, rank=2)
        # By rank. A cost is relative to the best derivation, and a loss to this one.
        self._parent, self._sidetrack = (b.scratch(x, b.index, "trees") for x in ("parent", "sidetrack"))
        self._cost = b.scratch("cost", F64, "trees")
        self._next_sidetrack = b.scratch("next_sidetrack", b.index, "trees")
        self._next_loss = b.scratch("next_loss", F64, "trees")

    def add(self, rank: Operand, parent: Operand, sidetrack: Operand, cost: Operand) -> None:
        self._parent[rank], self._sidetrack[rank], self._cost[rank] = parent, sidetrack, cost
        self._next_sidetrack[rank], self._next_loss[rank] = -1, -1.0

    def search(self, rank: Value, is_last: Value) -> Value:
        b, selector, cost = self._b, self._selector, self._b.variable("cost", math.inf, F64)
        with b.if_(abs(self.scores[rank, self._sentence]) < math.inf):
            selector.reset(self._next_loss[rank], self._next_sidetrack[rank])
            ancestor = b.variable("ancestor", rank)
            with b.while_(lambda: ancestor.value > 0):
                selector.push(self._sidetrack[ancestor.value])
                ancestor.value = self._parent[ancestor.value]
            self._backtrace.emit(selector, rank)
            self._next_loss[rank], self._next_sidetrack[rank] = selector.cheapest
            cost.value = self._cost[rank] + self._next_loss[rank]
        return cost.value

    def split(self, parent: Value, rank: Value, cost: Value) -> None:
        self.add(rank, parent, self._next_sidetrack[parent], cost)
        self.scores[rank, self._sentence] = (self._best.to(F64) - cost).to(self._best.dtype)


class _SidetrackSelector:
    """Follows a derivation's sidetracks. After the last, it looks for the cheapest one not yet used."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._stack, self._depth = b.scratch("sidetracks", b.index, "trees"), b.variable("depth", 0)
        self._number, self._total = b.variable("term_number", 0), b.variable("total", 0.0, F64)
        self._found, self._is_searching = (
            b.variable("found", False, BOOL),
            b.variable("searching", False, BOOL),
        )
        self._used_loss, self._used_number = b.variable("used_loss", 0.0, F64), b.variable("used_number", 0)
        self._best_loss, self._best_number = b.variable("best_loss", 0.0, F64), b.variable("best_number", 0)

    @property
    def cheapest(self) -> tuple[Value, Value]:
        """After a backtrace: the loss and the number of that sidetrack."""
        return self._best_loss.value, self._best_number.value

    def reset(self, used_loss: Value, used_number: Value) -> None:
        """Sidetracks are used in order of (loss, number), so all up to this pair have been."""
        self._number.value, self._depth.value, self._best_loss.value = 0, 0, math.inf
        self._used_loss.value, self._used_number.value = used_loss, used_number
        self._stack[0] = -1

    def push(self, sidetrack: Value) -> None:
        """Add a sidetrack to follow before those already pushed."""
        self._depth.value += 1
        self._stack[self._depth.value] = sidetrack

    def start(self, total: Element) -> None:
        self._total.value, self._found.value = total[0].to(F64), False
        self._is_searching.value = self._depth.value == 0

    def accepts(self, term: Element) -> Value:
        number, loss = self._number.value, self._total.value - term[0].to(F64)
        is_sidetrack = number == self._stack[self._depth.value]
        is_accepted = is_sidetrack | (~self._found.value & (loss <= 0.0))
        self._number.value, self._found.value = number + 1, self._found.value | is_accepted
        self._depth.value -= is_sidetrack.to(self._b.index)
        used_loss = self._used_loss.value
        is_unused = (loss > used_loss) | ((loss == used_loss) & (number > self._used_number.value))
        with self._b.if_(self._is_searching.value, ~is_accepted, is_unused, loss < self._best_loss.value):
            self._best_loss.value, self._best_number.value = loss, number
        return is_accepted
