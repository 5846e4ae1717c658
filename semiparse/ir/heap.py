"""A priority queue for use inside a kernel."""

from __future__ import annotations

from semiparse.ir.builder import Builder
from semiparse.ir.nodes import F64
from semiparse.ir.values import Value, maximum, minimum, where


class Heap:
    """A binary min-heap of integers with float64 keys. The integer parameter named `size` is its capacity."""

    def __init__(self, b: Builder, name: str, size: str) -> None:
        self._b, self.count = b, b.variable(f"{name}_count", 0)
        self._keys, self._payloads = b.scratch(f"{name}_keys", F64, size), b.scratch(name, b.index, size)

    def push(self, key: Value, payload: Value) -> None:
        hole = self._b.variable("hole", self.count.value)
        self.count.value += 1
        self._keys[hole.value] = key

        def parent() -> Value:
            return maximum(hole.value - 1, 0) >> 1

        with self._b.while_(lambda: (hole.value > 0) & (self._keys[parent()] > key)):
            hole.value = self._move(parent(), hole.value)
        self._keys[hole.value], self._payloads[hole.value] = key, payload

    def pop(self) -> tuple[Value, Value]:
        """The least key and its integer. The heap must not be empty."""
        least = self._keys[0], self._payloads[0]
        self.count.value = last = self.count.value - 1
        hole = self._b.variable("hole", 0)

        def smaller_child() -> Value:
            left, right = (minimum(2 * hole.value + side, last) for side in (1, 2))
            return where(self._keys[right] < self._keys[left], right, left)

        with self._b.while_(lambda: self._keys[smaller_child()] < self._keys[last]):
            hole.value = self._move(smaller_child(), hole.value)
        self._move(last, hole.value)
        return least

    def _move(self, source: Value, target: Value) -> Value:
        self._keys[target], self._payloads[target] = self._keys[source], self._payloads[source]
        return source
