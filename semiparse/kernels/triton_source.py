"""The Triton target: a kernel as the source of a Triton function. Writing it needs no Triton.

A program does one task. The function takes the kernel's parameters in order, with each array's strides,
in entries, after it. Scratch memory has a row for each task.
"""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count

from semiparse.kernels.ir import BOOL, F32, F64, I32, I64, DType, Kernel, Node, Op

_TYPES = {BOOL: "tl.int1", I32: "tl.int32", I64: "tl.int64", F32: "tl.float32", F64: "tl.float64"}
_POINTERS = {BOOL: "*u1", I32: "*i32", I64: "*i64", F32: "*fp32", F64: "*fp64"}
_FORMULAS = {
    Op.ADD: "{} + {}",
    Op.SUBTRACT: "{} - {}",
    Op.MULTIPLY: "{} * {}",
    Op.DIVIDE: "{} / {}",
    Op.QUOTIENT: "{} // {}",
    Op.MULTIPLY_ADD: "tl.fma({}, {}, {})",
    Op.AND: "{} & {}",
    Op.OR: "{} | {}",
    Op.XOR: "{} ^ {}",
    Op.SHIFT_LEFT: "{} << {}",
    Op.FLOOR: "tl.floor({})",
    Op.SQRT: "tl.sqrt({})",
    Op.LESS: "{} < {}",
    Op.LESS_EQUAL: "{} <= {}",
    Op.EQUAL: "{} == {}",
    Op.SELECT: "tl.where({}, {}, {})",
    # These are `tl.sum` and `tl.max`, which can be interpreted only if that was chosen before the import.
    Op.SUM_LANES: "tl.reduce({}, 0, tl.standard._sum_combine)",
    Op.LARGEST_LANE: "tl.reduce({}, 0, tl.standard._elementwise_max)",
}
_IN_FLOAT32 = {Op.DIVIDE: "tl.div_rn({}, {})", Op.SQRT: "tl.sqrt_rn({})"}  # The usual ones are approximate.


def signature(kernel: Kernel) -> dict[str, str]:
    """The function's arguments, and their types as Triton's compiler names them."""
    types = {}
    for number, (_, node, rank) in enumerate(kernel.parameters):
        types[f"p{number}"] = "i64" if node.op is Op.INTEGER else _POINTERS[node.dtype]
        types |= {f"p{number}_{axis}": "i64" for axis in range(rank)}
    return types


def source(kernel: Kernel) -> str:
    """Of a function that has the kernel's name, and needs `triton.language` as `tl`."""
    types = signature(kernel)
    arguments = ", ".join(f"{name}: tl.int64" if kind == "i64" else name for name, kind in types.items())
    return "\n    ".join([f"def {kernel.name}({arguments}):", *_Body(kernel).lines]) + "\n"


