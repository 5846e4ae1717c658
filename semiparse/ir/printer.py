"""Print a kernel as indented text. A value that is used once is inlined where it is used."""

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
_SUMS = (Op.ADD, Op.SUBTRACT)
_LONGEST_INLINED = 72


def format_kernel(kernel: Kernel) -> str:
    parameters = [
        f"  {x.name}: {x.node.dtype} {'shared ' * x.is_shared}{x.node.op}," for x in kernel.parameters
    ]
    body = _Printer(kernel).block(kernel.body)
    return "\n".join([f"kernel {kernel.name}(", *parameters, f"), {kernel.lanes} lanes:", *body])


class _Printer:
    def __init__(self, kernel: Kernel) -> None:
        self.uses = Counter(each for node in all_nodes(kernel.body) for each in node.inputs)
        self.texts = {each.node: each.name for each in kernel.parameters}
        self.inlined: set[Node] = set()
        self.names: Counter[str] = Counter()

    def block(self, body: Sequence[Node]) -> Iterator[str]:
        for node in body:
            if line := self.statement(node):
                yield f"  {line}"
            yield from (f"  {line}" for line in self.block(node.body))

    def statement(self, node: Node) -> str | None:
        inputs = list(map(self.text, node.inputs))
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
                (memory, _, *address), assign = node.inputs, "=" if node.op is Op.STORE else "+="
                return f"{self.access(memory, *address)} {assign} {inputs[1]}"
        text = self.expression(node, inputs)
        if node.type is None:
            return text
        if node.name:
            return f"{self.name(node, node.name)} = {text}"
        # A load is never inlined, as memory may change before the value is used.
        is_shared = self.uses[node] > 1 and node.op not in (Op.TASK, Op.THREAD, Op.STRIDE)
        if node.op in (Op.GET, Op.LOAD) or is_shared or len(text) > _LONGEST_INLINED:
            return f"{self.name(node, '%')} = {text}"
        self.texts[node] = text
        self.inlined.add(node)
        return None

    def expression(self, node: Node, inputs: list[str]) -> str:
        match node.op:
            case op if op in _INFIX:
                left, right = node.inputs
                if op is Op.ADD and right.op is Op.CONSTANT and right.attribute < 0:
                    return f"{self.operand(left, op, is_left=True)} - {-right.attribute}"
                return f"{self.operand(left, op, is_left=True)} {_INFIX[op]} {self.operand(right, op)}"
            case Op.SELECT if node.inputs[0].op is Op.LESS:
                compared, choices = list(map(self.text, node.inputs[0].inputs)), inputs[1:]
                if choices in (compared, compared[::-1]):
                    return f"{'min' if choices == compared else 'max'}({', '.join(choices)})"
            case Op.GET:
                return inputs[0]
            case Op.SPLAT:
                return self.operand(node.inputs[0])
            case Op.LOAD:
                return self.access(*node.inputs)
            case Op.STRIDE:
                return f"{inputs[0]}.stride{node.attribute}"
            case Op.SHUFFLE:
                inputs = [*inputs, str(list(node.attribute))]
            case Op.CONVERT:
                return f"{node.dtype}({inputs[0]})"
        return f"{node.op}({', '.join(inputs)})" if inputs else node.op

    def access(self, memory: Node, offset: Node, *lanes: Node) -> str:
        if not lanes:
            return f"{self.text(memory)}[{self.text(offset)}]"
        stride, first, last, *indices = lanes
        step = "lane" if stride.is_constant(1) else f"lane * {self.operand(stride)}"
        lane = " + ".join([*[step] * (not stride.is_constant(0)), *map(self.operand, indices)]) or "0"
        active = f"{self.operand(first)}..{self.operand(last)}"
        return f"{self.text(memory)}[{self.operand(offset, Op.ADD, is_left=True)} + {lane} for {active}]"

    def operand(self, node: Node, of: Op | None = None, is_left: bool = False) -> str:
        """In parentheses, unless it is a product in a sum, or a sum at the left of one."""
        binds = of in _SUMS and (node.op is Op.MULTIPLY or (is_left and node.op in _SUMS))
        is_compound = node in self.inlined and node.op in _INFIX
        return f"({self.text(node)})" if is_compound and not binds else self.text(node)

    def text(self, node: Node) -> str:
        return str(node.attribute) if node.op is Op.CONSTANT else self.texts[node]

    def name(self, node: Node, stem: str) -> str:
        self.names[stem] += 1
        number = self.names[stem]
        self.texts[node] = f"%{number}" if stem == "%" else stem if number == 1 else f"{stem}_{number}"
        return self.texts[node]
