"""Seeded random rule systems that are well formed by construction.

A premise is narrower than its conclusion, or else no wider and of an earlier item, so there is no
cycle. semiparse has no say in which systems are kept: it cannot thin out its own test by refusing some.
"""

import random
from functools import cache
from itertools import pairwise

from tests.support.random_rules import interpreter
from tests.support.random_rules.description import (
    GOAL,
    LENGTH,
    POSITION,
    WORD,
    ZERO,
    Atom,
    Condition,
    Distance,
    Index,
    Rule,
    Table,
    below,
)
from tests.support.random_rules.variants import as_classes

LONGEST = 17  # Past two vectors of eight lanes.
h, i, j, k, m = map(Index, "hijkm")


class Draft:
    """Some tables, and a method for each shape of rule, which returns a list of rules."""

    def __init__(self, generator):
        self.generator, self.pick = generator, generator.choice
        ranks = [self.pick([2, 2, 3]) for _ in range(self.pick([2, 3, 3]))]
        self.items = [
            Table(
                f"item{number}",
                self.kinds(rank, 0.1),
                self.pick([(0, 1), tuple(generator.sample(range(rank), 2))]),
            )
            for number, rank in enumerate(ranks)
        ]
        self.parts = [Table(f"part{rank}", self.kinds(rank, 0.25)) for rank in (1, 2, 3)]

    def kinds(self, rank, share_of_words):
        return tuple(WORD if self.chance(share_of_words) else POSITION for _ in range(rank))

    def leaf(self, item):
        width = self.pick([0, 1])
        return [self.rule(item, (i, i.plus(width)), [], parts=self.pick([0, 1, 1]))]

    def copy(self):
        item = self.pick(self.items[1:])
        return [self.rule(item, (i, j), [(self.earlier(item), i, j)], parts=0)]

    def growth(self):
        left, right = self.pick([(1, 0), (0, 1), (1, 1), (0, 2)])
        outer, inner = self.pick(
            [((i, j), (i.plus(left), j.plus(-right))), ((i.plus(-left), j.plus(right)), (i, j))]
        )
        return [self.rule(self.any_item(), outer, [(self.any_item(), *inner)])]

    def split(self):
        item = self.any_item()
        return [self.rule(item, (i, j), *self.pieces(item, [i, k, j]))]

    def double_split(self):
        item = self.any_item()
        return [self.rule(item, (i, j), *self.pieces(item, [i, k, m, j]))]

    def pinned_split(self):
        item, (start, end) = self.any_item(), self.pick([(ZERO, j), (ZERO.plus(1), j), (i, LENGTH)])
        return [self.rule(item, (start, end), *self.pieces(item, [start, k, end]))]

    def shared_product(self):
        first, second = sorted(self.generator.choices(self.items, k=2))
        rule = self.rule(first, (i, j), *self.pieces(first, [i, k, j]), parts=0)
        third = next(iter(set(rule.conclusion.indices) - {i, j}), self.pick([i, j]))
        if len(second.kinds) < len(first.kinds):
            second = first
        return [
            rule._replace(conclusion=placed(item, i, j, third), premises=(*rule.premises, self.part([i, j])))
            for item in (first, second)
        ]

    def repeated_premise(self):
        (rule,) = self.pick([self.split, self.growth])()
        again = self.pick([atom for atom in rule.premises if atom.table.is_item])
        return [rule._replace(premises=(*rule.premises, again))]

    def repeated_part(self):
        (rule,) = self.split()
        once = self.part([i, k, j])
        again = self.pick([once, self.part([i, k, j], once.table)])
        return [rule._replace(premises=(once, *rule.premises, again))]

    def shifted_premise(self):
        item, shift = self.any_item(), self.pick([-1, 1])
        if item == self.items[0] or self.chance(0.5):
            ends = (i.plus(2), j.plus(1)) if shift > 0 else (i.plus(-1), j.plus(-2))
            return [self.rule(item, (i, j), [(self.any_item(), *ends)])]
        return [self.rule(item, (i, j), [(self.earlier(item), i.plus(shift), j.plus(shift))])]

    def distant_premise(self):
        start, width = self.pick([k, k, ZERO, LENGTH.plus(-1)]), self.pick([0, 1])
        premises = [(self.any_item(), i.plus(1), j), (self.any_item(), start, start.plus(width))]
        return [self.rule(self.any_item(), (i, j), premises, [below(i.plus(width), j, True)])]

    def goal(self):
        start = self.pick([ZERO, ZERO.plus(1)])
        spans = self.pick(
            [
                [(start, LENGTH)],
                [(start, LENGTH)],
                [(start, k), (k.plus(self.pick([0, 1])), LENGTH)],
                [(k, LENGTH.plus(-1))],
                [(k, m)],
            ]
        )
        return [self.rule(GOAL.table, (ZERO, ZERO), [(self.any_item(), *span) for span in spans])]

    def pieces(self, item, cuts):
        """Premises that tile a span, and the conditions that keep them narrow enough."""
        gaps = [0, *(self.pick([0, 1]) for _ in cuts[2:])]
        spans = [(start.plus(gap), end) for (start, end), gap in zip(pairwise(cuts), gaps, strict=True)]
        if any(gaps):
            return [(self.any_item(), *span) for span in spans], []
        if item != self.items[0] and self.chance(0.5):
            return [(self.earlier(item), *span) for span in spans], []
        return [(self.any_item(), *span) for span in spans], [below(*span, True) for span in spans]

    def rule(self, item, span, premises, conditions=(), parts=None):
        """From the spans of a rule's items to the rule: third axes, parts and a further condition."""
        ends = [*span, *(end for _, *ends in premises for end in ends)]
        names = sorted({end.name for end in ends} - {"0", "n"})
        summed = set(names) - {end.name for end in span}
        scope = [Index(name) for name in names]
        third = self.pick([h, h, *span]) if len(item.kinds) == 3 else None
        if third == h or (len(summed) < 2 and self.chance(0.3)):
            scope.append(h)
        scope = scope or [LENGTH]
        atoms = [
            placed(table, start, end, self.pick([start, end, scope[-1], scope[-1]]))
            for table, start, end in premises
        ]
        atoms += [self.part(scope) for _ in range(self.pick([0, 1, 1, 2]) if parts is None else parts)]
        self.generator.shuffle(atoms)
        conclusion, conditions = placed(item, *span, third), list(conditions)
        read = {name for atom in atoms for name in atom.variables}
        if third == h and ("h" not in read or self.chance(0.3)):
            conditions += [below(span[0].plus(self.pick([0, -1])), h), below(h, span[1])]
        if atoms and "i" in conclusion.variables - read:  # The language would call it unbound.
            conditions.append(below(i, LENGTH))
        if (bound := sorted(read | conclusion.variables)) and self.chance(0.3):
            conditions.append(self.condition([Index(name) for name in bound]))
        return Rule(conclusion, tuple(atoms), tuple(conditions))

    def part(self, scope, table=None):
        table = table or self.pick(self.parts)
        indices = [
            self.pick([ZERO, ZERO.plus(1), LENGTH] if self.chance(0.1) else scope) for _ in table.kinds
        ]
        return Atom(table, tuple(index.plus(self.pick([0] * 8 + [-1, 1])) for index in indices))

    def condition(self, variables):
        variable = self.pick(variables)
        others = [other.plus(self.pick([-3, -1, 0, 1, 4])) for other in variables if other != variable]
        bounds = [(ZERO.plus(1), variable), (variable, ZERO.plus(5)), (variable, LENGTH.plus(-1))]
        if others and self.chance(0.2):
            distance = Distance(variable.name, self.pick(others).name)
            return Condition((ZERO.plus(self.pick([-3, -1, 1])), distance, ZERO.plus(3)), ("<=", "<="))
        terms = self.pick(bounds + [(variable, other) for other in others] * 2)
        return Condition(terms, (self.pick(["<", "<", "<=", "<=", "=="]),))

    def any_item(self):
        return self.pick(self.items)

    def earlier(self, item):
        return self.pick(self.items[: self.items.index(item)])

    def chance(self, probability):
        return self.generator.random() < probability