class _Body:
    def __init__(self, kernel: Kernel) -> None:
        self.lanes, self.numbers = kernel.lanes, count()
        self.lines: list[str] = []
        self.known: ChainMap[str, str] = ChainMap()  # The name of each formula in scope.
        self.constants: dict[str, str] = {}
        self.names = {each.node: f"p{number}" for number, each in enumerate(kernel.parameters)}
        self.add("task = tl.program_id(0).to(tl.int64)", f"lane = tl.arange(0, {self.lanes}).to(tl.int64)")
        # The interpreter narrows small integers, whatever their annotation.
        self.add(*(f"{x} = {x}.to(tl.int64)" for x, kind in signature(kernel).items() if kind == "i64"))
        for _, node, _ in kernel.parameters_of(Op.SCRATCH):
            self.add(f"{self.name(node)} += task * {self.name(node.inputs[0])}")
        self.block(kernel.body)
        self.lines[:0] = (f"{name} = {formula}" for formula, name in self.constants.items())

    def block(self, body: Sequence[Node]) -> None:
        for node in body:
            if name := self.statement(node):
                self.names[node] = name

    def statement(self, node: Node) -> str | None:
        inputs = node.inputs
        match node.op:
            case Op.LOOP:
                first, last, step = inputs
                past = self.let(f"{self.name(last)} + {self.number(1 if step.detail > 0 else -1, I64)}")
                with self.loop(self.name(first), past, step.detail) as self.names[node]:
                    self.block(node.body)
            case Op.WHILE | Op.WHEN:
                with self.nested(f"{'if' if node.op is Op.WHEN else 'while'} {self.name(inputs[0])}:"):
                    self.block(node.body)
            case Op.VARIABLE:
                return self.fresh("variable")
            case Op.GET:
                return self.read(self.name(inputs[0]))
            case Op.SET:
                self.add(f"{self.name(inputs[0])} = {self.name(inputs[1])}")
            case Op.LOAD:
                return self.read(f"tl.load({', '.join(self.place(*inputs))})")
            case Op.STORE | Op.ADD_TO:
                place, value = self.place(inputs[0], *inputs[2:]), self.name(inputs[1])
                if node.op is Op.ADD_TO:
                    value = f"tl.load({', '.join(place)}) + {value}"
                self.add(f"tl.store({', '.join([place[0], value, *place[1:]])})")
            case Op.CLEAR:
                (start,), length = self.place(*inputs[:2]), self.name(inputs[2])
                with self.loop(self.number(0, I64), length, self.lanes) as done:
                    entries, zero = self.let(f"{done} + lane"), self.number(0, inputs[0].dtype)
                    self.add(f"tl.store({start} + {entries}, {zero}, {entries} < {length})")
            case Op.BARRIER:
                self.add("tl.debug_barrier()")
            case Op.NOTE:
                self.add(f"# {node.detail}")
            case Op.CHECKPOINT:
                pass
            case _:
                return self.let(self.formula(node))
        return None

    def formula(self, node: Node) -> str:
        inputs, kind = [*map(self.name, node.inputs)], _TYPES[node.dtype]
        match node.op:
            case Op.TASK:
                return "task"
            case Op.LANE:
                return f"tl.arange(0, {self.lanes})"
            case Op.STRIDE:
                return f"{inputs[0]}_{node.detail}"
            case Op.SPLAT:
                return f"tl.full([{self.lanes}], {inputs[0]}, {kind})"
            case Op.CONVERT:
                return f"{inputs[0]}.to({kind})"
            case Op.REINTERPRET:
                return f"{inputs[0]}.to({kind}, bitcast=True)"
            case Op.SHIFT_RIGHT:
                unsigned = (f"{each}.to(tl.u{node.dtype}, bitcast=True)" for each in inputs)
                return f"({' >> '.join(unsigned)}).to({kind}, bitcast=True)"
            case op if op in _IN_FLOAT32 and node.dtype == F32:
                return _IN_FLOAT32[op].format(*inputs)
        return _FORMULAS[node.op].format(*inputs)

    def place(self, memory: Node, offset: Node, *lanes: Node) -> list[str]:
        """The address or addresses, and the mask if some lanes may be idle."""
        address = self.let(f"{self.name(memory)} + {self.name(offset)}")
        if not lanes:
            return [address]
        stride, first, last = lanes
        distances = "lane" if stride.is_constant(1) else self.let(f"lane * {self.name(stride)}")
        ends = [(first, 0, ">="), (last, self.lanes - 1, "<=")]
        tests = [f"(lane {test} {self.name(end)})" for end, edge, test in ends if not end.is_constant(edge)]
        return [self.let(f"{address} + {distances}"), *([self.let(" & ".join(tests))] if tests else [])]

    # Text

    @contextmanager
    def loop(self, first: str, past: str, step: int) -> Iterator[str]:
        counter = self.fresh("i")
        with self.nested(f"for {counter} in range({first}, {past}, {step}):"):
            yield self.let(f"tl.cast({counter}, tl.int64)")  # The interpreter counts in Python's integers.

    @contextmanager
    def nested(self, header: str) -> Iterator[None]:
        self.add(header)
        self.known, start = self.known.new_child(), len(self.lines)
        yield
        if all(line.lstrip().startswith("#") for line in self.lines[start:]):
            self.add("pass")
        self.known = self.known.parents

    def add(self, *lines: str) -> None:
        self.lines += ("    " * (len(self.known.maps) - 1) + line for line in lines)

    def let(self, formula: str) -> str:
        """Triton's front end is slow, so no formula is written twice."""
        if formula not in self.known:
            self.known[formula] = formula if formula.isidentifier() else self.read(formula)
        return self.known[formula]

    def read(self, changing: str) -> str:
        name = self.fresh("v")
        self.add(f"{name} = {changing}")
        return name

    def fresh(self, stem: str) -> str:
        return f"{stem}{next(self.numbers)}"

    def name(self, node: Node) -> str:
        return (
            self.number(node.detail, node.dtype, node.vector) if node.op is Op.CONSTANT else self.names[node]
        )

    def number(self, number: float, dtype: DType, vector: bool = False) -> str:
        """With its type, as Triton might round a bare float to float32."""
        shape, exact = [self.lanes] * vector, dtype.type(number)
        formula = f"tl.full({shape}, {exact.item()}, {_TYPES[dtype]})"
        if not math.isfinite(exact) or str(exact) == "-0.0":
            bits = exact.view(f"i{dtype.itemsize}")
            formula = f"tl.full({shape}, {bits}, {_TYPES[bits.dtype]}).to({_TYPES[dtype]}, bitcast=True)"
        return self.constants.setdefault(formula, f"c{len(self.constants)}")
