"""Move a row of a part between a group's sentences and the lanes, by transposing squares in registers.

In the caller's array a row is contiguous, and sentences are far apart. In the chart it is the other way
round. A gather would cost an instruction for each number, and read each cache line many times.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from semiparse.ir import Buffer, Builder, DType, Lanes, Operand, Value, minimum
from semiparse.ir.builder import Subscript
from semiparse.ir.values import transposed

_ROWS_AHEAD = 3  # The rows have gaps, which defeat the processor's own prefetcher.


class Row(NamedTuple):
    """The entries `array[sentence, *outer, first..last]`."""

    outer: Sequence[Operand]
    first: Value
    last: Value
    extent: Value  # Of the array's last axis.


def row_buffer_size(longest: int, lanes: int) -> int:
    return (longest + 1 + lanes) * lanes


class RowBuffer:
    """It holds a vector for each entry of one row. A buffer serves either to `load` or to `add_to`."""

    def __init__(self, b: Builder, name: str, dtype: DType, sentences: Buffer) -> None:
        self._b, self._lanes = b, Lanes(b, 0, b.lanes - 1)
        self._buffer = b.scratch(name, dtype, "row_buffer_size")
        self._buffer.clear((0,), b.integer("row_buffer_size"))
        b.barrier()
        self._by_lane = sentences[self._lanes + b.task * b.lanes]
        self._sentences = [sentences[b.task * b.lanes + slot] for slot in range(b.lanes)]

    def __getitem__(self, x: Operand) -> Value:
        return self._buffer[self._lanes + x * self._b.lanes]

    def __setitem__(self, x: Operand, value: Operand) -> None:
        self._buffer[self._lanes + x * self._b.lanes] = value

    def load(self, array: Buffer, row: Row, last_sentence: Value) -> None:
        """A shared part has only sentence 0."""
        b, is_transposable = self._b, (array.last_stride == 1) & (row.extent >= self._b.lanes)
        with b.if_(is_transposable):
            for start in self._squares(row):
                sentences = (minimum(each, last_sentence) for each in self._sentences)
                vectors = [array.as_contiguous()[self._prefetched(array, x, row, start)] for x in sentences]
                for offset, vector in enumerate(transposed(vectors)):
                    self[start + offset] = vector
        with b.if_(~is_transposable, unlikely=True), b.loop("x", row.first, row.last) as x:
            self[x] = array[self._gather(minimum(self._by_lane, last_sentence)), *row.outer, x]

    def add_to(self, array: Buffer, row: Row) -> None:
        """The array must be contiguous. The buffer is left zeroed, as a square may exceed the row."""
        b, is_transposable = self._b, row.extent >= self._b.lanes
        with b.if_(is_transposable):
            for start in self._squares(row):
                vectors = transposed([self[start + offset] for offset in range(b.lanes)])
                b.barrier()  # A square may overlap the one before.
                for offset, (sentence, vector) in enumerate(zip(self._sentences, vectors, strict=True)):
                    array.accumulate(self._prefetched(array, sentence, row, start), vector)
                    self[start + offset] = 0.0
        with b.if_(~is_transposable, unlikely=True), b.loop("x", row.first, row.last) as x:
            array.accumulate((self._gather(self._by_lane), *row.outer, x), self[x])
            self[x] = 0.0

    def _squares(self, row: Row) -> Iterator[Value]:
        with self._b.loop("square", row.first, row.last, self._b.lanes) as start:
            yield minimum(start, row.extent - self._b.lanes)

    def _prefetched(self, array: Buffer, sentence: Value, row: Row, start: Value) -> tuple[Subscript, ...]:
        """The subscripts of a vector. The same one of a later row is fetched meanwhile."""
        if row.outer:
            array.prefetch(
                (sentence, *row.outer[:-1], row.outer[-1] + _ROWS_AHEAD, start + self._b.lanes // 2)
            )
        return sentence, *row.outer, self._lanes + start

    def _gather(self, indices: Value) -> Lanes:
        return Lanes(self._b, 0, self._b.lanes - 1, stride=0, indices=indices)
