"""Passes over the IR. Each takes a kernel and returns one. Other optimisation is left to LLVM."""

from __future__ import annotations

from collections.abc import Sequence

from semiparse.ir.nodes import BOOL, CONDITION, I32, I64, INDEX, Kernel, KernelError, Node, Op, Type

# The NumPy kinds allowed in operations whose operands and result have one type.
_KINDS = {
    **dict.fromkeys([Op.ADD, Op.SUBTRACT, Op.MULTIPLY], "if"),
    Op.SHUFFLE: "bif",
    **dict.fromkeys([Op.DIVIDE, Op.MULTIPLY_ADD, Op.FLOOR, Op.SQRT], "f"),
    **dict.fromkeys([Op.AND, Op.OR, Op.XOR], "bi"),
    **dict.fromkeys([Op.QUOTIENT, Op.SHIFT_LEFT, Op.SHIFT_RIGHT], "i"),
}


def eliminate_dead_code(kernel: Kernel) -> Kernel:
    """Drop the values that nothing uses, so that a formula may compute more than its caller needs.

    Nodes refer to each other by identity, so it changes the kernel in place.
    """
    _drop_unused(kernel.body, set())
    return kernel


def _drop_unused(body: list[Node], used: set[Node]) -> None:
    kept = []
    for node in reversed(body):
        _drop_unused(node.body, used)
        if node in used or node.type is None or node.body:
            used.update(node.inputs)
            kept.append(node)
    body[:] = reversed(kept)


def verify(kernel: Kernel) -> Kernel:
    """Raise `KernelError` if a node has operands of the wrong type, or uses a value out of its scope."""
    _verify_block(kernel.body, {parameter.node for parameter in kernel.parameters})
    return kernel


def _verify_block(body: Sequence[Node], visible: set[Node]) -> None:
    for node in body:
        if any(each.op is not Op.CONSTANT and each not in visible for each in node.inputs):
            raise KernelError(f"{node.op} uses a value outside the block that made it")
        if not _well_typed(node):
            raise KernelError(f"{node.op} cannot take {', '.join(str(each.type) for each in node.inputs)}")
        visible.add(node)
        _verify_block(node.body, visible)
        if node.op is Op.LOOP:
            visible.remove(node)
    visible.difference_update(body)


def _well_typed(node: Node) -> bool:
    types = [each.type for each in node.inputs]
    match node.op:
        case op if op in _KINDS:
            return set(types) == {node.type} and node.dtype.kind in _KINDS[op]
        case Op.LESS | Op.LESS_EQUAL | Op.EQUAL:
            return len(set(types)) == 1 and node.inputs[0].dtype != BOOL
        case Op.SELECT:
            return types == [Type(BOOL, node.vector), node.type, node.type]
        case Op.REDUCE_SUM | Op.REDUCE_MAX:
            return types == [Type(node.dtype, vector=True)] and node.dtype.kind == "f"
        case Op.BITCAST:
            return node.inputs[0].dtype.itemsize == node.dtype.itemsize
        case Op.SET:
            return len(set(types)) == 1
        case Op.LOAD:
            return _is_address(types[1:], node.vector)
        case Op.STORE | Op.ACCUMULATE:
            memory, value = node.inputs[:2]
            return memory.dtype == value.dtype and _is_address(types[2:], value.vector)
        case Op.CLEAR:
            return set(types[1:]) == {INDEX}
        case Op.LOOP:
            return set(types) == {node.type}
        case Op.SHUFFLE_XOR:
            return types[1] == Type(I32) and node.dtype != BOOL
        case Op.WHILE | Op.IF:
            return types == [CONDITION]
    return True


def _is_address(types: list[Type | None], vector: bool) -> bool:
    if vector:
        return types in ([INDEX] * 4, [*[INDEX] * 4, Type(I64, vector=True)])
    return types in ([INDEX], [Type(I32)])
