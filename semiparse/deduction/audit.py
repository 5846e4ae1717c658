"""What the derivations of short sentences show about some rules. Longer ones would be too many to list."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from itertools import count, product
from typing import NamedTuple

from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.derivations import GOAL_ENTRY, Derivation, Entry, all_derivations, ways_to_derive
from semiparse.deduction.kinds import WORD, Sizes
from semiparse.deduction.language import Part, Rule
from semiparse.deduction.program import Program
from semiparse.deduction.reading import per_class, rules_of
from semiparse.deduction.variables import measuring_kinds

_FEW_LABELS = 2
_FEW_WORDS = 5
_ENOUGH_DERIVATIONS = 100  # A length that has so many is the last to be tried.


class Audit(NamedTuple):
    """Of a class whose trees are told apart by their entries of one part."""

    ambiguity: str | None  # A tree that has two derivations, and both of those.
    one_for_each_word: bool  # Every derivation has exactly one entry of the part for each word.


def few_labels(rules: Iterable[Rule], kind: str) -> int:
    """With room for those that the rules pick by number."""
    atoms = (atom for rule in rules for atom in (rule.conclusion, *rule.premises))
    picked = (
        y for atom in atoms for axis, y in atom.constant_labels.items() if atom.symbol.kinds[axis] == (kind,)
    )
    return max(_FEW_LABELS, max(picked, default=0) + 1)


@per_class
def audit(rule_class: type, multiroot: bool, sizes: Sizes, name: str, word_axis: int) -> Audit:
    program = _with_few_labels(rule_class, multiroot, sizes)
    part, one_for_each_word = program.parts[name], True
    first_word = int(part.kinds[word_axis] != WORD)
    for n in range(1, _FEW_WORDS + 1):
        seen: dict[tuple[tuple[int, ...], ...], Derivation] = {}
        for derivation in all_derivations(program, n):
            tree = tuple(sorted(indices for symbol, indices in derivation.parts() if symbol is part))
            words = sorted(indices[word_axis] - first_word for indices in tree)
            one_for_each_word &= words == list(range(n))
            if seen.setdefault(tree, derivation) is not derivation:
                spelt = " ".join(str(Entry(part, indices)) for indices in tree)
                both = f"the tree {spelt} has two derivations:\n\n{seen[tree]}\n\nand\n\n{derivation}"
                return Audit(both, one_for_each_word=False)
        if len(seen) >= _ENOUGH_DERIVATIONS:
            break
    return Audit(None, one_for_each_word)


@per_class
def repeatable_parts(rule_class: type, multiroot: bool, sizes: Sizes) -> frozenset[str]:
    """Those of which one derivation can use one entry twice."""
    program, numbers = _with_few_labels(rule_class, multiroot, sizes), count()
    bits = defaultdict[Entry, int](lambda: 1 << next(numbers))

    @cache
    def uses(entry: Entry, n: int) -> tuple[int, int] | None:
        """The part entries that a derivation can use, and those that it can use twice."""
        if isinstance(entry.symbol, Part):
            return bits[entry], 0
        ways = ([uses(each, n) for each in premises] for _, premises in ways_to_derive(program, entry, n))
        live = [way for way in ways if None not in way]
        once = twice = 0
        for way in live:
            so_far = 0
            for own_once, own_twice in filter(None, way):
                so_far, twice = so_far | own_once, twice | own_twice | (so_far & own_once)
            once |= so_far
        return (once, twice) if live else None

    # A rule that spans many words needs a longer sentence to apply twice.
    goals = [uses(GOAL_ENTRY, n) for n in range(1, _FEW_WORDS + 2 * _largest_offset(program.rules.values()))]
    pairs = product(filter(None, goals), bits.items())
    return frozenset(entry.symbol.name for (_, twice), (entry, bit) in pairs if twice & bit)


def _with_few_labels(rule_class: type, multiroot: bool, sizes: Sizes) -> Program:
    """A kind that measures distances keeps its size, which bounds them."""
    rules = rules_of(rule_class, multiroot).values()
    measuring = {name for kind in measuring_kinds(rules) for name in kind}
    few = ((kind, size if kind in measuring else min(size, few_labels(rules, kind))) for kind, size in sizes)
    return unfactored_program(rule_class, multiroot, tuple(few))


def _largest_offset(rules: Iterable[Rule]) -> int:
    offsets = [0]
    for rule in rules:
        offsets += [index.offset for atom in (rule.conclusion, *rule.premises) for index in atom.positions]
        offsets += [link.upper.offset - link.lower.offset for link in rule.condition.links]
    return max(map(abs, offsets))
