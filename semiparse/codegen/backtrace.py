"""The backtrace: read one derivation off a filled chart, and write down the part entries that it uses.

No backpointers are stored. At each entry, the terms of its sum are computed again, and a `Selector` picks
one. The best tree, the k best trees and samples differ only in their selectors.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Protocol

from semiparse.codegen.context import KernelContext
from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.inside import emit_wavefront
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import loops_over
from semiparse.codegen.storage import MANY_LABELS
from semiparse.deduction.language import GOAL, Atom, Item, Part, Symbol
from semiparse.deduction.order import last_time, time_by_sequence
from semiparse.deduction.program import Program, Step
from semiparse.ir import BOOL, I64, Builder, DType, Operand, Value, maximum, where
from semiparse.semirings.algebra import Element
from semiparse.utils.arrays import ravel_index


class Selector(Protocol):
    """It is shown an entry's total, and then each term. The last term that it accepts is followed."""

    def start(self, total: Element) -> None: ...
    def accepts(self, term: Element) -> Value: ...


def emit_best_tree(context: CpuContext) -> None:
    """Write the best score to `scores`, (1, B), and the tree's entries if that score is finite."""
    with context.each_sentence():
        b, backtrace = context.b, _ViterbiBacktrace(context)
        (best,) = context.algebra.lower(context.goal)
        b.array("scores", best.dtype, rank=2)[0, context.sentence] = best
        with b.if_(abs(best) < math.inf):
            backtrace.emit(FirstBest(b, best.dtype), tree=0)


def stack_size(program: Program, lengths: Sequence[int]) -> int:
    """A path down the chart meets each item at most once in each time step."""
    longest_path = len(program.regions) * (last_time(program.order, lengths) + 1)
    most_premises = max([1, *(len(step.premises) for step in program.all_steps)])
    return longest_path * most_premises * _record_size(program)


def _record_size(program: Program) -> int:
    """An entry on the stack is the number of its item, and then its indices."""
    return 1 + max(item.rank for item in program.regions)


