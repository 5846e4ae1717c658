"""The rule language: tables, their entries, sums of products, and rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import and_
from typing import Any, NamedTuple, NoReturn, TypeAlias, overload

from semiparse.deduction.indices import ORIGIN, Condition, Distance, Index
from semiparse.deduction.kinds import Kind, is_label, parse_axis, sequence_of

Method = Callable[..., "Rule"]
Subscript: TypeAlias = "Index | Distance | Lookup | Input | int"


class RuleError(ValueError):
    """A structure's rules are malformed. The message names the rule, the cause and the remedy."""


class Factor:
    """What `*` and `+` can join into premises."""

    def __mul__(self, other: Factor) -> Sum:
        return Sum(tuple(a + b for a in Sum.of(self).products for b in Sum.of(other).products))

    def __add__(self, other: Factor) -> Sum:
        return Sum(Sum.of(self).products + Sum.of(other).products)


class Symbol:
    """A named table: an item, a part or an input."""

    def __init__(self, name: str, axes: str) -> None:
        parsed = [parse_axis(axis) for axis in axes.split()]
        if not (name.isidentifier() and all(parsed) and (parsed or not isinstance(self, Item))):
            raise ValueError(
                f"expected a name and its axes, as in ('arc', 'h d'), ('emission', 'i:word y:tag') or, with "
                f"""a second sequence, ('match', "i:word j':word"), not {(name, axes)}"""
            )
        self.name = name
        self.axes = tuple(axis for axis, _ in filter(None, parsed))
        self.kinds = tuple(kind for _, kind in filter(None, parsed))
        self.rank = len(self.axes)
        self.label_axes = tuple(axis for axis, kind in enumerate(self.kinds) if is_label(kind))
        self.position_axes = tuple(axis for axis in range(self.rank) if axis not in self.label_axes)
        self.sequences = tuple(sequence_of(self.kinds[axis]) for axis in self.position_axes)

    def _indices(self, indices: Subscript | tuple[Subscript, ...]) -> tuple[Index | Distance | Lookup, ...]:
        given = tuple(map(_plain, indices if isinstance(indices, tuple) else (indices,)))
        if len(given) != self.rank:
            raise TypeError(f"{self!r} takes {self.rank} indices, not {len(given)}: give one for each axis")
        for axis in self.position_axes:
            if not isinstance(given[axis], Index):
                what, kind = ("distance", "length") if type(given[axis]) is Distance else ("input", "label")
                raise TypeError(
                    f"the {what} {given[axis]} cannot index the position {self.axes[axis]} of {self!r}: "
                    f"declare that axis with a kind, as in '{self.axes[axis].rstrip(chr(39))}:{kind}'"
                )
        return given

    def __repr__(self) -> str:
        return f"{self.name}[{','.join(self.axes)}]" if self.rank else self.name


class Table(Symbol, Factor):
    """A table of semiring values: an item or a part."""

    def __getitem__(self, indices: Subscript | tuple[Subscript, ...]) -> Atom:
        return Atom(self, self._indices(indices))


class Item(Table):
    """A table that rules fill.

    Args:
        name: Its key in `Structure.chart`.
        axes: The names of its indices, such as `"l r h"`, or `"j y:tag"` with an axis of labels. A primed
            axis, as in `"i j'"`, is a position in the second sequence.
        span: The two axes that hold its start and its end; by default the first two positions.
            An item with one position j spans 0..j. It has such a span in each sequence.
    """

    def __init__(self, name: str, axes: str, span: str | None = None) -> None:
        super().__init__(name, axes)
        positions = [self.axes[axis] for axis in self.position_axes]
        named = span.split() if span else positions
        first, second = ([x for x in named if x.endswith("'") == primed] for primed in (False, True))
        if span and (len(set(named)) != len(named) or first[2:] or second[2:] or set(named) - set(positions)):
            raise ValueError(f"the span of {self!r} must be two of its positions, its start and its end")
        # For each sequence. An end that is missing lies at 0.
        self.span_axes = tuple(tuple(map(self.axes.index, ends[:2])) for ends in (first, second))

    def spans_at(self, indices: Sequence[Any], origin: Any = 0) -> list[tuple[Any, Any]]:
        """The start and the end of an entry, in each sequence."""
        ends = ([origin, origin, *(indices[axis] for axis in axes)] for axes in self.span_axes)
        return [(each[-2], each[-1]) for each in ends]


