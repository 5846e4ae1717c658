"""Whether some derivation uses exactly a given multiset of part entries."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable
from functools import reduce
from graphlib import TopologicalSorter
from operator import or_

from semiparse.deduction.derivations import GOAL_ENTRY, Entry, ways_to_derive
from semiparse.deduction.language import Part
from semiparse.deduction.program import Program

_MOST_SUMS = 10**7  # The question is NP-hard in general. These take a few seconds.

# The premises of each way. An item follows those that it reads.
Forest = dict[Entry, list[tuple[Entry, ...]]]


def derives(
    program: Program, n: int, wanted: Counter[Entry], best_score: Callable[[Entry], float]
) -> bool | None:
    """Whether one of the best derivations does, by listing the sub-multisets that each item can use up.

    `best_score` is a max-plus chart in which only the wanted entries are allowed. The answer is None if the
    lists grow too long, which takes many entries whose counts vary among the best derivations.
    """
    forest, sums = _best_forest(program, n, wanted, best_score), 0
    # A multiset is one integer, with a field for each entry. A field's top bit catches a count too high.
    bits = max(wanted.values(), default=0).bit_length() + 1
    units = {entry: 1 << bits * number for number, entry in enumerate(wanted)}
    whole = sum(count * units[entry] for entry, count in wanted.items())
    top_bits = sum(units.values()) << bits - 1
    elsewhere = _usable_elsewhere(forest, {entry: unit * (2**bits - 1) for entry, unit in units.items()})
    uses = {entry: {unit} for entry, unit in units.items()}

    def joined(these: set[int], those: set[int]) -> set[int]:
        nonlocal sums
        sums += len(these) * len(those)
        if sums > _MOST_SUMS:
            return set()
        return {a + b for a in these for b in those if (top_bits + whole - a - b) & top_bits == top_bits}

    for entry, ways in forest.items():
        found = (each for way in ways for each in reduce(joined, (uses[premise] for premise in way), {0}))
        uses[entry] = {each for each in found if not (whole - each) & ~elsewhere[entry]}
    return whole in uses[GOAL_ENTRY] if sums <= _MOST_SUMS else None


def _best_forest(
    program: Program, n: int, wanted: Counter[Entry], best_score: Callable[[Entry], float]
) -> Forest:
    """The ways that lie on a best derivation. Scores must be whole numbers, so that ties are exact."""
    ways: Forest = {}
    agenda = [GOAL_ENTRY]
    while agenda:
        entry = agenda.pop()
        if entry not in ways and not isinstance(entry.symbol, Part):
            best, every = best_score(entry), ways_to_derive(program, entry, n, wanted)
            ways[entry] = [premises for _, premises in every if sum(map(best_score, premises)) == best]
            agenda += [premise for way in ways[entry] for premise in way]
    reads = {entry: [premise for way in some for premise in way] for entry, some in ways.items()}
    return {entry: ways[entry] for entry in TopologicalSorter(reads).static_order() if entry in ways}


def _usable_elsewhere(forest: Forest, fields: dict[Entry, int]) -> dict[Entry, int]:
    """For each item, the fields of the part entries that the rest of a derivation may use."""
    below = dict(fields)
    for entry, ways in forest.items():
        below[entry] = reduce(or_, (below[premise] for way in ways for premise in way), 0)
    elsewhere: defaultdict[Entry, int] = defaultdict(int)
    for entry, ways in reversed(forest.items()):
        for way in ways:
            for position, premise in enumerate(way):
                others = (below[other] for other in way[:position] + way[position + 1 :])
                elsewhere[premise] |= reduce(or_, others, elsewhere[entry])
    return elsewhere
