"""A slow reference interpreter for the IR, which checks every memory access."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from semiparse.ir.nodes import I32, WARP, DType, Kernel, KernelError, Node, Op

_SCALAR = -1  # The lane that makes scalar accesses.
_ARITHMETIC: dict[Op, Callable[..., Any]] = {
    Op.ADD: np.add,
    Op.SUBTRACT: np.subtract,
    Op.MULTIPLY: np.multiply,
    Op.DIVIDE: np.divide,
    Op.QUOTIENT: np.floor_divide,
    Op.MULTIPLY_ADD: lambda a, b, c: a * b + c,
    Op.AND: np.bitwise_and,
    Op.OR: np.bitwise_or,
    Op.XOR: np.bitwise_xor,
    Op.SHIFT_LEFT: np.left_shift,
    Op.SHIFT_RIGHT: lambda a, b: (a.view(f"u{a.itemsize}") >> b.view(f"u{a.itemsize}")).view(a.dtype),
    Op.FLOOR: np.floor,
    Op.SQRT: np.sqrt,
    Op.LESS: np.less,
    Op.LESS_EQUAL: np.less_equal,
    Op.EQUAL: np.equal,
    Op.SELECT: np.where,
    Op.REDUCE_SUM: np.sum,
    Op.REDUCE_MAX: np.max,
}


def interpret(
    kernel: Kernel,
    arguments: Mapping[str, Any],
    tasks: range,
    kept: dict[int, Any] | None = None,
    threads: int = 0,
) -> None:
    """Raises `KernelError` on an access out of bounds, a read of uninitialised memory, or a data race.

    Scratch memory is `kept` in that dict, if one is given, for later calls. A GPU's kernel needs its
    number of `threads`.
    """
    kept = {} if kept is None else kept
    arrays = {each.node: _Memory(each.name, arguments[each.name]) for each in kernel.parameters_of(Op.ARRAY)}
    for task in tasks:
        integers = {x.node: x.node.dtype.type(arguments[x.name]) for x in kernel.parameters_of(Op.INTEGER)}
        if (owner := 0 if kernel.shares_scratch else task) not in kept:
            kept[owner] = {
                each.node: _Memory(each.name, np.zeros(each.size(arguments), each.node.dtype), defined=False)
                for each in kernel.parameters_of(Op.SCRATCH)
            }
        with np.errstate(all="ignore"):
            machine = _Threads if threads else _Task
            machine(task, threads or kernel.lanes, arrays | kept[owner], integers).block(kernel.body)
        for memory in (arrays | kept[owner]).values():
            memory.end_task()
    for memory in (memory for scratch in kept.values() for memory in scratch.values()):
        memory.end_launch()


class _Memory:
    """An array addressed by flat offsets, with a record of which lanes have accessed each element."""

    def __init__(self, name: str, array: Any, defined: bool = True) -> None:
        self.name, self.array, self.defined = name, array, defined
        self.strides = [stride // array.itemsize for stride in array.strides]
        self.indices = {
            sum(at * stride for at, stride in zip(index, self.strides, strict=True)): index
            for index in np.ndindex(array.shape)
        }
        self.written: set[int] = set()
        self.by_this_task, self.by_other_tasks = dict[int, bool](), dict[int, bool]()  # Whether one wrote it.
        self.writers: dict[int, int] = {}  # These two cover the accesses since the last barrier.
        self.readers: dict[int, set[int]] = {}

    def read(self, offset: int, lane: int) -> Any:
        self._check(offset, lane, {self.writers.get(offset, lane)}, writes=False)
        if not self.defined and offset not in self.written:
            raise KernelError(f"{self.name}[{offset}] is read before it is written")
        self.readers.setdefault(offset, set()).add(lane)
        return self.array[self.indices[offset]]

    def write(self, offset: int, lane: int, value: Any) -> None:
        self._check(
            offset, lane, {self.writers.get(offset, lane), *self.readers.get(offset, ())}, writes=True
        )
        self.writers[offset] = lane
        self.written.add(offset)
        self.array[self.indices[offset]] = value

    def barrier(self) -> None:
        self.writers.clear()
        self.readers.clear()

    def end_task(self) -> None:
        self.barrier()
        self.by_other_tasks |= self.by_this_task
        self.by_this_task.clear()

    def end_launch(self) -> None:
        self.by_other_tasks.clear()

    def _check(self, offset: int, lane: int, others: set[int], writes: bool) -> None:
        if offset not in self.indices:
            raise KernelError(f"{self.name}[{offset}] is out of bounds")
        if others != {lane}:
            raise KernelError(f"lanes {sorted(others | {lane})} race for {self.name}[{offset}]")
        if offset in self.by_other_tasks and (writes or self.by_other_tasks[offset]):
            raise KernelError(f"two tasks race for {self.name}[{offset}]")
        self.by_this_task[offset] = writes or self.by_this_task.get(offset, False)


class _Task:
    def __init__(self, task: int, lanes: int, memories: dict[Node, _Memory], values: dict[Node, Any]) -> None:
        self.task, self.lanes, self.memories, self.values = task, lanes, memories, values

    def block(self, body: Sequence[Node]) -> None:
        for node in body:
            inputs = [self.value(each) for each in node.inputs]
            self.values[node] = (
                _ARITHMETIC[node.op](*inputs) if node.op in _ARITHMETIC else self.run(node, inputs)
            )

    def value(self, node: Node) -> Any:
        if node.op is Op.CONSTANT:
            return np.full(self.lanes, node.attribute) if node.vector else node.attribute
        return self.memories[node] if node in self.memories else self.values[node]

    def run(self, node: Node, inputs: list[Any]) -> Any:
        match node.op:
            case Op.TASK:
                return np.int64(self.task)
            case Op.LANE:
                return np.arange(self.lanes, dtype=I32)
            case Op.STRIDE:
                return np.int64(inputs[0].strides[node.attribute])
            case Op.CONVERT:
                return inputs[0].astype(node.dtype)
            case Op.BITCAST:
                return inputs[0].view(node.dtype)
            case Op.SPLAT:
                return np.full(self.lanes, inputs[0])
            case Op.SHUFFLE:
                return np.concatenate(inputs)[list(node.attribute)]
            case Op.GET:
                return inputs[0]
            case Op.SET:
                self.values[node.inputs[0]] = inputs[1]
            case Op.LOAD:
                return self.load(node.dtype, *inputs)
            case Op.STORE:
                memory, value, *address = inputs
                for lane, offset in self.offsets(*address):
                    memory.write(offset, lane, value if lane < 0 else value[lane])
            case Op.ACCUMULATE:
                memory, value, *address = inputs
                in_order = _SCALAR if len(address) > 4 else None  # Colliding is no race.
                for lane, offset in self.offsets(*address):
                    amount, by = value if lane < 0 else value[lane], in_order or lane
                    memory.write(offset, by, memory.read(offset, by) + amount)
            case Op.CLEAR:
                memory, start, length = inputs
                for offset in range(start, start + length):
                    memory.write(offset, _SCALAR, 0)
            case Op.LOOP:
                first, last, step = inputs
                for counter in range(first, last + np.sign(step), step):
                    self.values[node] = np.int64(counter)
                    self.block(node.body)
            case Op.WHILE:
                while self.value(node.inputs[0]):
                    self.block(node.body)
            case Op.IF if inputs[0]:
                self.block(node.body)
            case Op.BARRIER:
                for memory in self.memories.values():
                    memory.barrier()
        return None

    def load(self, dtype: DType, memory: _Memory, offset: int, *lanes: int) -> Any:
        if not lanes:
            return memory.read(int(offset), _SCALAR)
        vector = np.full(self.lanes, np.nan).astype(dtype)  # An inactive lane must never matter.
        for lane, at in self.offsets(offset, *lanes):
            vector[lane] = memory.read(at, lane)
        return vector

    def offsets(self, offset: int, *lanes: Any) -> list[tuple[int, int]]:
        if not lanes:
            return [(_SCALAR, int(offset))]
        stride, first, last, *indices = lanes
        if not 0 <= first <= last < self.lanes:
            raise KernelError(f"the active lanes cannot be {first} to {last}")
        offsets = sum(indices, offset + np.arange(self.lanes) * stride)
        return [(lane, int(offsets[lane])) for lane in range(first, last + 1)]


class _Threads(_Task):
    """A GPU's threads in lockstep. A value has an element for each, and a mask says which are active."""

    def __init__(self, task: int, lanes: int, memories: dict[Node, _Memory], values: dict[Node, Any]) -> None:
        super().__init__(task, lanes, memories, values)
        self.threads, self.active = np.arange(lanes, dtype=I32), np.ones(lanes, bool)

    def run(self, node: Node, inputs: list[Any]) -> Any:
        match node.op:
            case Op.TASK:
                return node.dtype.type(self.task)
            case Op.THREAD:
                return self.threads
            case Op.SET:
                before = self.values.get(node.inputs[0])
                self.values[node.inputs[0]] = np.where(
                    self.active, inputs[1], inputs[1] if before is None else before
                )
            case Op.SHUFFLE_XOR:
                warps, masks = self.active.reshape(-1, WARP), self.by_thread(inputs[1])[self.active]
                if (warps != warps[:, :1]).any() or (masks >= WARP).any():
                    raise KernelError("a shuffle needs all the threads of one warp")
                return self.by_thread(inputs[0])[self.threads ^ inputs[1] % WARP]
            case Op.LOAD:
                loaded = np.zeros(self.lanes, node.dtype)
                for thread, offset in self.each_active(inputs[1]):
                    loaded[thread] = inputs[0].read(offset, thread)
                return loaded
            case Op.STORE | Op.ACCUMULATE:
                memory, values = inputs[0], self.by_thread(inputs[1])
                for thread, offset in self.each_active(inputs[2]):
                    before = memory.read(offset, thread) if node.op is Op.ACCUMULATE else None
                    memory.write(
                        offset, thread, values[thread] if before is None else before + values[thread]
                    )
            case Op.LOOP:
                self.values[node], last, step = inputs
                while self.block_if((last - self.values[node]) * np.sign(step) >= 0, node.body):
                    self.values[node] = self.values[node] + step
            case Op.WHILE:
                while self.block_if(self.value(node.inputs[0]), node.body):
                    pass
            case Op.IF:
                self.block_if(inputs[0], node.body)
            case Op.BARRIER if not self.active.all():
                raise KernelError("a barrier needs all the threads")
            case _:
                return super().run(node, inputs)
        return None

    def block_if(self, condition: Any, body: Sequence[Node]) -> bool:
        """Whether any thread has run it."""
        outer, self.active = self.active, self.active & condition
        if has_run := bool(self.active.any()):
            self.block(body)
        self.active = outer
        return has_run

    def by_thread(self, value: Any) -> np.ndarray:
        return np.broadcast_to(value, self.lanes)

    def each_active(self, value: Any) -> Iterable[tuple[int, int]]:
        return zip(
            self.threads[self.active].tolist(), self.by_thread(value)[self.active].tolist(), strict=True
        )
