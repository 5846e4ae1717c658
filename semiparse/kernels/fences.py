"""Making scalar code safe where each lane is a thread."""

from __future__ import annotations

from collections.abc import Sequence

from semiparse.kernels.ir import Kernel, Node, Op

_ACCESSES = (Op.LOAD, Op.STORE, Op.ADD_TO, Op.CLEAR)


def fence(kernel: Kernel) -> Kernel:
    """Put a barrier on each side of every scalar write, and drop the barriers that separate nothing.

    All the threads run the scalar code, each at its own pace, and one of them does the writing. Without
    barriers the others might read too early or too late, and then even take different branches.
    """
    kernel.body = _fenced(kernel.body)
    return kernel


def _fenced(body: Sequence[Node]) -> list[Node]:
    fenced, settled = [], False  # Whether nothing has touched memory since a barrier.
    for own in body:
        own.body = _fenced(own.body)
        for node in [Node(Op.BARRIER, None), own, Node(Op.BARRIER, None)] if _is_scalar_write(own) else [own]:
            if not (node.op is Op.BARRIER and settled):
                fenced.append(node)
            settled = node.op is Op.BARRIER or (settled and node.op not in _ACCESSES and not node.body)
    return fenced


def _is_scalar_write(node: Node) -> bool:
    return node.op is Op.CLEAR or (node.op in (Op.STORE, Op.ADD_TO) and not node.inputs[1].vector)
