"""A kernel as text, for people. A value that is used once is written where it is used."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from semiparse.ir.nodes import Kernel, Node, Op, all_nodes

_INFIX = {
    Op.ADD: "+",
    Op.SUBTRACT: "-",
    Op.MULTIPLY: "*",
    Op.DIVIDE: "/",
    Op.QUOTIENT: "//",
    Op.AND: "&",
    Op.OR: "|",
    Op.XOR: "^",
    Op.SHIFT_LEFT: "<<",
    Op.SHIFT_RIGHT: ">>",
    Op.LESS: "<",
    Op.LESS_EQUAL: "<=",
    Op.EQUAL: "==",
}
_LONGEST_INLINED = 60


def printed(kernel: Kernel) -> str:
    parameters = ", ".join(f"{each.name}: {each.node.dtype} {each.node.op}" for each in kernel.parameters)
    lines = _Printer(kernel).block(kernel.body)
    return "\n".join([f"kernel {kernel.name}({parameters}), {kernel.lanes} lanes:", *lines])


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.uses = Counter(each for node in all_nodes(kernel.body) for each in node.inputs)
        self.texts = {each.node: each.name for each in kernel.parameters}
        self.names: Counter[str] = Counter()

    def block(self, body: Sequence[Node]) -> Iterator[str]:
        for node in body:
            if line := self.statement(node):
                yield f"  {line}"
            yield from (f"  {line}" for line in self.block(node.body))

    def statement(self, node: Node) -> str | None:
        inputs = [str(each.attribute) if each.op is Op.CONSTANT else self.texts[each] for each in node.inputs]
        match node.op:
            case Op.COMMENT:
                return f"# {node.attribute}"
            case Op.LOOP:
                first, last, step = inputs
                by = "" if step == "1" else f" by {step}"
                return f"for {self.name(node, node.attribute)} from {first} to {last}{by}:"
            case Op.WHILE | Op.IF:
                return f"{node.op} {inputs[0]}:"
            case Op.VARIABLE:
                return f"{self.name(node, node.attribute)}: {node.type}"
            case Op.SET:
                return " = ".join(inputs)
            case Op.STORE | Op.ACCUMULATE:
                memory, value, *place = inputs
                return f"{_access(memory, *place)} {'=' if node.op is Op.STORE else '+='} {value}"
        text = _expression(node, inputs)
        if node.type is None:
            return text
        if node.name:
            return f"{self.name(node, node.name)} = {text}"
        # A read stays in its place, as what it reads may change before it is used.
        if node.op in (Op.GET, Op.LOAD) or self.uses[node] > 1 or len(text) > _LONGEST_INLINED:
            return f"{self.name(node, '%')} = {text}"
        self.texts[node] = f"({text})" if node.op in _INFIX else text
        return None

    def name(self, node: Node, stem: str) -> str:
        self.names[stem] += 1
        number = self.names[stem]
        self.texts[node] = f"%{number}" if stem == "%" else stem if number == 1 else f"{stem}_{number}"
        return self.texts[node]


def _expression(node: Node, inputs: list[str]) -> str:
    match node.op:
        case op if op in _INFIX:
            return f" {_INFIX[op]} ".join(inputs)
        case Op.GET | Op.SPLAT:
            return inputs[0]
        case Op.LOAD:
            return _access(*inputs)
        case Op.STRIDE:
            return f"{inputs[0]}.stride{node.attribute}"
        case Op.CONVERT:
            return f"{node.dtype}({inputs[0]})"
    return f"{node.op}({', '.join(inputs)})" if inputs else node.op


def _access(memory: str, offset: str, *lanes: str) -> str:
    if not lanes:
        return f"{memory}[{offset}]"
    stride, first, last = lanes
    return f"{memory}[{offset} + lane{'' if stride == '1' else f' * {stride}'} for {first}..{last}]"
