"""Add the Hamming cost as a kernel reads the scores, so that loss-augmented decoding copies no tensor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from semiparse.codegen.layout import Layout
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import Schedule
from semiparse.codegen.storage import Indexing, Storage, choose_storage
from semiparse.deduction.language import Atom, Symbol
from semiparse.deduction.program import Program
from semiparse.ir import BOOL, I64, Builder, DType, Operand, Value
from semiparse.semirings.costs import add_cost
from semiparse.utils.arrays import IntArray, unravel_index


class GoldMask:
    """A Boolean table for each part, which is true at the gold tree's entries."""

    def __init__(self, b: Builder, schedule: Schedule, n: Value, dtype: DType) -> None:
        program = self._program = schedule.program
        self._b, self._n, self._layout = b, n, _layout(schedule, n)
        self._is_gold = b.scratch("is_gold", BOOL, size="gold_mask_size")
        costs = b.array("costs", dtype, rank=2)
        self._costs = {name: (costs[row, 0], costs[row, 1]) for row, name in enumerate(program.parts)}

    def clear(self) -> None:
        self._is_gold.clear((0,), self._layout.size)

    def mark(self, point: LoopPoint) -> None:
        """Set the entries of one sentence's gold tree."""
        b, program = self._b, self._program
        for name, part in program.parts.items():
            gold = b.array(f"gold:{name}", I64, rank=2)
            with b.loop("slot", 0, b.integer(f"slots:{name}") - 1) as slot:
                flat = gold[point.sentence, slot]
                with b.if_(flat >= 0):
                    indices = unravel_index(flat, program.shape(part, [b.integer("size")]))
                    with b.if_(*(indices[axis] <= self._n for axis in part.position_axes)):
                        self._is_gold[self._layout.offset(part, indices) + point.slot] = True
        b.barrier()

    def add_cost(self, score: Value, atom: Atom, point: LoopPoint) -> Value:
        is_gold = self._is_gold[self._layout.address(atom, point)]
        return add_cost(score, is_gold, *self._costs[atom.symbol.name])


def has_gold_mask(program: Program) -> bool:
    """Whether a kernel can add the costs. Otherwise they are added to a copy of the scores."""
    return not program.has_two_sequences


def gold_arguments(
    program: Program, gold: Mapping[str, IntArray], costs: list[tuple[float, float]], dtype: DType
) -> dict[str, Any]:
    """What a `GoldMask` reads. `costs` has, for each part, that of a gold entry and that of any other."""
    arguments: dict[str, Any] = {"costs": np.array(costs, dtype)}
    for name in program.parts:
        entries = gold.get(name, np.empty((0, 0), I64))
        arguments |= {f"gold:{name}": entries, f"slots:{name}": entries.shape[1]}
    return arguments


def gold_mask_size(schedule: Schedule, n: int) -> int:
    return _layout(schedule, n).size


def _layout(schedule: Schedule, n: Operand) -> Layout:
    """In the order of reading: along diagonals for one sentence, and row by row for a group."""

    def storage(part: Symbol) -> Storage:
        if schedule.group == 1:
            return choose_storage(schedule.program, part)
        return Storage(part.label_axes[::-1], part.position_axes[::-1], (), None, Indexing.DENSE)

    tables: dict[Symbol, Storage] = {part: storage(part) for part in schedule.program.parts.values()}
    return Layout(schedule.program, tables, [n], group=schedule.group)