class Part(Table):
    """A table of scores that the user supplies.

    Args:
        name: Its key in `Scores`.
        axes: The names of its indices, such as `"h d"`. One written `name:kind` ranges over labels,
            whose number is read from the scores, and `name:word` over the n words, from 0. A primed name
            is in the second sequence. With no axes, the part is a scalar, and needs no indices.
        entries: In a dependency structure, says which entries a tree contains. It maps `Trees`
            to one integer array for each axis, and an entry with a -1 in it is absent.
        optional: Whether its scores may be left out. They are then 0.
    """

    def __init__(
        self,
        name: str,
        axes: str = "",
        entries: Callable[[Any], Sequence[Any]] | None = None,
        *,
        optional: bool = False,
    ) -> None:
        super().__init__(name, axes)
        self._entries, self.optional = entries, optional

    def entries_in(self, trees: Any) -> Sequence[Any]:
        """One index array for each axis."""
        if self._entries is None:
            raise ValueError(
                f"the part {self.name!r} must say which entries a tree contains: give it `entries`"
            )
        indices = self._entries(trees)
        if len(indices) != self.rank:
            raise ValueError(f"`entries` of {self!r} must give {self.rank} arrays, not {len(indices)}")
        return indices


class PerWordPart(NamedTuple):
    """A part of which every tree has exactly one entry for each word."""

    name: str
    word_axis: int


class Input(Symbol):
    """A table of integers that the user supplies with the scores, such as a transcript.

    Its entries index axes of labels, as in `emission[t, targets[u]]`. Side conditions can compare them,
    with `==` and `!=`.

    Args:
        name: Its key among the scores.
        axes: Its positions, as for a `Part`. With none, it is one integer, and needs no indices.
        kind: The kind of label that it holds. An input that is only compared needs none.
        differs_from: An input with no axes, whose value this one must not hold.
    """

    def __init__(self, name: str, axes: str = "", *, kind: str = "", differs_from: Input | None = None):
        super().__init__(name, axes)
        self.kind: Kind = (parse_axis(f"value:{kind}") or ("", ()))[1]
        if self.label_axes or (kind and not is_label(self.kind)) or (differs_from and differs_from.rank):
            raise ValueError(
                f"the input {self!r} must have positions as its axes, a kind of label as its `kind`, and an "
                "input with no axes as `differs_from`, as in Input('tags', 'i:word', kind='tag')"
            )
        self.differs_from = differs_from

    def __getitem__(self, indices: Subscript | tuple[Subscript, ...]) -> RuleLookup:
        return RuleLookup(self, tuple(index.ends[0] for index in self._indices(indices)))

    __hash__ = Symbol.__hash__

    def __eq__(self, other: Any) -> Any:
        return self[()] == other if isinstance(other, int) else NotImplemented

    def __ne__(self, other: Any) -> Any:
        return self[()] != other if isinstance(other, int) else NotImplemented


@dataclass(frozen=True)
class Lookup:
    """An entry of an input, as an index."""

    input: Input
    ends: tuple[Index, ...]  # Its own indices.
    offset: int = 0  # The labels that precede the input's kind on the axis.

    def at(self, values: Mapping[Any, Any]) -> Any:
        """`values` maps the input to a function of its indices."""
        return values[self.input](*(index.at(values) for index in self.ends)) + self.offset

    def substituted(self, meanings: Mapping[str, Index]) -> Lookup:
        return replace(self, ends=tuple(index.substituted(meanings) for index in self.ends))

    def __str__(self) -> str:
        return _format_entry(self.input, self.ends)


class RuleLookup(Lookup):
    """A lookup inside a rule's method, where `==` and `!=` build side conditions."""

    def __eq__(self, other: Any) -> Any:
        return self._compared(EQUAL, other)

    def __ne__(self, other: Any) -> Any:
        return self._compared(UNEQUAL, other)

    def _refuse(self, other: object) -> NoReturn:
        raise TypeError(
            f"{self} is a label, which can only index an axis of labels, or be compared by == or != with an "
            "integer or an input: to score it, index a part by it"
        )

    __add__ = __radd__ = __sub__ = __mul__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse

    def _compared(self, comparison: Comparison, other: Any) -> Guard:
        if not isinstance(other, Lookup | Input | int):
            self._refuse(other)
        return Guard(Atom(comparison, (_plain(self), _plain(other))))


class Comparison(Symbol):
    """As a premise, it is the semiring's one where its two indices compare so, and otherwise zero."""

    def __init__(self, name: str, sign: str) -> None:
        super().__init__(name, "")
        self.sign = sign


EQUAL, UNEQUAL = Comparison("equal", "="), Comparison("unequal", "≠")


