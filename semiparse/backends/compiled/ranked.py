"""The k best trees of each sentence, in k log k.

A walk numbers the ways that it hears of. Every tree but the best follows a better one, its parent, up
to one such number, forks there, and takes the best ways from then on. The chart tells exactly what a
fork loses. So each tree that has been found offers its cheapest unused fork, and the cheapest offer
is the next tree. That tree and its parent are then walked, to find what each offers next.
"""

from __future__ import annotations

import math

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.walk import Walk
from semiparse.deduction.program import Program
from semiparse.ir import BOOL, F64, I64, Builder, Kernel, Operand, Value, where
from semiparse.ir.heap import Heap
from semiparse.semirings.algebra import Element
from semiparse.semirings.max_plus import MaxPlus


def ranked_kernel(program: Program, algebra: MaxPlus, charged: bool, lanes: int | None = None) -> Kernel:
    """It writes `scores`, (trees, B), and the entries of each tree whose score is finite."""
    inside = Inside("ranked", program, algebra, lanes, charged)
    b, walk = inside.b, Walk(inside)
    (best,) = algebra.lower(inside.chart.goal)
    scores, last = b.array("scores", algebra.dtype, rank=2), b.integer("trees") - 1
    with b.loop("rank", 0, last) as rank:  # Until a tree is found, there is none.
        scores[rank, b.task] = best.where(rank == 0, best - math.inf)
    found, offers, chooser = _Found(b), Heap(b, "offers", size="trees"), _Forking(b)
    parent, tree = b.variable("parent", 0), b.variable("tree", 0)
    going = b.variable("going", abs(best) < math.inf)
    found.add(0, parent=0, fork=-1, loss=0.0)
    with b.while_(lambda: going.value):
        with b.loop("turn", (tree.value == 0).to(I64), 1) as turn:
            walked = where(turn == 0, parent.value, tree.value)
            chooser.start(found, walked)
            walk.follow(chooser, walked)
            found.offer_loss[walked], found.offer_fork[walked] = chooser.offer
            loss = found.loss[walked] + found.offer_loss[walked]
            with b.if_(loss < math.inf):
                offers.push(loss, walked)
        going.value = (tree.value < last) & (offers.count.value > 0)
        with b.if_(going.value):
            loss, parent.value = offers.pop()
            tree.value += 1
            found.add(tree.value, parent.value, found.offer_fork[parent.value], loss)
            scores[tree.value, b.task] = score = (best.to(F64) - loss).to(algebra.dtype)
            going.value = score > -math.inf
    return b.finish()


class _Found:
    """The trees so far, by rank."""

    def __init__(self, b: Builder) -> None:
        self.parent, self.fork = b.scratch("parent", I64, "trees"), b.scratch("fork", I64, "trees")
        self.loss = b.scratch("loss", F64, "trees")  # Against the best tree.
        # Its latest offer, and what that loses against the tree itself.
        self.offer_fork = b.scratch("offer_fork", I64, "trees")
        self.offer_loss = b.scratch("offer_loss", F64, "trees")

    def add(self, tree: Operand, parent: Operand, fork: Operand, loss: Operand) -> None:
        self.parent[tree], self.fork[tree], self.loss[tree] = parent, fork, loss
        self.offer_fork[tree], self.offer_loss[tree] = -1, -1.0


class _Forking:
    """It takes a tree's forks, and looks past the last of them for the cheapest that is not yet offered."""

    def __init__(self, b: Builder) -> None:
        self._b = b
        self._forks, self._forks_left = b.scratch("forks", I64, "trees"), b.variable("forks_left", 0)
        self._way, self._total = b.variable("way", 0), b.variable("total", 0.0, F64)
        self._settled, self._free = b.variable("settled", False, BOOL), b.variable("free", False, BOOL)
        self._old_loss, self._old_fork = b.variable("old_loss", 0.0, F64), b.variable("old_fork", 0)
        self._new_loss, self._new_fork = b.variable("new_loss", 0.0, F64), b.variable("new_fork", 0)

    @property
    def offer(self) -> tuple[Value, Value]:
        return self._new_loss.value, self._new_fork.value

    def start(self, found: _Found, tree: Value) -> None:
        self._way.value, self._forks_left.value, self._new_loss.value = 0, 0, math.inf
        self._old_loss.value, self._old_fork.value = found.offer_loss[tree], found.offer_fork[tree]
        self._forks[0], ancestor = -1, self._b.variable("ancestor", tree)  # A stack, with the first on top.
        with self._b.while_(lambda: ancestor.value > 0):
            self._forks_left.value += 1
            self._forks[self._forks_left.value] = found.fork[ancestor.value]
            ancestor.value = found.parent[ancestor.value]

    def arrive(self, total: Element) -> None:
        self._total.value, self._settled.value = total[0].to(F64), False
        self._free.value = self._forks_left.value == 0

    def takes(self, term: Element) -> Value:
        way, loss = self._way.value, self._total.value - term[0].to(F64)
        forking = way == self._forks[self._forks_left.value]
        taken = forking | (~self._settled.value & (loss <= 0.0))
        self._way.value, self._settled.value = way + 1, self._settled.value | taken
        self._forks_left.value -= forking.to(I64)
        old_loss = self._old_loss.value
        unused = (loss > old_loss) | ((loss == old_loss) & (way > self._old_fork.value))
        with self._b.if_(self._free.value, ~taken, unused, loss < self._new_loss.value):
            self._new_loss.value, self._new_fork.value = loss, way
        return taken
