"""Explicit derivations, for drawing, checking and searching. They are far too slow for parsing.

Those of short sentences reveal ambiguous rules, and entries that a tree can repeat.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from itertools import count, product
from typing import Any, NamedTuple

import numpy as np

from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.indices import LENGTHS, Index
from semiparse.deduction.kinds import WORD, Sizes, count_labels
from semiparse.deduction.language import EQUAL, GOAL, Atom, Comparison, Part, Rule, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.deduction.reading import distance_kinds, parts_of, per_class, rules_of

_FEW_LABELS = 2
_FEW_WORDS = 5
_ENOUGH_DERIVATIONS = 100  # No longer sentence is tried once one has this many.


class Sentence(NamedTuple):
    """All that decides which derivations there are."""

    lengths: tuple[int, ...]  # Of each sequence.
    inputs: Mapping[str, np.ndarray]

    def __str__(self) -> str:
        inputs = (f"{name}={values.tolist()}" for name, values in self.inputs.items())
        return ", ".join([f"{' and '.join(map(str, self.lengths))} words", *inputs])


def example_sentences(program: Program, lengths: tuple[int, ...]) -> list[Sentence]:
    """Up to three sentences of these lengths. In the first each input is constant, and in others random."""
    generator, padded, sentences = np.random.default_rng(0), [n + 1 for n in lengths], {}
    for number in range(3):
        inputs: dict[str, np.ndarray] = {}
        for name, each in sorted(program.inputs.items(), key=lambda named: bool(named[1].differs_from)):
            labels = np.arange(count_labels(each.kind, program.sizes) or _FEW_LABELS, dtype=np.int64)
            if each.differs_from and len(labels) > 1:
                labels = labels[labels != inputs[each.differs_from.name]]
            choices = labels if number else labels[:1]
            inputs[name] = np.asarray(generator.choice(choices, program.shape(each, padded)))
        sentences[tuple(values.tobytes() for values in inputs.values())] = Sentence(lengths, inputs)
    return list(sentences.values())


def short_sentences(program: Program, longest: int) -> Iterator[Sentence]:
    """Examples of every length up to `longest`, shortest first."""
    every = product(range(1, longest + 1), *[range(longest + 1)] * program.has_two_sequences)
    for lengths in sorted(every, key=sum):
        yield from example_sentences(program, lengths)


class Entry(NamedTuple):
    symbol: Symbol
    indices: tuple[int, ...]

    def __str__(self) -> str:
        return str(Atom(self.symbol, tuple(map(Index.of, self.indices))))


GOAL_ENTRY = Entry(GOAL.symbol, (0, 0))


class Derivation(NamedTuple):
    rule: str
    conclusion: Entry
    premises: tuple[Entry, ...]
    children: tuple[Derivation, ...]  # One for each premise that is an item.

    def steps(self) -> Iterator[Derivation]:
        """In post-order."""
        for child in self.children:
            yield from child.steps()
        yield self

    def parts(self) -> list[Entry]:
        return [entry for step in self.steps() for entry in step.premises if isinstance(entry.symbol, Part)]

    def __str__(self) -> str:
        return "\n".join(
            f"{s.rule}: {s.conclusion} = {' × '.join(map(str, s.premises)) or 1}" for s in self.steps()
        )


def hyperedges(
    program: Program, entry: Entry, sentence: Sentence, allowed: Container[Entry] | None = None
) -> Iterator[tuple[str, tuple[Entry, ...]]]:
    """The rule name and the premises of each instance of a rule that concludes the entry.

    With `allowed`, only the instances whose part entries are all among those.
    """
    lengths = dict(zip(LENGTHS, sentence.lengths, strict=False))
    inputs: dict[Any, Any] = {each: sentence.inputs[name].item for name, each in program.inputs.items()}
    for step in program.all_steps:
        if step.conclusion.symbol is entry.symbol:
            given = step.conclusion.unify(entry.indices)
            labels = {name: given.pop(name) for name in step.cell_labels}
            in_range = all(0 <= value < step.labels[name].size for name, value in labels.items())
            if in_range and step.conclusion.at(given | labels) == entry.indices:  # A variable may repeat.
                for positions in step.zone.points(given | lengths):
                    for values in _with_summed_labels(step, positions | labels | inputs, allowed):
                        premises = [Entry(atom.symbol, atom.at(values)) for atom in step.premises]
                        guards = [each for each in premises if isinstance(each.symbol, Comparison)]
                        if all((x == y) == (symbol is EQUAL) for symbol, (x, y) in guards):
                            yield step.name, tuple(each for each in premises if each not in guards)


def _with_summed_labels(
    step: Step, values: dict[str, int], allowed: Container[Entry] | None
) -> Iterator[dict[str, int]]:
    if allowed is not None:
        known = (a for a in step.premises if isinstance(a.symbol, Part) and values.keys() >= set(a.variables))
        if not all(Entry(atom.symbol, atom.at(values)) in allowed for atom in known):
            return
    name = next((name for name in step.summed_labels if name not in values), None)
    if name is None:
        yield values
        return
    for label in range(step.labels[name].size):
        yield from _with_summed_labels(step, values | {name: label}, allowed)


def all_derivations(program: Program, sentence: Sentence) -> list[Derivation]:
    @cache
    def of(entry: Entry) -> list[Derivation]:
        return [
            Derivation(rule, entry, premises, children)
            for rule, premises in hyperedges(program, entry, sentence)
            for children in product(*(of(each) for each in premises if not isinstance(each.symbol, Part)))
        ]

    return of(GOAL_ENTRY)


def short_derivations(
    rule_class: type, multiroot: bool, sizes: Sizes
) -> Iterator[tuple[Sentence, list[Derivation]]]:
    """Short sentences with few labels, each with all its derivations."""
    program = _with_few_labels(rule_class, multiroot, sizes)
    for sentence in short_sentences(program, _FEW_WORDS):
        derivations = all_derivations(program, sentence)
        yield sentence, derivations
        if len(derivations) >= _ENOUGH_DERIVATIONS:
            return


class AmbiguityReport(NamedTuple):
    """The result for a class whose trees are identified by their entries of one part."""

    ambiguity: str | None  # A tree that has two derivations, and both of those.
    one_for_each_word: bool  # Every derivation has exactly one entry of the part for each word.


def few_labels(rules: Iterable[Rule], kind: str) -> int:
    """A small number of labels that includes any that the rules pick by number."""
    atoms = [atom for rule in rules for atom in rule.atoms]
    inputs = (lookup.input for atom in atoms for lookup in atom.lookups.values())
    excluded = any(each.differs_from and kind in each.kind for each in inputs)
    picked = (
        y for atom in atoms for axis, y in atom.constant_labels.items() if atom.symbol.kinds[axis] == (kind,)
    )
    return max(_FEW_LABELS + excluded, max(picked, default=0) + 1)


@per_class
def check_ambiguity(
    rule_class: type, multiroot: bool, sizes: Sizes, name: str, word_axis: int
) -> AmbiguityReport:
    part, one_for_each_word = parts_of(rule_class)[name], True
    first_word = int(part.kinds[word_axis] != WORD)
    for sentence, derivations in short_derivations(rule_class, multiroot, sizes):
        seen: dict[tuple[tuple[int, ...], ...], Derivation] = {}
        for derivation in derivations:
            tree = tuple(sorted(indices for symbol, indices in derivation.parts() if symbol is part))
            words = sorted(indices[word_axis] - first_word for indices in tree)
            one_for_each_word &= words == list(range(sentence.lengths[0]))
            if seen.setdefault(tree, derivation) is not derivation:
                text = " ".join(str(Entry(part, indices)) for indices in tree)
                both = f"the tree {text} has two derivations:\n\n{seen[tree]}\n\nand\n\n{derivation}"
                return AmbiguityReport(both, one_for_each_word=False)
    return AmbiguityReport(None, one_for_each_word)


@per_class
def repeatable_parts(rule_class: type, multiroot: bool, sizes: Sizes) -> frozenset[str]:
    """The parts of which one derivation can use the same entry twice."""
    program, numbers = _with_few_labels(rule_class, multiroot, sizes), count()
    bits = defaultdict[Entry, int](lambda: 1 << next(numbers))

    # A rule that spans many words needs a longer sentence to apply twice.
    sentences = list(short_sentences(program, _FEW_WORDS - 1 + 2 * _largest_offset(program.rules.values())))

    @cache
    def uses(entry: Entry, number: int) -> tuple[int, int] | None:
        """The part entries that a derivation can use, and those that it can use twice."""
        if isinstance(entry.symbol, Part):
            return bits[entry], 0
        found = hyperedges(program, entry, sentences[number])
        edges = ([uses(each, number) for each in premises] for _, premises in found)
        live = [edge for edge in edges if None not in edge]
        once = twice = 0
        for edge in live:
            so_far = 0
            for own_once, own_twice in filter(None, edge):
                so_far, twice = so_far | own_once, twice | own_twice | (so_far & own_once)
            once |= so_far
        return (once, twice) if live else None

    goals = [uses(GOAL_ENTRY, number) for number in range(len(sentences))]
    pairs = product(filter(None, goals), bits.items())
    return frozenset(entry.symbol.name for (_, twice), (entry, bit) in pairs if twice & bit)


def _with_few_labels(rule_class: type, multiroot: bool, sizes: Sizes) -> Program:
    """A kind that is indexed by distances keeps its size, as that bounds them."""
    rules = rules_of(rule_class, multiroot).values()
    for_distances = {name for kind in distance_kinds(rules) for name in kind}
    few = (
        (kind, size if kind in for_distances else min(size, few_labels(rules, kind))) for kind, size in sizes
    )
    return unfactored_program(rule_class, multiroot, tuple(few))


def _largest_offset(rules: Iterable[Rule]) -> int:
    offsets = [0]
    for rule in rules:
        offsets += [index.offset for atom in rule.atoms for index in atom.positions]
        offsets += [
            inequality.upper.offset - inequality.lower.offset for inequality in rule.condition.inequalities
        ]
    return max(map(abs, offsets))
