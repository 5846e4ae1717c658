"""What rules mean, worked out one entry at a time in plain Python.

An entry is a table's name and a tuple of positions and labels. `scores` maps entries of parts to numbers.
"""

import cmath
import math
from collections import Counter, defaultdict
from typing import NamedTuple

from tests.library.random_rules.description import GOAL, LENGTH, SIZES, ZERO, Condition, Distance, Index

GOAL_ENTRY = (GOAL.table.name, (0, 0))
IMAGINARY_STEP = 1e-30


class Way(NamedTuple):
    """One instance of a rule, by the entries that it reads."""

    rule: object
    items: tuple
    parts: tuple


def forest(rules, n):
    """The ways to derive each entry that leads to the goal, with premises before conclusions."""
    found = {}
    searches = [(rule, search_plan(rule)) for rule in rules]

    def derivable(entry):
        if entry not in found:
            ways = (way for rule, plan in searches for way in instances(rule, plan, entry, n))
            found[entry] = [way for way in ways if all(map(derivable, way.items))]
        return bool(found[entry])

    derivable(GOAL_ENTRY)
    useful = {GOAL_ENTRY}
    for entry in reversed(found):
        if entry in useful:
            useful.update(item for way in found[entry] for item in way.items)
    return {entry: ways for entry, ways in found.items() if entry in useful}


def search_plan(rule):
    """The summed variables, and the conditions to test once none, one, two... of them have values."""
    atoms = (rule.conclusion, *rule.premises)
    conditions = {*rule.conditions, *(Condition(*atom.span) for atom in atoms if atom.table.span)}
    for index in (index for atom in atoms for index in atom.indices):
        for each in (index, Index(index.name)):  # A variable lies in 0..n with and without its offset.
            conditions |= {Condition(ZERO, each), Condition(each, LENGTH)}
    for end, start in (label for atom in atoms for label in atom.labels if isinstance(label, Distance)):
        conditions |= {Condition(start, end), Condition(end, start.plus(SIZES["d"]), True)}
    depth = defaultdict(int, {name: number for number, name in enumerate(rule.summed, 1)})
    tests = [[] for _ in range(len(rule.summed) + 1)]
    for (lower, below), (upper, above), strict in conditions:
        tests[max(depth[lower], depth[upper])].append((lower, upper, above - below - strict))
    return rule.summed, tests


def instances(rule, plan, entry, n):
    name, positions = entry
    if rule.conclusion.table.name != name:
        return
    values, (summed, tests) = {"0": 0, "n": n}, plan
    for index, position in zip(rule.conclusion.indices + rule.conclusion.labels, positions, strict=True):
        if values.setdefault(index.name, position - index.offset) + index.offset != position:
            return

    def at(index):
        return (
            at(index.end) - at(index.start)
            if isinstance(index, Distance)
            else values[index.name] + index.offset
        )

    def entries(atoms):
        return tuple((atom.table.name, tuple(map(at, atom.indices + atom.labels))) for atom in atoms)

    def search(depth):
        if any(values[lower] - values[upper] > slack for lower, upper, slack in tests[depth]):
            return
        if depth == len(summed):
            items = entries(atom for atom in rule.premises if atom.table.span)
            yield Way(rule, items, entries(atom for atom in rule.premises if not atom.table.span))
            return
        for value in range(SIZES.get(summed[depth][0], n + 1)):
            values[summed[depth]] = value
            yield from search(depth + 1)

    yield from search(0)


def allowed(ways_by_entry, scores):
    """The forest without the derivations that score -inf. The functions below take this one."""
    kept = {}
    for entry, ways in ways_by_entry.items():
        if ways := [
            way
            for way in ways
            if all(item in kept for item in way.items) and all(scores[part] > -math.inf for part in way.parts)
        ]:
            kept[entry] = ways
    return kept if GOAL_ENTRY in kept else {}


def count(ways_by_entry):
    counts = {GOAL_ENTRY: 0.0}
    for entry, ways in ways_by_entry.items():
        counts[entry] = sum(math.prod((counts[item] for item in way.items), start=1.0) for way in ways)
    return counts[GOAL_ENTRY]


def best_scores(ways_by_entry, scores, k):
    """The k best scores, padded with -inf."""
    best = {GOAL_ENTRY: []}
    for entry, ways in ways_by_entry.items():
        candidates = []
        for way in ways:
            totals = [sum(scores[part] for part in way.parts)]
            for item in way.items:
                totals = [total + more for total in totals for more in best[item]]
            candidates += totals
        best[entry] = sorted(candidates, reverse=True)[:k]
    return (best[GOAL_ENTRY] + [-math.inf] * k)[:k]


def best_parts(ways_by_entry, scores):
    """How often the best derivation reads each entry of a part."""
    best, parts = {}, {GOAL_ENTRY: Counter()}
    for entry, ways in ways_by_entry.items():
        totals = [way_score(way, best, scores) for way in ways]
        best[entry] = max(totals)
        way = ways[totals.index(best[entry])]
        parts[entry] = sum((parts[item] for item in way.items), Counter(way.parts))
    return parts[GOAL_ENTRY]


def inside_outside(ways_by_entry, scores, direction):
    """log Z, the marginals, and the gradient of the sum of `direction` times the marginals.

    The Hessian is symmetric, so that gradient is the marginals' derivative along `direction`. A tiny
    imaginary step carries it exactly, as a dual number would.
    """
    moved = {part: complex(score, IMAGINARY_STEP * direction[part]) for part, score in scores.items()}
    inside, terms = {GOAL_ENTRY: -math.inf}, {}
    for entry, ways in ways_by_entry.items():
        terms[entry] = [way_score(way, inside, moved) for way in ways]
        peak = max(term.real for term in terms[entry])
        inside[entry] = peak + cmath.log(sum(cmath.exp(term - peak) for term in terms[entry]))
    uses = defaultdict(complex, {GOAL_ENTRY: 1})
    for entry in reversed(ways_by_entry):
        for way, term in zip(ways_by_entry[entry], terms[entry], strict=True):
            share = uses[entry] * cmath.exp(term - inside[entry])
            for premise in way.items + way.parts:
                uses[premise] += share
    of_parts = {entry: value for entry, value in uses.items() if entry in scores}
    return (
        inside[GOAL_ENTRY].real,
        {part: value.real for part, value in of_parts.items()},
        {part: value.imag / IMAGINARY_STEP for part, value in of_parts.items()},
    )


def way_score(way, item_scores, scores):
    return sum(item_scores[item] for item in way.items) + sum(scores[part] for part in way.parts)
