"""Random systems with labels: a system over spans, or a chain, whose tables then gain axes."""

import random
from functools import cache

from tests.library.random_rules import interpreter
from tests.library.random_rules.description import (
    GOAL,
    LENGTH,
    ZERO,
    Atom,
    Condition,
    Distance,
    Index,
    Rule,
    Table,
    tables_of,
)
from tests.library.random_rules.generator import PARTS, i, j, k, random_system

WITHOUT_POSITIONS = [Table(f"shared_{kinds}", 0, None, kinds) for kinds in ("b", "ab", "bb", "abb")]
BY_DISTANCE = Table("by_distance", 1, None, "db")
_MOST_WAYS = 30_000  # The interpreter is slow.


@cache
def system_with_labels(seed):
    generator = random.Random(seed)
    while True:
        plain = random_system(seed) if seed % 3 else random_chain(generator)
        kinds = {table: generator.choice(["", "a", "b", "b", "ab", "ba"]) for table in tables_of(plain)}
        rules = tuple(with_labels(rule, kinds, generator) for rule in plain)
        told = {kind for table in tables_of(rules) if not table.span for kind in table.kinds}
        forest = interpreter.forest(rules, 5)
        if (
            told >= {"a", "b"}
            and interpreter.count(forest) > 10
            and sum(map(len, forest.values())) < _MOST_WAYS
        ):
            return rules


def random_chain(generator):
    """Items with one position, and perhaps a span among the premises."""
    first, second, pick = Table("first", 1, (0,)), Table("second", 1, (0,)), generator.choice
    span, (word, pair, _) = Table("span", 2, (0, 1)), PARTS

    def prefix(at):
        return Atom(pick([first, second]), (at,))

    return [
        Rule(Atom(first, (ZERO.plus(pick([0, 1])),))),
        Rule(Atom(second, (j,)), (Atom(first, (j,)), Atom(word, (j,)))),
        Rule(prefix(j.plus(pick([1, 1, 2]))), (prefix(j), Atom(word, (j,)))),
        Rule(prefix(j), (prefix(i), Atom(pair, (i, j))), (Condition(i, j, True),)),
        Rule(Atom(span, (i, j)), (Atom(pair, (i, j)),), (Condition(i, j, True),)),
        Rule(prefix(j), (prefix(i), Atom(span, (i, k)), Atom(span, (k, j))), (Condition(i, j, True),)),
        Rule(GOAL, (prefix(LENGTH),)),
    ]


def with_labels(rule, kinds, generator):
    pick = generator.choice

    def label(kind):
        return pick([Index(f"{kind}1")] * 4 + [Index(f"{kind}2")] * 4 + [ZERO.plus(pick([0, 1]))])

    def labelled(atom):
        own = kinds.get(atom.table, atom.table.kinds)
        return Atom(atom.table._replace(kinds=own), atom.indices, tuple(map(label, own)))

    premises = [*rule.premises, *(Atom(pick(WITHOUT_POSITIONS), ()) for _ in range(pick([0, 1, 1])))]
    premises = list(map(labelled, premises)) if rule.premises else []
    spans = [atom.span for atom in (rule.conclusion, *rule.premises) if atom.table.span and atom != GOAL]
    if spans := [(start, end) for start, end in spans if start.name != "0" and start.name != end.name]:
        start, end = pick(spans)
        if premises and generator.random() < 0.3:
            premises.append(Atom(BY_DISTANCE, (start,), (Distance(end, start), label("b"))))
    generator.shuffle(premises)
    return Rule(labelled(rule.conclusion), tuple(premises), rule.conditions)
