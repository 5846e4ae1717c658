"""How long a kernel's innermost loops take on a CPU: a guess, good to a factor of two or three."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from semiparse.kernels.ir import Kernel, Node, Op

_ACCESSES = (Op.LOAD, Op.STORE, Op.ADD_TO)
_PER_SCATTERED_LANE = 4  # Each lane has its own instructions, and waits for its own cache line.


def effort_of(kernel: Kernel) -> float:
    """In nodes, for one lane and one turn of each of the most deeply nested loops."""
    depths = dict(_with_depths(kernel.body, 0))
    deepest = max(depths.values(), default=0)
    innermost = [node for node, depth in depths.items() if depth == deepest]
    scattered = sum(node.op in _ACCESSES and node.inputs[0].op is Op.ARRAY for node in innermost)
    return len(innermost) / kernel.lanes + scattered * _PER_SCATTERED_LANE


def _with_depths(body: Sequence[Node], depth: int) -> Iterator[tuple[Node, int]]:
    for node in body:
        yield node, depth
        yield from _with_depths(node.body, depth + (node.op is Op.LOOP))
