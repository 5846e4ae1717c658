"""The context of a kernel for a GPU. Task b parses sentence b.

Nothing has checked the lengths, so the kernel does, against the arguments `LONGEST_NAMES`. A sentence with a
bad one is parsed at the longest, and its results are NaN.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from operator import and_
from typing import NamedTuple

from semiparse.codegen.context import KernelContext
from semiparse.codegen.gpu.layout import GpuLayout
from semiparse.codegen.gpu.schedule import GpuSchedule, Source
from semiparse.codegen.gpu.threads import Share, ThreadLoops
from semiparse.codegen.layout import Chart
from semiparse.codegen.loops import LoopEmitter
from semiparse.codegen.points import LoopPoint
from semiparse.deduction.language import Atom, PerWordPart, Symbol
from semiparse.deduction.order import last_time
from semiparse.deduction.program import Step
from semiparse.ir import F64, I32, Buffer, Builder, DType, Operand, Value, maximum, where
from semiparse.semirings.algebra import Algebra, Element, max_accurate_score

LONGEST_NAMES = "longest", "second_longest"

_LOWEST_SCORE = -1e200  # No sum of these overflows, which would look like "no tree".


class Retry(NamedTuple):
    """A kernel that parses again in float64 where a total is not under the argument `limit`."""

    dtype: DType  # Of the scores and their gradients.
    # Each word's highest score in this part is subtracted, and written to `shifts`, (B, words).
    shifted: PerWordPart | None


class GpuContext(KernelContext):
    """If it is `loss_augmented`, the array `costs:name`, (B, ...), is added to each part."""

    chart: Chart[GpuLayout]

    def __init__(
        self,
        name: str,
        schedule: GpuSchedule,
        algebra: Algebra,
        in_shared_memory: bool,
        loss_augmented: bool = False,
        retry: Retry | None = None,
    ) -> None:
        b = Builder(name, lanes=1, index=I32)
        dtypes = [retry.dtype if retry else dtype for dtype in algebra.input_dtypes]
        super().__init__(b, schedule.program, algebra, dtypes)
        self.schedule, self.retry = schedule, retry
        self.longest = list(map(b.integer, LONGEST_NAMES[: len(self.padded)]))
        lengths, checks = list[Value](), []
        for array, least, most in zip(self._lengths, self.program.least_lengths, self.longest, strict=True):
            given = array[b.task]
            checks.append((given >= least) & (given <= most.to(given.dtype)))
            lengths.append(where(checks[-1], given.to(b.index), most).named("nm"[len(lengths)]))
        self._has_valid_lengths = reduce(and_, checks)
        self.loops = LoopEmitter(b, lengths, LoopPoint({}, self._sizes, b.task, 0, self._readers))
        self.threads, self.last_time = ThreadLoops(b, self.loops), last_time(self.program.order, lengths)
        self._layout, self._in_shared_memory = GpuLayout(self.program, self.longest), in_shared_memory
        self.chart = self.new_chart("chart", algebra.dtypes)
        self._costs: dict[Symbol, Buffer] = {
            part: b.array(f"costs:{part.name}", dtypes[0], part.rank + 1)
            for part in self.program.parts.values()
            if loss_augmented
        }
        self._shifted = retry.shifted if retry else None
        if self._shifted:
            self._shifts = b.array("shifts", F64, rank=2, contiguous=True)

    def new_chart(self, name: str, dtypes: Sequence[DType]) -> Chart[GpuLayout]:
        return Chart(self.b, name, self._layout, dtypes, is_shared=self._in_shared_memory)

    def is_defined(self) -> Value:
        """After the inside pass: whether the results stand. Otherwise they must be NaN."""
        if not self.retry:
            return self._has_valid_lengths
        total = self.algebra.lower(self.goal)[0]
        return self._has_valid_lengths & ((abs(total) < max_accurate_score(F64)) | (total == -math.inf))

    def emit_shifts(self) -> None:
        """Each word's highest finite score, among the entries that its positions let a tree use."""
        if not self._shifted:
            return
        b, part, word_axis = self.b, self.program.parts[self._shifted.name], self._shifted.word_axis
        open_axes = set(range(part.rank)) - {word_axis}
        reads = [Step(part.name, x.atom, (), x.zone, dict(x.labels)) for x in self._planned.usable]
        with self.threads.each("word", self.program.shape(part, self.padded)[word_axis]) as word:
            indices: list[Operand | None] = [None if axis in open_axes else word for axis in range(part.rank)]
            share = Share(self.loops.point({}), indices, exists=word >= 0, lane=0, lanes=1)
            peak = b.variable("peak", -math.inf, F64)
            for read in (each for each in reads if each.conclusion.symbol is part):
                with self.threads.terms(Source(read, read.conclusion, open_axes), share) as point:
                    score = self._load(read.conclusion, point)[0].to(F64)
                    peak.value = where(score < math.inf, maximum(score, peak.value), peak.value)
            self._shifts[self.sentence, word] = where(peak.value > -math.inf, peak.value, 0.0)

    def _lift(self, inputs: Sequence[Value], atom: Atom, point: LoopPoint) -> Element:
        score, *others = map(Value.to, inputs, self.algebra.input_dtypes)
        if self.retry:
            shifted = score
            if self._shifted and self._shifted.name == atom.symbol.name:
                shifted -= self._shifts[
                    self.sentence, point.at(atom.indices[self._shifted.word_axis].ends[0])
                ]
            score = where(score > -math.inf, maximum(shifted, _LOWEST_SCORE), score)
        if self._costs:  # After the shift, so that no mask absorbs them.
            score += self._costs[atom.symbol][self.sentence, *point.indices(atom)].to(score.dtype)
        return self.algebra.lift((score, *others))
