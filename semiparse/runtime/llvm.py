"""Translate a kernel into LLVM IR, as text.

The module defines `run(args, first, last)`, which runs the tasks `first` to `last - 1`. The 64-bit `args`
are a stop flag, the address of the scratch memory and its stride from task to task, the integer parameters,
each array's address, and then each array's strides in bytes.

One thread runs all the lanes, so a barrier needs no code. Masked stores and gathers are slow on many
processors, and are avoided:

- In scratch memory, inactive lanes store back what they find, unless threads share it. Each buffer is padded
  by a vector at both ends.
- In an array, inactive lanes repeat the access of the nearest active lane, unless they can be left out
  by a shorter vector or a masked load.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import count

from semiparse.ir.nodes import BOOL, F32, F64, I32, I64, DType, Kernel, Node, Op, all_nodes

ENTRY = "run"
SCRATCH, FIRST_INTEGER = 1, 3  # In `args`.

_CACHE_LINE = 64
_MODULE = """
define internal void @task({arguments}) noinline nounwind {{
{body}
}}

define void @{entry}(ptr %args, i64 %first, i64 %last) {{
entry:
{unpacking}
  br label %next
next:
  %task = phi i64 [%first, %entry], [%following, %work]
  %stop = load volatile i64, ptr %args
  %left = icmp slt i64 %task, %last
  %going = icmp eq i64 %stop, 0
  %more = and i1 %left, %going
  br i1 %more, label %work, label %done
work:
  %skipped = mul i64 %task, %stride
  %end0 = add i64 %scratch, %skipped
{scratch}
  call void @task({arguments})
  %following = add i64 %task, 1
  br label %next
done:
  ret void
}}

{declarations}
"""


def emit_llvm(kernel: Kernel) -> str:
    """A module with the kernel's task as one function, and `run`, which loops over tasks."""
    body = TaskEmitter(kernel)
    names = body.names
    args = [("i64", names[each.node]) for each in kernel.parameters_of(Op.INTEGER)]
    arrays = kernel.parameters_of(Op.ARRAY)
    args += [("ptr", names[array.node]) for array in arrays]
    args += [("i64", f"{names[array.node]}.{axis}") for array in arrays for axis in range(array.rank)]
    scratch = [("ptr", names[each.node]) for each in kernel.parameters_of(Op.SCRATCH)]
    typed = (f"{kind} {'noalias ' * (kind == 'ptr')}{name}" for kind, name in args + scratch)
    return _MODULE.format(
        entry=ENTRY,
        arguments=", ".join(["ptr %args", "i64 %task", *typed]),
        unpacking="\n".join(_loads([("i64", "%scratch"), ("i64", "%stride"), *args])),
        scratch="\n".join(_scratch_addresses(kernel, body)),
        body="\n".join(body.lines),
        declarations="\n".join(sorted(body.declarations)),
    )


def scratch_margin(kernel: Kernel) -> int:
    """The bytes of padding and alignment that each scratch buffer needs."""
    return 2 * _padding(kernel) + _CACHE_LINE


def _padding(kernel: Kernel) -> int:
    return kernel.lanes * 8  # The bytes that inactive lanes may touch beyond either end.


def _loads(args: list[tuple[str, str]]) -> Iterator[str]:
    for position, (kind, name) in enumerate(args, start=1):
        yield f"{name}.at = getelementptr i64, ptr %args, i64 {position}"
        yield f"{name} = load {kind}, ptr {name}.at"


def _scratch_addresses(kernel: Kernel, body: TaskEmitter) -> Iterator[str]:
    """Place the scratch buffers one after another, each aligned to a cache line."""
    for number, each in enumerate(kernel.parameters_of(Op.SCRATCH)):
        name, gap = body.name(each.node), _padding(kernel) * (2 if number else 1) + _CACHE_LINE - 1
        yield f"{name}.past = add i64 %end{number}, {gap}"
        yield f"{name}.start = and i64 {name}.past, -{_CACHE_LINE}"
        yield f"{name} = inttoptr i64 {name}.start to ptr"
        yield f"{name}.bytes = mul i64 {body.name(each.node.inputs[0])}, {each.node.dtype.itemsize}"
        yield f"%end{number + 1} = add i64 {name}.start, {name}.bytes"


