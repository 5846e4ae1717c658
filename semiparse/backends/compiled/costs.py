"""The Hamming cost inside a kernel, so that scores need not be copied to be charged."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from semiparse.backends.compiled.layout import Layout
from semiparse.backends.compiled.place import LoopPoint
from semiparse.backends.entries import unravel_index
from semiparse.backends.problem import HammingCost
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Program
from semiparse.ir import BOOL, I64, Builder, DType, Operand, Value
from semiparse.semirings.costs import charged


class Costs:
    """It marks the sentence's gold entries in a table that is laid out like the chart."""

    def __init__(self, b: Builder, program: Program, n: Value, size: Value, dtype: DType) -> None:
        self._layout, self._in_gold = _layout(program, n), b.scratch("in_gold", BOOL, size="marks")
        costs = b.array("costs", dtype, rank=2)
        self._costs = {
            name: (costs[number, 0], costs[number, 1]) for number, name in enumerate(program.parts)
        }
        self._in_gold.clear((0,), self._layout.size)
        for name, part in program.parts.items():
            gold = b.array(f"gold:{name}", I64, rank=2)
            with b.loop("slot", 0, b.integer(f"slots:{name}") - 1) as slot:
                flat = gold[b.task, slot]
                with b.if_(flat >= 0):
                    indices = unravel_index(flat, program.shape(part, size))
                    with b.if_(*(indices[axis] <= n for axis in part.position_axes)):
                        self._in_gold[self._layout.offset(part, indices)] = True
        b.barrier()

    def added_to(self, score: Value, atom: Atom, place: LoopPoint) -> Value:
        in_gold = self._in_gold[self._layout.position(atom, place)]
        return charged(score, in_gold, *self._costs[atom.symbol.name])

    @staticmethod
    def arguments(program: Program, hamming: HammingCost, longest: int, dtype: DType) -> dict[str, Any]:
        costs = np.array([hamming.rates.times(hamming.cost.get(name, 0)) for name in program.parts], dtype)
        arguments = {"costs": costs, "marks": _marks(program, longest)}
        for name in program.parts:
            gold = hamming.gold.get(name, np.empty((0, 0), I64))
            arguments |= {f"gold:{name}": gold, f"slots:{name}": gold.shape[1]}
        return arguments


def _layout(program: Program, n: Operand) -> Layout:
    return Layout(program, dict.fromkeys(program.parts.values()), n)


@lru_cache(maxsize=1024)
def _marks(program: Program, n: int) -> Operand:
    return _layout(program, n).size