@dataclass(frozen=True)
class Guard:
    """A side condition on inputs. It becomes a premise of its rule."""

    atom: Atom

    def __str__(self) -> str:
        return str(self.atom)

    def __bool__(self) -> NoReturn:
        raise TypeError(
            f"{self} cannot be tested with `if`, `and`, `or` or `not`, nor chained: pass it to Rule as "
            "a side condition, and write a rule for each case"
        )


def _plain(index: Subscript) -> Index | Distance | Lookup:
    """The index without the operators that build conditions."""
    if isinstance(index, Input):
        index = index[()]
    if isinstance(index, Lookup):
        return Lookup(index.input, index.ends)
    return Distance(index.end, index.start) if isinstance(index, Distance) else Index.of(index)


def _format_entry(symbol: Symbol, indices: Sequence[object]) -> str:
    return f"{symbol.name}[{','.join(map(str, indices))}]" if indices else symbol.name


@dataclass(frozen=True)
class Atom(Factor):
    """An indexed item or part, such as `done_l[k + 1, j]`, or a comparison."""

    symbol: Symbol
    indices: tuple[Index | Distance | Lookup, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(end.name for index in self.indices for end in index.ends if end.is_variable)
        )

    @property
    def positions(self) -> tuple[Index, ...]:
        return tuple(self.indices[axis].ends[0] for axis in self.symbol.position_axes)

    @property
    def positions_with_kinds(self) -> Iterator[tuple[Index, Kind]]:
        """Its positions and those of its lookups, each with the kind of its axis."""
        yield from zip(self.positions, (self.symbol.kinds[a] for a in self.symbol.position_axes), strict=True)
        for lookup in self.lookups.values():
            yield from zip(lookup.ends, lookup.input.kinds, strict=True)

    @property
    def all_positions(self) -> tuple[Index, ...]:
        """Its positions, the ends of its distances, and the positions of its lookups."""
        return *self.positions, *(end for index in self.computed.values() for end in index.ends)

    @property
    def labels(self) -> tuple[Index | Distance | Lookup, ...]:
        return tuple(self.indices[axis] for axis in self.symbol.label_axes)

    @property
    def distances(self) -> dict[int, Distance]:
        """Its indices that are distances, by axis."""
        return {axis: index for axis, index in enumerate(self.indices) if isinstance(index, Distance)}

    @property
    def lookups(self) -> dict[int, Lookup]:
        return {axis: index for axis, index in enumerate(self.indices) if isinstance(index, Lookup)}

    @property
    def computed(self) -> dict[int, Distance | Lookup]:
        """Its labels that follow from positions, by axis."""
        return {**self.distances, **self.lookups}

    @property
    def constant_labels(self) -> dict[int, int]:
        """Its labels that are integers, by axis."""
        labels = zip(self.symbol.label_axes, self.labels, strict=True)
        return {axis: at.offset for axis, at in labels if isinstance(at, Index) and at.name == ORIGIN}

    @property
    def spans(self) -> list[tuple[Index, Index]]:
        """An item's start and end, in each sequence."""
        assert isinstance(self.symbol, Item)
        return self.symbol.spans_at(self.indices, Index(ORIGIN))

    @property
    def span(self) -> tuple[Index, Index]:
        return self.spans[0]

    def at(self, values: Mapping[Any, Any]) -> tuple[Any, ...]:
        return tuple(index.at(values) for index in self.indices)

    def unify(self, entry: Sequence[Any]) -> dict[str, Any]:
        """The values of its variables that make it this entry. It must have no computed label."""
        pairs = zip((index.ends[0] for index in self.indices), entry, strict=True)
        return {index.name: value - index.offset for index, value in pairs if index.is_variable}

    def substituted(self, meanings: Mapping[str, Index]) -> Atom:
        return Atom(self.symbol, tuple(index.substituted(meanings) for index in self.indices))

    def __str__(self) -> str:
        if isinstance(self.symbol, Comparison):
            return f" {self.symbol.sign} ".join(map(str, self.indices))
        return "goal" if self.symbol is GOAL.symbol else _format_entry(self.symbol, self.indices)


@dataclass(frozen=True)
class Sum(Factor):
    """A semiring sum of products of atoms. A product of none is the semiring's one."""

    products: tuple[tuple[Atom, ...], ...] = ((),)

    @staticmethod
    def of(factor: Factor) -> Sum:
        if isinstance(factor, Part) and not factor.rank:
            factor = factor[()]
        if not isinstance(factor, Atom | Sum):
            raise TypeError(
                f"a rule multiplies entries of items and parts, not {factor}: index a table, as in "
                "arc[h, d], and put side conditions after the premises"
            )
        return factor if isinstance(factor, Sum) else Sum(((factor,),))

    def factors(self) -> list[str]:
        """As text, with the atoms that all its products have taken out of the sum."""
        if len(self.products) == 1:
            return list(map(str, self.products[0]))
        common = reduce(and_, map(Counter, self.products))
        own = (" × ".join(map(str, (Counter(each) - common).elements())) or "1" for each in self.products)
        return [f"({' + '.join(own)})", *map(str, common.elements())]


