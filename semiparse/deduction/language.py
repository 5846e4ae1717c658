"""The rule language: items, parts, atoms, products and rules."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from semiparse.deduction.indices import ORIGIN, Condition, Distance, Index
from semiparse.deduction.kinds import is_label, parse_axis

Method = Callable[..., "Rule"]
Subscript = Index | Distance | int


class RuleError(ValueError):
    """A structure's rules are malformed. The message names the rule, the cause and the remedy."""


class Symbol:
    """A named table: an item or a part."""

    def __init__(self, name: str, axes: str) -> None:
        parsed = [parse_axis(axis) for axis in axes.split()]
        if not (name.isidentifier() and parsed and all(parsed)):
            raise ValueError(
                f"expected a name and its axes, as in ('arc', 'h d') or ('emission', 'i:word y:tag'), "
                f"not {(name, axes)}"
            )
        self.name = name
        self.axes, self.kinds = zip(*filter(None, parsed), strict=True)
        self.rank = len(self.axes)
        self.label_axes = tuple(axis for axis, kind in enumerate(self.kinds) if is_label(kind))
        self.position_axes = tuple(axis for axis in range(self.rank) if axis not in self.label_axes)

    def __getitem__(self, indices: Subscript | tuple[Subscript, ...]) -> Atom:
        given = indices if isinstance(indices, tuple) else (indices,)
        if len(given) != self.rank:
            raise TypeError(f"{self!r} takes {self.rank} indices, not {len(given)}: give one for each axis")
        for axis in self.position_axes:
            if isinstance(given[axis], Distance):
                raise TypeError(
                    f"the distance {given[axis]} cannot index the position {self.axes[axis]} of {self!r}: "
                    f"declare that axis with a kind, as in '{self.axes[axis]}:length'"
                )
        return Atom(
            self, tuple(Distance(i.end, i.start) if isinstance(i, Distance) else Index.of(i) for i in given)
        )

    def __repr__(self) -> str:
        return f"{self.name}[{','.join(self.axes)}]"


class Item(Symbol):
    """A table that rules fill, in order of width.

    Args:
        name: Its key in `Structure.chart`.
        axes: The names of its indices, such as `"l r h"`, or `"j y:tag"` with an axis of labels.
        span: The two axes that hold its start and its end; by default the first two positions.
            An item with one position j spans 0..j.
    """

    def __init__(self, name: str, axes: str, span: str | None = None) -> None:
        super().__init__(name, axes)
        positions = [self.axes[axis] for axis in self.position_axes]
        ends = span.split() if span else positions[:2]
        if len(set(ends)) != len(ends) or len(ends) > 2 or not set(ends) <= set(positions):
            raise ValueError(f"the span of {self!r} must be two of its positions, its start and its end")
        self.span_axes = tuple(map(self.axes.index, ends))  # An end that is missing lies at 0.

    @property
    def is_anchored(self) -> bool:
        """Whether its span always starts at 0."""
        return len(self.span_axes) < 2


