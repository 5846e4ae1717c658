"""Choose how a batch is divided: short sentences share a task, and a long one is shared among threads.

The constants are measured.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

import numpy as np

from semiparse.codegen.scheduler import can_group
from semiparse.deduction.program import Program
from semiparse.ir import I64, Builder, where
from semiparse.runtime.cpu import Arguments, compile_ir
from semiparse.utils.arrays import IntArray, arange

_IDLE_WORDS = 5  # Alone, a sentence leaves lanes idle, and takes as long as if it had this many more words.
_LONGEST = 56  # Past this, that matters less than a group's larger chart.
# What each thread of a team needs, to repay moving cells between the processors' caches in every time step.
_WORDS_PER_MEMBER, _TERMS_PER_MEMBER = 128, 2**16
LEAST_WORDS_FOR_TEAM = 2 * _WORDS_PER_MEMBER


def group_by_length(
    lengths: IntArray, program: Program, lanes: int, least_saving: int
) -> tuple[IntArray, IntArray] | None:
    """The sentences that go in groups, and those that are better parsed alone. Both start with the longest.

    In O(nᵈ) rules, n words cost nᵈ, and each sentence of a group costs as much as the longest.
    It is None if groups would not save `least_saving`.
    """
    if (count := len(lengths)) < lanes or (costs := _costs(program)) is None:
        return None
    sentences = np.empty((2, count + 1), I64)
    arguments = {
        "lengths": lengths,
        "order": lengths.argsort(kind="stable"),
        "costs": costs,
        "sentences": sentences,
    }
    _grouping_kernel(lanes, program.only_the_epilogue_needs_n)(1, arguments | {"count": count})
    grouped, saving = sentences[:, count].tolist()
    return (sentences[0, :grouped], sentences[1, : count - grouped]) if saving >= least_saving else None


def team_size(program: Program, longest: int, batch_size: int, components: int, threads: int) -> int:
    """How many threads should share each sentence. It is 1 unless that is twice as many as there are."""
    if min(threads, longest // _WORDS_PER_MEMBER) < 2 * batch_size or not can_group(program):
        return 1
    terms = components**2 * sum(step.count_terms([longest]) for step in program.steps) // longest
    size = min(threads, longest // _WORDS_PER_MEMBER, terms // _TERMS_PER_MEMBER)
    return size if size >= 2 * batch_size > 0 else 1


@cache
def _costs(program: Program) -> IntArray | None:
    """(2, words) the cost of a sentence alone, and that in a group. None if there can be no group."""
    if not can_group(program):
        return None
    degree, words = max(step.growth[1][0] for step in program.steps), arange(_LONGEST + 1)
    return np.stack([words + _IDLE_WORDS, words]) ** degree


@cache
def _grouping_kernel(lanes: int, mixes_lengths: bool) -> Callable[[int, Arguments], None]:
    """Greedily, from the longest. The last column of `sentences` gets the number grouped, and the saving."""
    b = Builder("group_by_length")
    lengths, order, count = b.array("lengths", I64, 1), b.array("order", I64, 1), b.integer("count")
    costs, sentences = b.array("costs", I64, 2), b.array("sentences", I64, 2)
    left, grouped, saving = b.variable("left", count), b.variable("grouped", 0), b.variable("saving", 0)
    with b.while_(lambda: left.value > 0):
        saved, last = b.variable("saved", 0), left.value - 1
        with b.if_(left.value >= lanes, lengths[order[last]] <= _LONGEST):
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
    return compile_ir(b.kernel).run
