"""How long a kernel's task takes on a CPU: a guess, good to a factor of three or so."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from semiparse.ir.nodes import Kernel, Node, Op

_ACCESSES = (Op.LOAD, Op.STORE, Op.ACCUMULATE)
_PER_SCATTERED_LANE = 4  # Each lane has its own instructions, and waits for its own cache line.


def estimate_cost(kernel: Kernel) -> dict[int, float]:
    """For each d, the instructions that run in one turn of d nested loops whose ends are not known yet."""
    effort = defaultdict[int, float](float)

    def add(body: Sequence[Node], depth: int, times: float) -> None:
        for node in body:
            effort[depth] += times * _cost(node, kernel.lanes)
            if node.op is Op.LOOP:
                first, last, step = node.inputs
                if first.op is last.op is Op.CONSTANT:
                    add(node.body, depth, times * ((last.attribute - first.attribute) // step.attribute + 1))
                else:
                    add(node.body, depth + 1, times / abs(step.attribute))
            elif not (node.op is Op.IF and node.attribute):
                add(node.body, depth, times)

    add(kernel.body, 0, 1.0)
    return {depth: float(count) for depth, count in effort.items()}


def _cost(node: Node, lanes: int) -> int:
    """Variables live in registers, and the arithmetic of addresses mostly leaves the loops."""
    if node.op in _ACCESSES:
        strided = len(node.inputs) > 3 and node.inputs[-3].op is not Op.CONSTANT
        return lanes * _PER_SCATTERED_LANE if strided else 1
    return node.type is not None and node.dtype.kind == "f" and node.op is not Op.GET