class Part(Symbol):
    """A table of scores that the user supplies.

    Args:
        name: Its key in `Scores`.
        axes: The names of its indices, such as `"h d"`. One written `name:kind` ranges over labels,
            whose number is read from the scores, and `name:word` over the n words, from 0.
        entries: In a dependency structure, says which entries a tree contains. It maps `Trees`
            to one integer array for each axis, and an entry with a -1 in it is absent.
        optional: Whether its scores may be left out. They are then 0.
    """

    def __init__(
        self,
        name: str,
        axes: str,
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


@dataclass(frozen=True)
class Atom:
    """An indexed item or part, such as `done_l[k + 1, j]`."""

    symbol: Symbol
    indices: tuple[Index | Distance, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(
            dict.fromkeys(end.name for index in self.indices for end in index.ends if end.is_variable)
        )

    @property
    def positions(self) -> tuple[Index, ...]:
        return tuple(self.indices[axis].ends[0] for axis in self.symbol.position_axes)

    @property
    def all_positions(self) -> tuple[Index, ...]:
        """Its positions, and the ends of its distances."""
        return *self.positions, *(end for distance in self.distances.values() for end in distance.ends)

    @property
    def labels(self) -> tuple[Index | Distance, ...]:
        return tuple(self.indices[axis] for axis in self.symbol.label_axes)

    @property
    def distances(self) -> dict[int, Distance]:
        """Its indices that are distances, by axis."""
        return {axis: index for axis, index in enumerate(self.indices) if isinstance(index, Distance)}

    @property
    def constant_labels(self) -> dict[int, int]:
        """Its labels that are integers, by axis."""
        labels = zip(self.symbol.label_axes, self.labels, strict=True)
        return {axis: at.offset for axis, at in labels if isinstance(at, Index) and at.name == ORIGIN}

    @property
    def span(self) -> tuple[Index, Index]:
        assert isinstance(self.symbol, Item)
        ends = [Index(ORIGIN)] * 2 + [self.indices[axis].ends[0] for axis in self.symbol.span_axes]
        return ends[-2], ends[-1]

    def at(self, values: Mapping[str, Any]) -> tuple[Any, ...]:
        return tuple(index.at(values) for index in self.indices)

    def unify(self, entry: Sequence[Any]) -> dict[str, Any]:
        """The values of its variables that make it this entry. It must have no distance."""
        pairs = zip((index.ends[0] for index in self.indices), entry, strict=True)
        return {index.name: value - index.offset for index, value in pairs if index.is_variable}

    def substituted(self, meanings: Mapping[str, Index]) -> Atom:
        return Atom(self.symbol, tuple(index.substituted(meanings) for index in self.indices))

    def __mul__(self, other: Atom | Product) -> Product:
        return Product((self,)) * other

    def __str__(self) -> str:
        return (
            "goal"
            if self.symbol is GOAL.symbol
            else f"{self.symbol.name}[{','.join(map(str, self.indices))}]"
        )


@dataclass(frozen=True)
class Product:
    """The semiring product of some atoms. With none it is the semiring's one."""

    factors: tuple[Atom, ...] = ()

    def __mul__(self, other: Atom | Product) -> Product:
        if not isinstance(other, Atom | Product):
            raise TypeError(
                f"a rule multiplies entries of items and parts, not {other!r}: index a table, as in arc[h, d]"
            )
        return Product(self.factors + (other.factors if isinstance(other, Product) else (other,)))


GOAL = Item("goal", "i j")[0, 0]
"""The conclusion of the rules that finish a tree."""


class Rule:
    """`conclusion += premises`, summed over every variable that is not in the conclusion.

    Args:
        conclusion: An entry of an item, or `GOAL`.
        premises: A product of entries of items and parts. An axiom has none.
        where: Side conditions, such as `i <= k < j` or `j == i + 1`. Every position lies in
            0..n, and no item ends before it starts, without being told.
    """

    def __init__(
        self, conclusion: Atom, premises: Atom | Product | None = None, *where: Condition | bool
    ) -> None:
        if not (isinstance(conclusion, Atom) and isinstance(conclusion.symbol, Item)):
            raise TypeError(
                f"a conclusion is an entry of an item, or GOAL, not {conclusion}: declare an Item for it"
            )
        if isinstance(premises, Condition):
            raise TypeError(
                f"the second argument of Rule is the premises, not the condition {premises}: "
                "for an axiom, write Rule(conclusion, None, condition)"
            )
        conditions = [each for each in where if isinstance(each, Condition)]  # To mypy, `==` gives a bool.
        if len(conditions) < len(where):
            raise TypeError(
                "a side condition is a chain of <, <=, ==, >= and > between indices: "
                "join the premises with *, and give each condition a variable"
            )
        self.conclusion = conclusion
        self.premises = () if premises is None else (Product() * premises).factors
        self.condition = Condition(
            tuple(inequality for condition in conditions for inequality in condition.inequalities)
        )

    def __mul__(self, more: Atom | Product) -> Rule:
        """The same rule with further premises, as in `super().r_link(i, k, j) * bonus[i, j]`."""
        return Rule(self.conclusion, Product(self.premises) * more, self.condition)

    def __str__(self) -> str:
        text = f"{self.conclusion} += {' × '.join(map(str, self.premises)) or 1}"
        return f"{text}   if {self.condition}" if self.condition.inequalities else text

    __repr__ = __str__


@overload
def rule(method: Method, /) -> Method: ...
@overload
def rule(*, multiroot: bool) -> Callable[[Method], Method]: ...
def rule(method: Any = None, /, *, multiroot: bool | None = None) -> Any:
    """Mark a method as a deduction rule, named after the method.

    Its parameters are the rule's variables, except that one called `n` is the sentence's
    length. A subclass overrides the rule by its name, or drops it with `name = None`.

    Args:
        multiroot: Use the rule only in this root mode.
    """

    def mark(method: Any) -> Any:
        method.root_modes = (False, True) if multiroot is None else (multiroot,)
        return method

    return mark if method is None else mark(method)