GOAL = Item("goal", "i j")[0, 0]
"""The conclusion of the rules that finish a tree."""


class Rule:
    """`conclusion += premises`, summed over every variable that is not in the conclusion.

    Args:
        conclusion: An entry of an item, or `GOAL`.
        premises: A product of entries of items and parts. An axiom has none. With `+`, as in
            `(a[i] + b[i]) * c[i]`, the rule stands for one rule for each product.
        where: Side conditions, such as `i <= k < j`, `j == i + 1` or `x[i] != y[j]`. Every position lies in
            its sequence, and no item ends before it starts, without being told.
    """

    def __init__(self, conclusion: Atom, premises: Factor | None = None, *where: Condition | bool) -> None:
        if not (isinstance(conclusion, Atom) and isinstance(conclusion.symbol, Item)):
            raise TypeError(
                f"a conclusion is an entry of an item, or GOAL, not {conclusion}: declare an Item for it"
            )
        if conclusion.lookups:
            raise TypeError(
                f"an input cannot index the conclusion {conclusion}: use a label variable there, and index a "
                "premise by the input"
            )
        if isinstance(premises, Condition | Guard):
            raise TypeError(
                f"the second argument of Rule is the premises, not the condition {premises}: "
                "for an axiom, write Rule(conclusion, None, condition)"
            )
        conditions = [each for each in where if isinstance(each, Condition)]  # To mypy, `==` gives a bool.
        guards = tuple(each.atom for each in where if isinstance(each, Guard))
        if len(conditions) + len(guards) < len(where):
            raise TypeError(
                "a side condition is a chain of <, <=, ==, >= and > between indices, or compares inputs, as "
                "in x[i] != y[j] or blank[()] != space: join the premises with *, and give each condition a "
                "variable"
            )
        self.conclusion = conclusion
        self.body = (Sum() if premises is None else Sum.of(premises)) * Sum((guards,))
        self.condition = Condition(
            tuple(inequality for condition in conditions for inequality in condition.inequalities)
        )

    @property
    def premises(self) -> tuple[Atom, ...]:
        """The atoms of all its products."""
        return sum(self.body.products, ())

    @property
    def atoms(self) -> tuple[Atom, ...]:
        return self.conclusion, *self.premises

    def alternatives(self) -> list[Rule]:
        """A rule for each product."""
        return [Rule(self.conclusion, Sum((each,)), self.condition) for each in self.body.products]

    def map_atoms(self, change: Callable[[Atom], Atom]) -> Rule:
        body = Sum(tuple(tuple(map(change, each)) for each in self.body.products))
        return Rule(change(self.conclusion), body, self.condition)

    def __mul__(self, more: Factor) -> Rule:
        """The same rule with further premises, as in `super().r_link(i, k, j) * bonus[i, j]`."""
        return Rule(self.conclusion, self.body * more, self.condition)

    def as_text(self) -> tuple[list[str], str]:
        """The factors of its premises, and its side conditions."""
        guards = dict.fromkeys(atom for atom in self.premises if isinstance(atom.symbol, Comparison))
        body = Sum(tuple(tuple(atom for atom in each if atom not in guards) for each in self.body.products))
        return body.factors(), ", ".join(filter(None, map(str, [self.condition, *guards])))

    def __str__(self) -> str:
        factors, conditions = self.as_text()
        text = f"{self.conclusion} += {' × '.join(factors) or 1}"
        return f"{text}   if {conditions}" if conditions else text

    __repr__ = __str__


@overload
def rule(method: Method, /) -> Method: ...
@overload
def rule(*, multiroot: bool) -> Callable[[Method], Method]: ...
def rule(method: Any = None, /, *, multiroot: bool | None = None) -> Any:
    """Mark a method as a deduction rule, named after the method.

    Its parameters are the rule's variables, except that one called `n` is the sentence's length and,
    with two sequences, `m` is that of the second. A subclass overrides the rule by its name, or
    drops it with `name = None`.

    Args:
        multiroot: Use the rule only in this root mode.
    """

    def mark(method: Any) -> Any:
        method.root_modes = (False, True) if multiroot is None else (multiroot,)
        return method

    return mark if method is None else mark(method)
