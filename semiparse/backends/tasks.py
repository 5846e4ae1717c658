"""Choose how a batch is divided: short sentences share a task, and a long one is shared among threads.

The constants are measured.
"""

from __future__ import annotations

from bisect import bisect_right
from functools import cache
from itertools import accumulate

import numpy as np

from semiparse.codegen.scheduler import can_group
from semiparse.deduction.program import Program
from semiparse.utils.arrays import IntArray

_IDLE_WORDS = 5  # Alone, a sentence leaves lanes idle, and takes as long as if it had this many more words.
_LONGEST = 56  # Past this, that matters less than a group's larger chart.
# What each thread of a team needs, to repay moving cells between the processors' caches in every time step.
_WORDS_PER_MEMBER, _TERMS_PER_MEMBER = 128, 2**16


def group_by_length(
    lengths: IntArray, program: Program, lanes: int, least_saving: int
) -> tuple[IntArray, IntArray] | None:
    """The sentences that go in groups, each ending in its longest, and those that are better parsed alone.

    In O(nᵈ) rules, n words cost nᵈ, and each sentence of a group costs as much as the longest.
    It is None if groups would not save `least_saving`.
    """
    if len(lengths) < lanes or not (costs := _costs(program)):
        return None
    order, mixes = lengths.argsort(kind="stable"), program.only_the_epilogue_needs_n
    words = lengths[order].tolist()
    end, saving, grouped = bisect_right(words, _LONGEST), 0, list[IntArray]()
    totals, alone = [0, *accumulate(map(costs[0].__getitem__, words[:end]))], [order[end:]]
    while end >= lanes:
        saved = totals[end] - totals[end - lanes] - lanes * costs[1][words[end - 1]]
        if saved > 0 and (mixes or words[end - lanes] == words[end - 1]):
            grouped.append(order[end - lanes : end])
            saving, end = saving + saved, end - lanes
        else:
            alone.append(order[end - 1 : end])
            end -= 1
    if saving < least_saving:
        return None
    return np.concatenate(grouped), np.concatenate([*alone, order[:end]])


def team_size(program: Program, longest: int, batch_size: int, components: int, threads: int) -> int:
    """How many threads should share each sentence. It is 1 unless that is twice as many as there are."""
    if min(threads, longest // _WORDS_PER_MEMBER) < 2 * batch_size or not can_group(program):
        return 1
    terms = components**2 * sum(step.count_terms([longest]) for step in program.steps) // longest
    size = min(threads, longest // _WORDS_PER_MEMBER, terms // _TERMS_PER_MEMBER)
    return size if size >= 2 * batch_size > 0 else 1


@cache
def _costs(program: Program) -> list[list[int]]:
    """By length, the cost of a sentence alone, and that in a group. It is empty if there can be none."""
    if not can_group(program):
        return []
    degree = max(step.growth[1][0] for step in program.steps)
    return [[(n + idle) ** degree for n in range(_LONGEST + 1)] for idle in (_IDLE_WORDS, 0)]
