"""Translate a GPU's kernel into LLVM IR, as text. Only what differs from the CPU's is here.

A task is a column of the grid, and usually has one block. Every argument has 64 bits. In order, they are the
integer parameters, each array's address followed by its strides in elements, and for each scratch buffer
either its offset in shared memory or the address of the first task's.
"""

from __future__ import annotations

from collections.abc import Iterator

from semiparse.ir.nodes import F32, I32, WARP, Kernel, Node, Op, all_nodes
from semiparse.runtime.llvm import ENTRY, TaskEmitter

_MODULE = """
@shared = external addrspace(3) global [0 x i8], align 16

define ptx_kernel void @{entry}({arguments}) {{
{body}
}}

{declarations}
"""
_WITHOUT_OVERFLOW = {Op.ADD: "add", Op.SUBTRACT: "sub", Op.MULTIPLY: "mul"}


def emit_nvptx(kernel: Kernel) -> str:
    body = _ThreadEmitter(kernel)
    return _MODULE.format(
        entry=ENTRY,
        arguments=", ".join(_arguments(kernel, body.names)),
        body="\n".join(body.lines),
        declarations="\n".join(sorted(body.declarations)),
    )


def _arguments(kernel: Kernel, names: dict[Node, str]) -> Iterator[str]:
    # Memory that threads share must not be `noalias`, or LLVM would move its loads across barriers.
    written = {node.inputs[0] for node in all_nodes(kernel.body) if node.op in (Op.STORE, Op.ACCUMULATE)}
    yield from (f"i64 {names[each.node]}.given" for each in kernel.parameters_of(Op.INTEGER))
    for each in kernel.parameters_of(Op.ARRAY):
        yield f"ptr {'' if each.node in written else 'noalias readonly '}{names[each.node]}"
        yield from (f"i64 {names[each.node]}.{axis}" for axis in range(each.rank))
    for each in kernel.parameters_of(Op.SCRATCH):
        yield f"{'i64' if each.is_shared else 'ptr'} {names[each.node]}.given"


class _ThreadEmitter(TaskEmitter):
    loop_hint = '!"llvm.loop.unroll.disable"'  # A thread has few terms, so unrolling only takes registers.
    alignment = ""  # The natural one. With less, each byte would be loaded by itself.

    def begin(self, kernel: Kernel) -> None:
        for each in kernel.parameters_of(Op.INTEGER):
            self.add(f"{self.name(each.node)} = trunc i64 {self.name(each.node)}.given to i32")
        task = self.let(f"zext i32 {self.register('ctaid.x')} to i64")
        for each in kernel.parameters_of(Op.SCRATCH):
            name = self.name(each.node)
            if each.is_shared:
                start = self.let(f"getelementptr i8, ptr addrspace(3) @shared, i64 {name}.given")
                self.add(f"{name} = addrspacecast ptr addrspace(3) {start} to ptr")
                continue
            size = self.let(f"zext {self.typed(each.node.inputs[0])} to i64")
            skipped = self.let(f"mul i64 {task}, {size}")
            self.add(f"{name} = getelementptr {self.stored_type(each.node)}, ptr {name}.given, i64 {skipped}")

    def statement(self, node: Node) -> str | None:
        if node.op is Op.BARRIER:
            self.call("void", "nvvm.barrier0")
        return None if node.op is Op.POLL_INTERRUPT else super().statement(node)

    def expression(self, node: Node) -> str:
        inputs = node.inputs
        match node.op:
            case Op.TASK:
                return self.register("ctaid.x")
            case Op.THREAD:
                earlier = self.let(f"mul nsw i32 {self.register('ctaid.y')}, {self.register('ntid.x')}")
                return self.let(f"add nsw i32 {earlier}, {self.register('tid.x')}")
            case Op.STRIDE:
                return f"{self.name(inputs[0])}.{node.attribute}"
            case Op.SHUFFLE_XOR:
                return self.shuffle(*inputs)
            case Op.DIVIDE if node.attribute and node.dtype == F32:
                return self.let(f"fdiv afn {self.typed(inputs[0])}, {self.name(inputs[1])}")
            case op if op in _WITHOUT_OVERFLOW and node.dtype == I32:  # So that offsets fold into addresses.
                return self.let(
                    f"{_WITHOUT_OVERFLOW[op]} nsw {self.typed(inputs[0])}, {self.name(inputs[1])}"
                )
        return super().expression(node)

    def shuffle(self, value: Node, mask: Node) -> str:
        """The instruction moves 32 bits at a time."""
        count = value.dtype.itemsize // 4
        kind = f"<{count} x i32>"
        words = self.let(f"bitcast {self.typed(value)} to {kind}")
        for at in range(count):
            word = self.let(f"extractelement {kind} {words}, i32 {at}")
            operands = "i32 -1", f"i32 {word}", self.typed(mask), f"i32 {WARP - 1}"
            moved = self.call("i32", "nvvm.shfl.sync.bfly.i32", *operands)
            words = self.let(f"insertelement {kind} {words}, i32 {moved}, i32 {at}")
        return self.let(f"bitcast {kind} {words} to {self.type(value)}")

    def register(self, name: str) -> str:
        return self.call("i32", f"nvvm.read.ptx.sreg.{name}")
