"""Walking down a filled chart from the goal, and writing the part entries of one derivation."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Protocol

from semiparse.backends.compiled.inside import Inside
from semiparse.backends.compiled.place import LoopPoint
from semiparse.backends.entries import ravel_index
from semiparse.deduction.language import GOAL, Atom, Item, Part, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.ir import I64, Operand, Value, maximum, where
from semiparse.semirings.algebra import Element


class Chooser(Protocol):
    """It hears of each way to derive an entry. The last one that it takes is the one that is followed."""

    def arrive(self, total: Element) -> None: ...
    def takes(self, term: Element) -> Value: ...


@lru_cache(maxsize=1024)
def agenda_size(program: Program, n: int) -> int:
    """A path down the chart meets an item at most once at each width."""
    longest_path = len(program.regions) * (n + 1)
    return (
        longest_path
        * max([1, *(len(step.premises) for step in program.all_steps)])
        * (1 + _most_axes(program))
    )


def _most_axes(program: Program) -> int:
    return max(item.rank for item in program.regions)


class Walk:
    """It writes flat positions to `entries`, (parts, trees × B, room), and the room `needed`, (B)."""

    def __init__(self, inside: Inside) -> None:
        b, program = inside.b, inside.program
        self._b, self._inside, self._items = b, inside, list(program.regions)
        self._entries, self._parts = b.array("entries", I64, rank=3), list[Symbol](program.parts.values())
        self._room, self._needed = b.integer("room"), b.array("needed", I64, rank=1)
        self._filled = {part: b.variable(f"filled_{part.name}", 0) for part in self._parts}
        # A stack of entries, each an item's number and then its indices.
        self._agenda, self._top = b.scratch("agenda", I64, size="agenda_size"), b.variable("top", 0)
        self._record = 1 + _most_axes(program)
        self._batch_size = b.integer("batch_size")
        self._needed[b.task] = 0

    def follow(self, chooser: Chooser, tree: Operand) -> None:
        b = self._b
        for filled in self._filled.values():
            filled.value = 0
        self._push(GOAL.symbol, (0, 0))
        with b.while_(lambda: self._top.value > 0):
            b.poll_interrupt()
            self._top.value = top = self._top.value - self._record
            number = self._agenda[top]
            for own, item in enumerate(self._items):
                with b.if_(number == own):
                    self._expand(
                        item, [self._agenda[top + 1 + axis] for axis in range(item.rank)], chooser, tree
                    )
        self._needed[b.task] = maximum(self._needed[b.task], *(each.value for each in self._filled.values()))

    def _expand(self, item: Symbol, indices: Sequence[Value], chooser: Chooser, tree: Operand) -> None:
        b, inside = self._b, self._inside
        steps = [step for step in inside.program.all_steps if step.conclusion.symbol is item]
        chosen = b.variable("chosen", 0)
        splits = [{x: b.variable(x, 0) for x in step.summed} for step in steps]
        if len(steps) > 1 or any(splits):
            chooser.arrive(total := inside.chart.entry(item, indices))
            for number, (step, split) in enumerate(zip(steps, splits, strict=True)):
                b.comment(f"the ways of {step.name}")
                with inside.loops.cell(step, indices) as cell:
                    outer = inside.product(step.outer, cell)
                    for term in self._ways(step, cell, outer, total):
                        taken = chooser.takes(inside.algebra.times(inside.product(step.inner, term), outer))
                        chosen.value = where(taken, number, chosen.value)
                        for x, variable in split.items():
                            variable.value = where(taken, term.values[x], variable.value)
        for number, (step, split) in enumerate(zip(steps, splits, strict=True)):
            with b.if_(chosen.value == number):
                place = LoopPoint(
                    step.conclusion.solved(indices) | {x: variable.value for x, variable in split.items()}
                )
                for atom in step.premises:
                    self._use(atom, place, tree)

    def _ways(self, step: Step, cell: LoopPoint, outer: Element, total: Element) -> Iterator[LoopPoint]:
        """Those that the chooser hears of."""
        return self._inside.loops.terms(step, cell)

    def _use(self, atom: Atom, place: LoopPoint, tree: Operand) -> None:
        if isinstance(atom.symbol, Item):
            self._push(atom.symbol, place.indices(atom))
            return
        assert isinstance(atom.symbol, Part)
        filled = self._filled[atom.symbol]
        with self._b.if_(filled.value < self._room):
            flat = ravel_index(
                place.indices(atom), self._inside.program.shape(atom.symbol, self._inside.size)
            )
            row = tree * self._batch_size + self._b.task
            self._entries[self._parts.index(atom.symbol), row, filled.value] = flat
        filled.value += 1

    def _push(self, item: Symbol, indices: Sequence[Operand]) -> None:
        top = self._top.value
        for column, value in enumerate([self._items.index(item), *indices]):
            self._agenda[top + column] = value
        self._top.value = top + self._record