SHAPES = [
    Draft.copy,
    Draft.double_split,
    Draft.shared_product,
    Draft.shifted_premise,
    Draft.repeated_premise,
    Draft.pinned_split,
    Draft.growth,
    Draft.distant_premise,
    Draft.repeated_part,
]


def placed(item, start, end, third):
    by_axis = dict(zip(item.span, (start, end), strict=True))
    return Atom(item, tuple(by_axis.get(axis, third) for axis in range(len(item.kinds))))


def random_rules(seed, generator):
    """Rules that all take part in derivations. Seeds take the shapes in turn, so a few cover them all."""
    while True:
        draft = Draft(generator)
        shapes = [SHAPES[(2 * seed + turn) % len(SHAPES)] for turn in range(2)]
        wanted = [rule for shape in (Draft.split, *shapes) for rule in shape(draft)]
        others = [draft.leaf(item) for item in draft.items] + [generator.choice(SHAPES)(draft)]
        others += [draft.goal() for _ in range(generator.choice([1, 2, 3]))]
        rules = wanted + [rule for some in others for rule in some]
        generator.shuffle(rules)
        rules = in_use(rules, interpreter.forest(rules, 6))
        reads_a_part = any(atom.table in draft.parts for rule in wanted for atom in rule.premises)
        if set(rules) >= set(wanted) and reads_a_part and interpreter.always_reads_a_part(rules, LONGEST):
            return rules


def in_use(rules, forest):
    used = {edge.rule for edges in forest.values() for edge in edges}
    return [rule for rule in rules if rule in used]


@cache
def random_system(seed):
    generator = random.Random(seed)
    while True:
        rules = random_rules(seed, generator)
        # A repeated premise may square the count at each width, and so take it out of a float's range.
        if 100 < interpreter.count(interpreter.forest(rules, LONGEST)) < 1e200:
            return as_classes(rules, generator)
