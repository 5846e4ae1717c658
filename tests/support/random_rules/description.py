"""A rule system as plain data, which prints in the spelling of the rule language."""

from typing import NamedTuple

SIZES = {"a": 2, "b": 5, "d": 3}  # Of the kinds of label that the scores tell.
POSITION, WORD = "", "word"  # Any other kind of axis is one of labels, such as "a", "2" or "a+b".


def size_of(kind):
    return sum(SIZES.get(name) or int(name) for name in kind.split("+"))


def is_label(kind):
    return kind not in (POSITION, WORD)


class Index(NamedTuple):
    name: str  # A variable, "0" or "n".
    offset: int = 0

    @property
    def ends(self):
        return (self,)

    def plus(self, offset):
        return Index(self.name, self.offset + offset)

    def __str__(self):
        if self.name == "0":
            return str(self.offset)
        return f"{self.name}{self.offset:+}" if self.offset else self.name


class Distance(NamedTuple):
    end: str
    start: str
    offset: int = 0

    @property
    def ends(self):
        return Index(self.end), Index(self.start)

    def __str__(self):
        return f"{self.end} - {self.start}" + f" {self.offset:+}" * bool(self.offset)


class Table(NamedTuple):
    name: str
    kinds: tuple  # Of its axes.
    span: tuple | None = None  # The axes of an item's start and end, less those that are 0. A part has none.
    optional: bool = False
    given: str = "by sentence"  # Or a part's scores are "shared", or "left out".

    @property
    def is_item(self):
        return self.span is not None

    @property
    def position_axes(self):
        return tuple(axis for axis, kind in enumerate(self.kinds) if not is_label(kind))


class Atom(NamedTuple):
    table: Table
    indices: tuple

    @property
    def variables(self):
        return {end.name for index in self.indices for end in index.ends} - {"0", "n"}

    @property
    def axes(self):
        return list(zip(self.table.kinds, self.indices, strict=True))

    @property
    def span(self):
        return (ZERO, ZERO, *(self.indices[axis] for axis in self.table.span))[-2:]

    def __str__(self):
        return "GOAL" if self == GOAL else f"{self.table.name}[{', '.join(map(str, self.indices))}]"


class Condition(NamedTuple):
    """A chain such as `i <= k < j`, or such as `1 <= j - i <= 3`."""

    terms: tuple
    signs: tuple

    def __str__(self):
        links = (f"{sign} {term}" for sign, term in zip(self.signs, self.terms[1:], strict=True))
        return " ".join([str(self.terms[0]), *links])


def below(lower, upper, strict=False):
    return Condition((lower, upper), ("<" if strict else "<=",))


class Rule(NamedTuple):
    conclusion: Atom
    premises: tuple = ()
    conditions: tuple = ()

    @property
    def atoms(self):
        return self.conclusion, *self.premises

    @property
    def variables(self):
        compared = {end.name for each in self.conditions for term in each.terms for end in term.ends}
        return sorted(compared.union(*(atom.variables for atom in self.atoms)) - {"0", "n"})

    @property
    def summed(self):
        return [name for name in self.variables if name not in self.conclusion.variables]

    def __str__(self):
        product = " * ".join(map(str, self.premises)) or None
        return f"Rule({', '.join(map(str, [self.conclusion, product, *self.conditions]))})"


class Method(NamedTuple):
    name: str
    body: Rule | Atom | None  # An atom multiplies the inherited rule, and None drops it.
    multiroot: bool | None = None  # Its one root mode.


class System(NamedTuple):
    """The methods of a class, and those of its subclass, which is the structure."""

    inherited: tuple
    own: tuple


ZERO, LENGTH = Index("0"), Index("n")
GOAL = Atom(Table("goal", (POSITION, POSITION), (0, 1)), (ZERO, ZERO))


def tables_of(rules):
    return sorted({atom.table for rule in rules for atom in rule.atoms} - {GOAL.table})


def parts_of(rules):
    return [table for table in tables_of(rules) if not table.is_item]