_NAMES = {BOOL: "i1", I32: "i32", I64: "i64", F32: "float", F64: "double"}
_INTEGER = {
    Op.ADD: "add",
    Op.SUBTRACT: "sub",
    Op.MULTIPLY: "mul",
    Op.QUOTIENT: "udiv",
    Op.AND: "and",
    Op.OR: "or",
    Op.XOR: "xor",
    Op.SHIFT_LEFT: "shl",
    Op.SHIFT_RIGHT: "lshr",
    Op.LESS: "icmp slt",
    Op.LESS_EQUAL: "icmp sle",
    Op.EQUAL: "icmp eq",
}
_FLOAT = {
    Op.ADD: "fadd",
    Op.SUBTRACT: "fsub",
    Op.MULTIPLY: "fmul",
    Op.DIVIDE: "fdiv",
    Op.LESS: "fcmp olt",
    Op.LESS_EQUAL: "fcmp ole",
    Op.EQUAL: "fcmp oeq",
}
_INTRINSICS = {Op.MULTIPLY_ADD: "fmuladd", Op.FLOOR: "floor", Op.SQRT: "sqrt"}


class TaskEmitter:
    """The body of the function that runs one task. An array `%x` has the strides `%x.0`, `%x.1`, ..."""

    # A short loop runs a tenth slower if it straddles two instruction fetch windows.
    loop_hint = '!"llvm.loop.align", i32 32'
    alignment = ", align 1"  # A vector may start at any element, and a tensor at any byte.

    def __init__(self, kernel: Kernel) -> None:
        self.lanes, self.shares_scratch, self.numbers = kernel.lanes, kernel.shares_scratch, count()
        self.lines: list[str] = []
        self.declarations: set[str] = set()
        self.names = {each.node: f"%p{number}" for number, each in enumerate(kernel.parameters)}
        self.slots = {
            node: self.let(f"alloca {self.type(node)}")
            for node in all_nodes(kernel.body)
            if node.op in (Op.VARIABLE, Op.LOOP)
        }
        self.begin(kernel)
        self.block(kernel.body)
        self.add("br label %end", "end:", "ret void")

    def begin(self, kernel: Kernel) -> None:
        """Define any parameter that is not simply an argument of the function."""

    def block(self, body: Sequence[Node]) -> None:
        for node in body:
            if name := self.statement(node):
                self.names[node] = name

    def statement(self, node: Node) -> str | None:
        inputs = node.inputs
        match node.op:
            case Op.LOOP:
                self.loop(node)
            case Op.WHILE:
                self.repeat(
                    lambda: self.let(f"load i1, ptr {self.slots[inputs[0]]}"), lambda: self.block(node.body)
                )
            case Op.IF:
                then, after = self.label(), self.label()
                self.add(f"br {self.typed(inputs[0])}, label %{then}, label %{after}", f"{then}:")
                self.block(node.body)
                self.add(f"br label %{after}", f"{after}:")
            case Op.POLL_INTERRUPT:
                stop, after = self.let("load volatile i64, ptr %args"), self.label()
                going = self.let(f"icmp eq i64 {stop}, 0")
                self.add(f"br i1 {going}, label %{after}, label %end", f"{after}:")
            case Op.SET:
                self.add(f"store {self.typed(inputs[1])}, ptr {self.slots[inputs[0]]}")
            case Op.STORE:
                self.store(*inputs)
            case Op.ACCUMULATE:
                self.accumulate(*inputs)
            case Op.CLEAR:
                memory, offset, length = inputs
                size = self.let(f"mul {self.typed(length)}, {memory.dtype.itemsize}")
                start = self.address(memory, offset)
                self.call("void", "memset.p0.i64", f"ptr {start}", "i8 0", f"i64 {size}", "i1 false")
            case Op.PREFETCH:
                self.call("void", "prefetch.p0", f"ptr {self.address(*inputs)}", "i32 0", "i32 3", "i32 1")
            case Op.COMMENT:
                self.add(f"; {node.attribute}")
            case Op.VARIABLE | Op.BARRIER:
                pass
            case _:
                return self.expression(node)
        return None

    def expression(self, node: Node) -> str:
        kind, inputs = self.type(node), node.inputs
        match node.op:
            case Op.TASK:
                return "%task"
            case Op.LANE:
                return self.lane_numbers()
            case Op.STRIDE:
                return self.let(
                    f"sdiv exact i64 {self.name(inputs[0])}.{node.attribute}, {inputs[0].dtype.itemsize}"
                )
            case Op.GET:
                return self.let(f"load {kind}, ptr {self.slots[inputs[0]]}")
            case Op.LOAD:
                return self.load(node)
            case Op.SELECT:
                return self.select(*map(self.typed, inputs))
            case Op.CONVERT:
                return self.let(
                    f"{_conversion(inputs[0].dtype, node.dtype)} {self.typed(inputs[0])} to {kind}"
                )
            case Op.BITCAST:
                return self.let(f"bitcast {self.typed(inputs[0])} to {kind}")
            case Op.SPLAT:
                return self.splat(_NAMES[node.dtype], self.name(inputs[0]))
            case Op.SHUFFLE:
                picks = f"<{self.lanes} x i32> {_numbers(node.attribute)}"
                return self.let(f"shufflevector {', '.join(map(self.typed, inputs))}, {picks}")
            case Op.REDUCE_SUM | Op.REDUCE_MAX:
                return self.reduce_lanes(node.op, inputs[0])
            case op if op in _INTRINSICS:
                return self.call(kind, f"{_INTRINSICS[op]}.{self.suffix(node)}", *map(self.typed, inputs))
        instruction = (_FLOAT if inputs[0].dtype.kind == "f" else _INTEGER)[node.op]
        return self.let(f"{instruction} {self.typed(inputs[0])}, {self.name(inputs[1])}")

    def reduce_lanes(self, op: Op, vector: Node) -> str:
        """Combine the upper half of the vector with the lower, until one lane is left."""
        value, element, count = self.name(vector), _NAMES[vector.dtype], self.lanes
        while count > 1:
            whole, count = f"<{count} x {element}>", count // 2
            kind, picks = f"<{count} x {element}>", (_numbers(range(at, at + count)) for at in (0, count))
            low, high = (
                self.let(f"shufflevector {whole} {value}, {whole} poison, <{count} x i32> {at}")
                for at in picks
            )
            if op is Op.REDUCE_SUM:
                value = self.let(f"fadd {kind} {low}, {high}")
            else:
                above = self.let(f"fcmp ogt {kind} {low}, {high}")
                value = self.select(f"<{count} x i1> {above}", f"{kind} {low}", f"{kind} {high}")
        return self.let(f"extractelement <1 x {element}> {value}, i64 0")

    # Control flow

    def loop(self, node: Node) -> None:
        (first, last, step), slot = node.inputs, self.slots[node]

        def test() -> str:
            self.names[node] = self.let(f"load {self.type(node)}, ptr {slot}")
            descends = step.op is Op.CONSTANT and step.attribute < 0
            return self.let(f"icmp {'sge' if descends else 'sle'} {self.typed(node)}, {self.name(last)}")

        def iteration() -> None:
            self.block(node.body)
            following = self.let(f"add nsw {self.typed(node)}, {self.name(step)}")
            self.add(f"store {self.type(node)} {following}, ptr {slot}")

        self.add(f"store {self.typed(first)}, ptr {slot}")
        self.repeat(test, iteration)

    def repeat(self, test: Callable[[], str], iteration: Callable[[], None]) -> None:
        top, body, after = self.label(), self.label(), self.label()
        self.add(f"br label %{top}", f"{top}:")
        self.add(f"br i1 {test()}, label %{body}, label %{after}", f"{body}:")
        iteration()
        loop = f"!{next(self.numbers)}"
        self.declarations.add(f"{loop} = distinct !{{{loop}, !{{{self.loop_hint}}}}}")
        self.add(f"br label %{top}, !llvm.loop {loop}", f"{after}:")

    # Memory

    def load(self, node: Node) -> str:
        memory, offset, *lanes = node.inputs
        address, kind, element = self.address(memory, offset), self.stored_type(node), _stored(node.dtype)
        if not lanes or self.is_one_vector(memory, *lanes):
            value = self.let(f"load {kind}, ptr {address}{self.alignment}")
        elif prefix := _prefix_length(*lanes):
            short = self.let(f"load <{prefix} x {element}>, ptr {address}{self.alignment}")
            value = self.resized(short, element, prefix, self.lanes)
        elif lanes[0].is_constant(1) and not lanes[3:] and node.dtype != BOOL:
            mask = f"<{self.lanes} x i1> {self.mask(*lanes[1:])}"
            operands = f"ptr {address}", "i32 1", mask, f"{kind} zeroinitializer"
            value = self.call(kind, f"masked.load.{self.suffix(node)}.p0", *operands)
        else:
            value = "poison"
            for lane, at in enumerate(self.lane_addresses(element, address, *lanes)):
                loaded = self.let(f"load {element}, ptr {at}{self.alignment}")
                value = self.let(f"insertelement {kind} {value}, {element} {loaded}, i64 {lane}")
        return self.let(f"icmp ne {kind} {value}, zeroinitializer") if node.dtype == BOOL else value

    def store(self, memory: Node, stored: Node, offset: Node, *lanes: Node) -> None:
        address, kind, element = self.address(memory, offset), self.stored_type(stored), _stored(stored.dtype)
        value = (
            self.let(f"zext {self.typed(stored)} to {kind}") if stored.dtype == BOOL else self.name(stored)
        )
        if lanes and not self.is_one_vector(memory, *lanes):
            if prefix := _prefix_length(*lanes):
                short = self.resized(value, element, self.lanes, prefix)
                self.add(f"store <{prefix} x {element}> {short}, ptr {address}{self.alignment}")
                return
            # From the top down, the last active lane overwrites the inactive ones that share its address.
            for lane, at in reversed(list(enumerate(self.lane_addresses(element, address, *lanes)))):
                source = self.call("i64", "smax.i64", f"i64 {lane}", self.typed(lanes[1]))
                own = self.let(f"extractelement {kind} {value}, i64 {source}")
                self.add(f"store {element} {own}, ptr {at}{self.alignment}")
            return
        if lanes and self.shares_scratch:
            self.store_active_lanes(stored, value, address, *lanes[1:])
            return
        if lanes and not self.all_active(*lanes[1:]):
            old = self.let(f"load volatile {kind}, ptr {address}{self.alignment}")  # Or LLVM masks the store.
            value = self.let(
                f"select <{self.lanes} x i1> {self.mask(*lanes[1:])}, {kind} {value}, {kind} {old}"
            )
        self.add(f"store {kind} {value}, ptr {address}{self.alignment}")

    def accumulate(self, memory: Node, amount: Node, offset: Node, *lanes: Node) -> None:
        add = "fadd" if amount.dtype.kind == "f" else "add"

        def increase(kind: str, at: str, by: str) -> None:
            old = self.let(f"load {kind}, ptr {at}{self.alignment}")
            self.add(f"store {kind} {self.let(f'{add} {kind} {old}, {by}')}, ptr {at}{self.alignment}")

        address, kind, value = self.address(memory, offset), self.type(amount), self.name(amount)
        if lanes:
            mask = f"<{self.lanes} x i1> {self.mask(*lanes[1:3])}"
            value = self.let(f"select {mask}, {kind} {value}, {kind} zeroinitializer")
        if lanes and self.shares_scratch and self.is_one_vector(memory, *lanes):
            old = self.let(f"load {kind}, ptr {address}{self.alignment}")
            self.store_active_lanes(
                amount, self.let(f"{add} {kind} {old}, {self.name(amount)}"), address, *lanes[1:]
            )
            return
        if not lanes or self.is_one_vector(memory, *lanes):
            increase(kind, address, value)
            return
        element = _stored(amount.dtype)
        if prefix := _prefix_length(*lanes):
            increase(f"<{prefix} x {element}>", address, self.resized(value, element, self.lanes, prefix))
            return
        for lane, at in enumerate(self.lane_addresses(element, address, *lanes)):
            increase(element, at, self.let(f"extractelement {kind} {value}, i64 {lane}"))

    def store_active_lanes(self, like: Node, value: str, address: str, first: Node, last: Node) -> None:
        kind, (whole, partial, after) = self.type(like), (self.label() for _ in range(3))
        width = self.let(f"sub {self.typed(last)}, {self.name(first)}")
        self.add(
            f"br i1 {self.let(f'icmp eq i64 {width}, {self.lanes - 1}')}, label %{whole}, label %{partial}"
        )
        self.add(
            f"{whole}:",
            f"store {kind} {value}, ptr {address}{self.alignment}",
            f"br label %{after}",
            f"{partial}:",
        )
        mask = f"<{self.lanes} x i1> {self.mask(first, last)}"
        self.call(
            "void", f"masked.store.{self.suffix(like)}.p0", f"{kind} {value}", f"ptr {address}", "i32 1", mask
        )
        self.add(f"br label %{after}", f"{after}:")

    def resized(self, vector: str, element: str, old: int, new: int) -> str:
        """Truncate a vector, or pad it with zeros."""
        kind, picks = f"<{old} x {element}>", _numbers(min(lane, old) for lane in range(new))
        return self.let(f"shufflevector {kind} {vector}, {kind} zeroinitializer, <{new} x i32> {picks}")

    def is_one_vector(self, memory: Node, stride: Node, first: Node, last: Node, *indices: Node) -> bool:
        """Whether the lanes are adjacent in memory and all may be touched, so that one access serves."""
        is_adjacent = stride.is_constant(1) and not indices
        return is_adjacent and (memory.op is Op.SCRATCH or self.all_active(first, last))

    def all_active(self, first: Node, last: Node) -> bool:
        return first.is_constant(0) and last.is_constant(self.lanes - 1)

    def address(self, memory: Node, offset: Node) -> str:
        return self.let(
            f"getelementptr {_stored(memory.dtype)}, ptr {self.name(memory)}, {self.typed(offset)}"
        )

    def lane_addresses(
        self, element: str, address: str, stride: Node, first: Node, last: Node, indices: Node | None = None
    ) -> list[str]:
        """For each lane, the address of the nearest active lane. An inactive lane's index counts as 0."""
        distance, addresses = self.let(f"mul {self.typed(stride)}, {self.name(first)}"), []
        for lane in range(self.lanes):
            addresses.append(address := self.let(f"getelementptr {element}, ptr {address}, i64 {distance}"))
            reached, more = (
                self.let(f"icmp {test} {self.typed(end)}, {lane}")
                for test, end in [("sle", first), ("sgt", last)]
            )
            distance = self.select(f"i1 {self.let(f'and i1 {reached}, {more}')}", self.typed(stride), "i64 0")
        if indices is None:
            return addresses
        kind, is_active = self.type(indices), f"<{self.lanes} x i1> {self.mask(first, last)}"
        safe = self.let(f"select {is_active}, {self.typed(indices)}, {kind} zeroinitializer")
        further = [self.let(f"extractelement {kind} {safe}, i64 {lane}") for lane in range(self.lanes)]
        pairs = zip(addresses, further, strict=True)
        return [self.let(f"getelementptr {element}, ptr {at}, i64 {index}") for at, index in pairs]

    def mask(self, first: Node, last: Node) -> str:
        def compared(test: str, end: Node) -> str:
            ends = self.splat("i32", self.let(f"trunc {self.typed(end)} to i32"))
            return self.let(f"icmp {test} <{self.lanes} x i32> {self.lane_numbers()}, {ends}")

        return self.let(f"and <{self.lanes} x i1> {compared('sge', first)}, {compared('sle', last)}")

    # Text

    def add(self, *lines: str) -> None:
        self.lines += lines

    def let(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.add(f"{name} = {instruction}")
        return name

    def label(self) -> str:
        return f"block{next(self.numbers)}"

    def call(self, result: str, intrinsic: str, *arguments: str) -> str:
        kinds = (each[: each.index(">") + 1] if each[0] == "<" else each.split()[0] for each in arguments)
        self.declarations.add(f"declare {result} @llvm.{intrinsic}({', '.join(kinds)})")
        instruction = f"call {result} @llvm.{intrinsic}({', '.join(arguments)})"
        if result != "void":
            return self.let(instruction)
        self.add(instruction)
        return ""

    def select(self, condition: str, chosen: str, otherwise: str) -> str:
        # Without the hint, LLVM may turn it into a branch.
        return self.let(f"select {condition}, {chosen}, {otherwise}, !unpredictable !{{}}")

    def splat(self, element: str, scalar: str) -> str:
        kind = f"<{self.lanes} x {element}>"
        single = self.let(f"insertelement {kind} poison, {element} {scalar}, i64 0")
        return self.let(f"shufflevector {kind} {single}, {kind} poison, <{self.lanes} x i32> zeroinitializer")

    def lane_numbers(self) -> str:
        return _numbers(range(self.lanes))

    def name(self, node: Node) -> str:
        if node.op is not Op.CONSTANT:
            return self.names[node]
        exact = (
            f"0x{struct.pack('>d', node.attribute).hex()}"
            if node.dtype.kind == "f"
            else str(int(node.attribute))
        )
        return f"<{', '.join([f'{_NAMES[node.dtype]} {exact}'] * self.lanes)}>" if node.vector else exact

    def typed(self, node: Node) -> str:
        return f"{self.type(node)} {self.name(node)}"

    def type(self, node: Node) -> str:
        return f"<{self.lanes} x {_NAMES[node.dtype]}>" if node.vector else _NAMES[node.dtype]

    def stored_type(self, node: Node) -> str:
        return f"<{self.lanes} x {_stored(node.dtype)}>" if node.vector else _stored(node.dtype)

    def suffix(self, node: Node) -> str:
        return f"{f'v{self.lanes}' * node.vector}{node.dtype.kind}{8 * node.dtype.itemsize}"


def _stored(dtype: DType) -> str:
    return "i8" if dtype == BOOL else _NAMES[dtype]


def _prefix_length(stride: Node, first: Node, last: Node, *indices: Node) -> int:
    """The number of active lanes, if they are known to be the first ones and adjacent. Otherwise 0."""
    return (
        int(last.attribute) + 1
        if stride.is_constant(1) and first.is_constant(0) and last.op is Op.CONSTANT and not indices
        else 0
    )


def _numbers(numbers: Iterable[int]) -> str:
    return f"<{', '.join(f'i32 {number}' for number in numbers)}>"


def _conversion(source: DType, target: DType) -> str:
    widening = target.itemsize > source.itemsize
    return {
        "bi": "zext",
        "bf": "uitofp",
        "ii": "sext" if widening else "trunc",
        "if": "sitofp",
        "fi": "fptosi",
        "ff": "fpext" if widening else "fptrunc",
    }[source.kind + target.kind]