class Backtrace:
    """It writes flat indices to `entries`, (parts, trees × B, capacity).

    A tree may have more entries of a part than fit. So it also writes the capacity `needed`, (B).
    If several `threads` run it together, each has a stack of its own, and the first one writes.
    """

    def __init__(self, context: KernelContext, threads: int = 1) -> None:
        b, program = context.b, context.program
        self._own: Operand = b.thread if threads > 1 else 0
        self._is_writer = [b.thread == 0] if threads > 1 else []
        self._b, self._context, self._items = b, context, list(program.regions)
        self._entries, self._parts = b.array("entries", I64, rank=3), list[Symbol](program.parts.values())
        self._capacity, self._needed = b.integer("capacity"), b.array("needed", I64, rank=1)
        self._counts = {part: b.variable(f"count_{part.name}", 0) for part in self._parts}
        self._stack, self._top = b.scratch("stack", b.index, "stack_size", threads), b.variable("top", 0)
        self._record_size = _record_size(program)
        self._timed = {step.conclusion.symbol for step in program.steps}
        self._batch_size = b.integer("batch_size")
        self.most = b.variable("needed", 0)
        self._write_needed()

    def emit(self, selector: Selector, tree: Operand) -> None:
        b = self._b
        for count in self._counts.values():
            count.value = 0
        self._push(GOAL.symbol, (0, 0))
        with b.while_(lambda: self._top.value > 0):
            b.poll_interrupt()
            self._top.value = top = self._top.value - self._record_size
            if isinstance(self._context, CpuContext) and self._context.checkpoints:
                self._load_segment(self._context, top)
            for item, indices in self._entry_at(top):
                self._expand(item, indices, selector, tree)
        self.most.value = maximum(self.most.value, *(each.value for each in self._counts.values()))
        self._write_needed()

    def _write_needed(self) -> None:
        with self._b.if_(*self._is_writer):
            self._needed[self._context.sentence] = self.most.value.to(I64)

    def _entry_at(self, top: Value) -> Iterator[tuple[Symbol, list[Value]]]:
        """For each item, a block that runs if the stack has an entry of it there."""
        popped = self._stack[top, self._own]
        for number, item in enumerate(self._items):
            if self._is_inlined(item) and item is not GOAL.symbol:
                continue
            with self._b.if_(popped == number):
                yield item, [self._stack[top + 1 + axis, self._own] for axis in range(item.rank)]

    def _load_segment(self, context: CpuContext, top: Value) -> None:
        """Bring back the rows that the entry's terms read."""
        time = self._b.variable("time", -1)
        for item, indices in self._entry_at(top):
            if context.schedule.storage[item].is_in_rows:
                time.value = sum(
                    time_by_sequence(context.program.order, item, indices, context.loops.lengths)
                )
            elif any(step.conclusion.symbol is item for step in context.program.epilogue):
                time.value = context.last_time
        with self._b.if_(time.value >= 0):
            assert context.checkpoints
            context.checkpoints.load(time.value, partial(emit_wavefront, context))

    def _expand(self, item: Symbol, indices: Sequence[Value], selector: Selector, tree: Operand) -> None:
        """Select a step and values for its summed variables, and visit its premises."""
        b, context = self._b, self._context
        steps = self._steps_of(item)
        selected = b.variable("selected", 0)
        splits = [{x: b.variable(x, 0) for x in step.summed} for step in steps]
        if not self._has_one_term(item):
            selector.start(total := context.chart.entry(item, indices, context.loops.point({}).slot))
            for number, (step, split) in enumerate(zip(steps, splits, strict=True)):
                b.comment(f"the terms of {step.name}")
                with context.loops.at_entry(step, step.conclusion, indices) as cell:
                    outer = context.product(step.outer, cell)
                    for term in self._candidates(step, cell, outer, total):
                        value = context.algebra.times(context.product(step.inner, term), outer)
                        is_accepted = selector.accepts(value)
                        selected.value = where(is_accepted, number, selected.value)
                        for x, variable in split.items():
                            variable.value = where(is_accepted, term.values[x], variable.value)
        for number, (step, split) in enumerate(zip(steps, splits, strict=True)):
            with b.if_(selected.value == number):
                self._visit_premises(step, indices, {x: each.value for x, each in split.items()}, tree)

    def _steps_of(self, item: Symbol) -> list[Step]:
        return [step for step in self._context.program.all_steps if step.conclusion.symbol is item]

    def _has_one_term(self, item: Symbol) -> bool:
        return [step.summed for step in self._steps_of(item)] == [()]

    def _visit_premises(
        self, step: Step, indices: Sequence[Operand], split: Mapping[str, Value], tree: Operand
    ) -> None:
        point = self._context.loops.point(
            {**step.conclusion.unify(self._context.loops.as_planned(step.conclusion, indices)), **split}
        )
        for atom in step.premises:
            self._visit(atom, point, tree)

    def _candidates(self, step: Step, cell: LoopPoint, outer: Element, total: Element) -> Iterator[LoopPoint]:
        """The terms that the selector is shown."""
        return self._context.loops.nested(step, loops_over(step.summed), cell)

    def _visit(self, atom: Atom, point: LoopPoint, tree: Operand) -> None:
        if isinstance(atom.symbol, Item) and self._is_inlined(atom.symbol):
            self._visit_premises(self._steps_of(atom.symbol)[0], point.indices(atom), {}, tree)
        elif isinstance(atom.symbol, Item):
            self._push(atom.symbol, point.indices(atom))
        if not isinstance(atom.symbol, Part):
            return
        count, context = self._counts[atom.symbol], self._context
        with self._b.if_(count.value < self._capacity, *self._is_writer):
            flat = ravel_index(point.indices(atom), context.program.shape(atom.symbol, context.padded))
            row = tree * self._batch_size + context.sentence
            self._entries[self._parts.index(atom.symbol), row, count.value] = self._b.value(flat).to(I64)
        count.value += 1

    def _is_inlined(self, item: Symbol) -> bool:
        """It leaves no choice, so it need not go through the stack. Only one level is, to keep code short."""
        below = (atom.symbol for step in self._steps_of(item) for atom in step.premises)
        return self._has_one_term(item) and not any(
            self._has_one_term(each) and each in self._timed for each in below
        )

    def _push(self, item: Symbol, indices: Sequence[Operand]) -> None:
        top = self._top.value
        for column, value in enumerate([self._items.index(item), *indices]):
            self._stack[top + column, self._own] = value
        self._top.value = top + self._record_size


class _ViterbiBacktrace(Backtrace):
    """Finds the best of many labels with a vector loop, and offers only that term to the selector."""

    def _candidates(self, step: Step, cell: LoopPoint, outer: Element, total: Element) -> Iterator[LoopPoint]:
        x = next(reversed(step.summed_labels), None)
        if x is None or step.labels[x].size < MANY_LABELS:
            yield from super()._candidates(step, cell, outer, total)
            return
        b, context, dtype = self._b, self._context, total[0].dtype
        last = cell.sizes.count(step.labels[x].kind) - 1
        for point in context.loops.nested(step, loops_over(step.summed[:-1]), cell):
            from_end = b.variable("from_end", 0.0, dtype, vector=True)  # last - x, as lanes reduce by max.
            for term in context.loops.nested(step, loops_over([x], vectorised=x), point):
                (score,) = context.algebra.times(context.product(step.inner, term), outer)
                own = (b.value(last) - term.values[x]).to(dtype) - term.vectors[0].numbers().to(dtype)
                from_end.value = maximum(term.masked(where(score >= total[0], own, 0.0), 0.0), from_end.value)
            yield point.bind(x, last - from_end.value.reduce_max().to(I64))


class FirstBest:
    """Accepts the first term that reaches the total. One exists, as the arithmetic is the inside pass's."""

    def __init__(self, b: Builder, dtype: DType) -> None:
        self._total, self._found = b.variable("total", 0.0, dtype), b.variable("found", False, BOOL)

    def start(self, total: Element) -> None:
        self._total.value, self._found.value = total[0], False

    def accepts(self, term: Element) -> Value:
        is_accepted = (term[0] >= self._total.value) & ~self._found.value
        self._found.value |= is_accepted
        return is_accepted
