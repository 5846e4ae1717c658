"""Choose how a batch is divided: short sentences share a task, and a long one is shared among threads.

The constants are measured.
"""

from __future__ import annotations

from functools import cache, lru_cache

import numpy as np

from semiparse.codegen.pipeline import Output
from semiparse.codegen.scheduler import has_few_labels
from semiparse.deduction.language import Part
from semiparse.deduction.program import Program
from semiparse.ir import I64, Builder, where
from semiparse.runtime.cpu import Arguments, CompiledKernel, Template, addresses_of, compile_ir
from semiparse.utils.arrays import IntArray, arange

# The outputs that have groups and teams, and the cost that groups must save. Backtraces dominate the rest.
LEAST_SAVINGS = {Output.BEST_TREE: 200_000, Output.TOTAL: 80_000, Output.MARGINALS: 40_000}
_IDLE_WORDS = 5  # Alone, a sentence leaves lanes idle, and takes as long as if it had this many more words.
LONGEST_IN_GROUP = 56  # Past this, that matters less than a group's larger chart.
# What each thread of a team needs, to repay moving cells between the processors' caches in every time step.
_WORDS_PER_MEMBER, _TERMS_PER_MEMBER = 128, 2**16


class Grouping:
    """Divides batches of one size into the sentences that go in groups, and those that are better alone.

    In O(nᵈ) rules, n words cost nᵈ, and each sentence of a group costs as much as the longest.
    """

    def __init__(self, program: Program, lanes: int, batch_size: int, output: Output) -> None:
        self._batch_size, self._least_saving = batch_size, LEAST_SAVINGS[output]
        arguments: Arguments = dict.fromkeys(["lengths", "order"], arange(batch_size))
        arguments |= {"count": batch_size, "costs": _costs(program, output), "sentences": self._new_result()}
        kernel = _grouping_kernel(lanes, program.only_the_epilogue_needs_n)
        self._template = Template(kernel, arguments, varying=["lengths", "order", "sentences"])

    def __call__(self, lengths: IntArray) -> tuple[IntArray, IntArray] | None:
        """Both start with the longest. It is None if groups would not repay a second kernel."""
        sentences, count, order = self._new_result(), self._batch_size, lengths.argsort(kind="stable")
        self._template.run(1, [0, *addresses_of([lengths, order, sentences])])
        if sentences.item(1, count) < self._least_saving:
            return None
        grouped = sentences.item(0, count)
        return sentences[0, :grouped], sentences[1, : count - grouped]

    def _new_result(self) -> IntArray:
        return np.empty((2, self._batch_size + 1), I64)


@lru_cache(maxsize=4096)
def grouping_for(program: Program, lanes: int, batch_size: int, output: Output) -> Grouping | None:
    if batch_size < lanes or not has_few_labels(program, LONGEST_IN_GROUP):
        return None
    return Grouping(program, lanes, batch_size, output)


def team_size(program: Program, longest: int, batch_size: int, components: int, threads: int) -> int:
    """How many threads should share each sentence. It is 1 unless that is twice as many as there are."""
    most = min(threads, longest // _WORDS_PER_MEMBER)
    if most < 2 * batch_size or not has_few_labels(program, longest):
        return 1
    terms = components**2 * sum(step.count_terms([longest]) for step in program.steps) // longest
    size = min(most, terms // _TERMS_PER_MEMBER)
    return size if size >= 2 * batch_size > 0 else 1


def _costs(program: Program, output: Output) -> IntArray:
    """(2, words) the cost of a sentence alone, and that in a group."""
    degree, words = max(step.growth[1][0] for step in program.steps), arange(LONGEST_IN_GROUP + 1)
    # A sum along a part's last axis reads it in order anyway, so transposing it only pays for its gradient.
    reads_in_order = output is not Output.MARGINALS and any(
        isinstance(atom.symbol, Part)
        and len(atom.positions) == degree
        and atom.positions[-1].name in step.summed
        for step in program.steps
        for atom in step.inner
    )
    return np.stack([(words + _IDLE_WORDS) ** degree, words**degree * (2 + reads_in_order) // 2])


@cache
def _grouping_kernel(lanes: int, mixes_lengths: bool) -> CompiledKernel:
    """Greedily, from the longest. The last column of `sentences` gets the number grouped, and the saving."""
    b = Builder("group_by_length")
    lengths, order, count = b.array("lengths", I64, 1), b.array("order", I64, 1), b.integer("count")
    costs, sentences = b.array("costs", I64, 2), b.array("sentences", I64, 2)
    left, grouped, saving = b.variable("left", count), b.variable("grouped", 0), b.variable("saving", 0)
    with b.while_(lambda: left.value > 0):
        saved, last = b.variable("saved", 0), left.value - 1
        with b.if_(left.value >= lanes, lengths[order[last]] <= LONGEST_IN_GROUP):
            words = [lengths[order[last - lane]] for lane in range(lanes)]
            gain = sum(costs[0, n] - costs[1, words[0]] for n in words)
            saved.value = gain if mixes_lengths else where(words[0] == words[-1], gain, 0)
        with b.if_(saved.value <= 0):
            sentences[1, count - left.value - grouped.value] = order[last]
            left.value -= 1
        with b.if_(saved.value > 0):
            for lane in range(lanes):
                sentences[0, grouped.value + lane] = order[last - lane]
            left.value, grouped.value, saving.value = (
                left.value - lanes,
                grouped.value + lanes,
                saving.value + saved.value,
            )
    sentences[0, count], sentences[1, count] = grouped.value, saving.value
    return compile_ir(b.kernel)
