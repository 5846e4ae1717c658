"""The context of a kernel for the CPU. A task is the next sentence, or group, in the list `sentences`."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace

from semiparse.codegen.checkpoints import Checkpoints
from semiparse.codegen.context import KernelContext
from semiparse.codegen.hamming import GoldMask
from semiparse.codegen.layout import Chart, Layout
from semiparse.codegen.loops import LoopEmitter
from semiparse.codegen.matmul import MatMulEmitter
from semiparse.codegen.points import LoopPoint
from semiparse.codegen.schedule import LoopKind, LoopNest, Schedule
from semiparse.codegen.scheduler import across_sentences, loop_nest
from semiparse.codegen.transpose import Row, RowBuffer
from semiparse.deduction.language import GOAL, Atom, Symbol
from semiparse.deduction.order import last_time
from semiparse.ir import I64, Builder, Lanes, Operand, Value, maximum, minimum
from semiparse.semirings.algebra import Algebra, Element


class CpuContext(KernelContext):
    """In a group, `loops` has a sentence in each lane, except inside `each_sentence`."""

    chart: Chart[Layout]

    def __init__(self, name: str, schedule: Schedule, algebra: Algebra, loss_augmented: bool) -> None:
        b = Builder(name, schedule.lanes)
        super().__init__(b, schedule.program, algebra, algebra.input_dtypes)
        b.kernel.shares_scratch = schedule.is_for_team
        schedule = self.schedule = schedule.with_sizes(self._sizes.actual)
        self.sentences = b.array("sentences", I64, rank=1, contiguous=True)
        self.loops = self._loops_for(0) if schedule.group == 1 else self._loops_for_group()
        lengths = self.loops.lengths
        self.last_time = last_time(self.program.order, lengths)
        self.checkpoints = Checkpoints(b, schedule, lengths, algebra.dtypes) if schedule.lookback else None
        if self.checkpoints:
            self.chart = self.checkpoints.chart
        else:
            layout = Layout(self.program, schedule.storage, lengths, group=schedule.group)
            self.chart = Chart(b, "chart", layout, algebra.dtypes)
        self.matmuls = {
            nest: MatMulEmitter(b, self.loops, self.chart, schedule, nest, algebra)
            for nest in schedule.nests
            if nest.matmul and not nest.is_staged
        }
        dtypes = algebra.input_dtypes if any(nest.transposes for nest in schedule.prologue) else ()
        self._rows = [RowBuffer(b, f"row{k}", dtype, self.sentences) for k, dtype in enumerate(dtypes)]
        self.gold = GoldMask(b, schedule, lengths[0], algebra.input_dtypes[0]) if loss_augmented else None

    @contextmanager
    def each_sentence(self, own_lengths: bool = True) -> Iterator[None]:
        """A loop over the task's sentences. Without their `own_lengths`, all have the longest's."""
        if self.schedule.group == 1:
            yield
            return
        self.b.barrier()
        with self.b.loop("slot", 0, self.schedule.group - 1) as slot:
            of_group = self.loops
            self.loops = self._loops_for(slot, None if own_lengths else of_group.lengths)
            yield
            self.loops = of_group
        self.b.barrier()

    def sweep(
        self, nests: Iterable[LoopNest], time: Value | None = None
    ) -> Iterator[tuple[LoopNest, LoopPoint]]:
        """Each nest in turn, inside its loops over positions. One that transposes lacks the last loop."""
        for nest in nests:
            for step in nest.fused or [nest.step]:
                self.b.comment(str(step))
            is_serial = nest.sentences is LoopKind.SERIAL
            with self.each_sentence(nest in self.schedule.epilogue) if is_serial else nullcontext():
                outer = replace(nest, positions=nest.positions[:-1]) if nest.transposes else nest
                yield from ((nest, cell) for cell in self.loops.cells(outer, time))
            self.b.barrier()

    def every_entry(self, item: Symbol) -> Iterator[tuple[Atom, LoopPoint]]:
        """Loops over an item's region."""
        step = self._planned.every_entry(item)
        is_group = self.schedule.group > 1
        nest = (
            across_sentences(step, None, self.algebra)
            if is_group
            else loop_nest(self._planned, step, self.algebra)
        )
        for cell in self.loops.cells(nest):
            yield from ((step.conclusion, point) for point in self.loops.nested(step, nest.labels, cell))

    def fill(self, chart: Chart, numbers: Sequence[float], skipped: Collection[Symbol] = ()) -> None:
        """A table over spans is half gaps or more. If some are large, it pays to loop over the regions."""
        spans = (item for item in self.program.regions if len(item.position_axes) > 1)
        if chart.layout.has_rows or (self.schedule.group == 1 and all(item.rank == 2 for item in spans)):
            chart.fill(numbers)
            return
        for item in (item for item in self.program.regions if item not in skipped):
            for entry in self.every_entry(item):
                chart[entry] = numbers
        self.b.barrier()
        # The goal is read even if the sentence is too short for a tree.
        chart[GOAL, self.loops.point({})] = numbers
        self.b.barrier()

    def row_at(self, nest: LoopNest, outer: LoopPoint) -> Row:
        """What a nest that transposes copies of its part, inside the loops of `sweep`."""
        (part,), x = nest.step.premises, nest.positions[-1].variable
        lower, upper = (map(outer.at, side) for side in nest.step.zone.limits(x, list(outer.values)))
        extent = self.program.shape(part.symbol, self.padded)[-1]
        return Row(list(map(outer.at, part.positions[:-1])), maximum(*lower), minimum(*upper), extent)

    def transposed_entries(self, nest: LoopNest, outer: LoopPoint) -> Iterator[tuple[LoopPoint, Element]]:
        """The last loop of a nest that transposes, and the value of its part's entry."""
        (part,), x, row = nest.step.premises, nest.positions[-1].variable, self.row_at(nest, outer)
        for buffer, (array, last_sentence) in zip(self._rows, self._inputs[part.symbol], strict=True):
            buffer.load(array, row, last_sentence)
        with self.b.loop(x, row.first, row.last) as at:
            point = outer.bind(x, at)
            yield point, self._lift([buffer[at] for buffer in self._rows], part, point)

    def matmuls_with(self, matrix: Symbol) -> list[MatMulEmitter]:
        return [each for each in self.matmuls.values() if each.matrix.symbol is matrix]

    def _loops_for(self, slot: Operand, lengths: Sequence[Value] | None = None) -> LoopEmitter:
        sentence = self.sentences[
            0 if self.schedule.is_for_team else self.b.task * self.schedule.group + slot
        ].named("sentence")
        lengths = lengths or [array[sentence].named(x) for array, x in zip(self._lengths, "nm", strict=False)]
        return LoopEmitter(self.b, lengths, LoopPoint({}, self._sizes, sentence, slot, self._readers))

    def _loops_for_group(self) -> LoopEmitter:
        longest = maximum(*(self._loops_for(slot).lengths[0] for slot in range(self.schedule.group)))
        lanes = Lanes(self.b, 0, self.schedule.group - 1)
        return LoopEmitter(
            self.b,
            [longest.named("longest")],
            LoopPoint({}, self._sizes, vectors=(lanes,), across_sentences=True),
        )

    def _lift(self, inputs: Sequence[Value], atom: Atom, point: LoopPoint) -> Element:
        score, *others = inputs
        return self.algebra.lift((self.gold.add_cost(score, atom, point) if self.gold else score, *others))
