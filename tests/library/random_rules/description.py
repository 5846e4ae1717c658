"""A rule system as plain data, which prints in the spelling of the rule language."""

from typing import NamedTuple

SIZES = {"a": 2, "b": 5, "d": 3}  # Of each kind of label. A label's variable starts with its kind.


class Index(NamedTuple):
    name: str  # A variable, "0" or "n".
    offset: int = 0

    def plus(self, offset):
        return Index(self.name, self.offset + offset)

    def __str__(self):
        if self.name == "0":
            return str(self.offset)
        return f"{self.name}{self.offset:+}" if self.offset else self.name


class Distance(NamedTuple):
    end: Index
    start: Index

    def __str__(self):
        return f"{self.end} - ({self.start})"


class Table(NamedTuple):
    name: str
    rank: int  # Its positions.
    span: tuple | None = None  # The axes of an item's start, unless that is 0, and end. A part has none.
    kinds: str = ""  # Of its labels, which follow its positions.


class Atom(NamedTuple):
    table: Table
    indices: tuple
    labels: tuple = ()  # A distance among them is between two of the rule's positions.

    @property
    def variables(self):
        return {index.name for index in self.indices + self.labels if isinstance(index, Index)} - {"0", "n"}

    @property
    def span(self):
        return (ZERO, *(self.indices[axis] for axis in self.table.span))[-2:]

    def __str__(self):
        subscripts = ", ".join(map(str, self.indices + self.labels))
        return "GOAL" if self == GOAL else f"{self.table.name}[{subscripts}]"


class Condition(NamedTuple):
    lower: Index
    upper: Index
    strict: bool = False

    def __str__(self):
        return f"{self.lower} {'<' if self.strict else '<='} {self.upper}"


class Rule(NamedTuple):
    conclusion: Atom
    premises: tuple = ()
    conditions: tuple = ()

    @property
    def summed(self):
        return sorted({name for atom in self.premises for name in atom.variables} - self.conclusion.variables)

    def __str__(self):
        product = " * ".join(map(str, self.premises)) or None
        return f"Rule({', '.join(map(str, [self.conclusion, product, *self.conditions]))})"


ZERO, LENGTH = Index("0"), Index("n")
GOAL = Atom(Table("goal", 2, (0, 1)), (ZERO, ZERO))


def tables_of(rules):
    return sorted({atom.table for rule in rules for atom in (rule.conclusion, *rule.premises)} - {GOAL.table})


def parts_of(rules):
    return [table for table in tables_of(rules) if not table.span]
