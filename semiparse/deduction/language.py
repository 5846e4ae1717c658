"""What a rule is made of: items, parts, and products of their entries."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, overload

from semiparse.deduction.indices import Condition, Index

Method = Callable[..., "Rule"]


class RuleError(ValueError):
    """A structure's rules are malformed. The message names the rule."""


class Symbol:
    """A named table with one position of the sentence, 0 to n, on each axis."""

    def __init__(self, name: str, axes: str) -> None:
        self.name = name
        self.axes = tuple(axes.split())
        if not all(word.isidentifier() for word in (name, *self.axes)) or not self.axes:
            raise ValueError(f"want a name and its axes, as in ('arc', 'h d'), not {(name, axes)}")

    @property
    def rank(self) -> int:
        return len(self.axes)

    def __getitem__(self, indices: Index | int | tuple[Index | int, ...]) -> Atom:
        given = indices if isinstance(indices, tuple) else (indices,)
        if len(given) != self.rank:
            raise TypeError(f"{self!r} takes {self.rank} indices, not {len(given)}")
        return Atom(self, tuple(map(Index.of, given)))

    def __repr__(self) -> str:
        return f"{self.name}[{','.join(self.axes)}]"


class Item(Symbol):
    """A table that rules fill, in order of width.

    Args:
        name: Its key in `Structure.chart`.
        axes: The names of its indices, such as `"l r h"`.
        span: The two axes that hold its start and its end; by default the first two.
    """

    def __init__(self, name: str, axes: str, span: str | None = None) -> None:
        super().__init__(name, axes)
        ends = span.split() if span else self.axes[:2]
        if len(set(ends)) != 2 or len(ends) != 2 or not set(ends) <= set(self.axes):
            raise ValueError(f"the span of {self!r} must be two of its axes")
        self.start, self.end = map(self.axes.index, ends)


class Part(Symbol):
    """A table of scores that the user supplies.

    Args:
        name: Its key in `Scores`.
        axes: The names of its indices, such as `"h d"`.
        entries: In a dependency structure, says which entries a tree contains. It maps `Trees`
            to one integer array for each axis, and an entry with a -1 in it is absent.
    """

    def __init__(self, name: str, axes: str, entries: Callable[[Any], Sequence[Any]] | None = None) -> None:
        super().__init__(name, axes)
        self._entries = entries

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
    """One entry of an item or a part, such as `done_l[k + 1, j]`."""

    symbol: Symbol
    indices: tuple[Index, ...]

    @property
    def variables(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(index.name for index in self.indices if index.is_variable))

    @property
    def span(self) -> tuple[Index, Index]:
        assert isinstance(self.symbol, Item)
        return self.indices[self.symbol.start], self.indices[self.symbol.end]

    def at(self, values: Mapping[str, int]) -> tuple[int, ...]:
        return tuple(index.at(values) for index in self.indices)

    def substituted(self, meanings: Mapping[str, Index]) -> Atom:
        return Atom(self.symbol, tuple(meanings[index.name] + index.offset for index in self.indices))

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
            raise TypeError(f"a rule multiplies entries of items and parts, not {other!r}")
        return Product(self.factors + (other.factors if isinstance(other, Product) else (other,)))


GOAL = Item("goal", "i j")[0, 0]
"""The conclusion of the rules that finish a tree."""


class Rule:
    """`conclusion += premises`, summed over every variable that is not in the conclusion.

    Args:
        conclusion: An entry of an item, or `GOAL`.
        premises: A product of entries of items and parts. An axiom has none.
        where: Side conditions, such as `i <= k < j`. Every index lies in 0..n, and no
            item ends before it starts, without being told.
    """

    def __init__(self, conclusion: Atom, premises: Atom | Product | None = None, *where: Condition) -> None:
        if not (isinstance(conclusion, Atom) and isinstance(conclusion.symbol, Item)):
            raise TypeError(f"a conclusion is an entry of an item, or GOAL, not {conclusion}")
        if not all(isinstance(condition, Condition) for condition in where):
            raise TypeError("a side condition is a chain of <, <=, > and >= between indices")
        self.conclusion = conclusion
        self.premises = () if premises is None else (Product() * premises).factors
        self.condition = Condition(tuple(link for condition in where for link in condition.links))

    def __mul__(self, more: Atom | Product) -> Rule:
        """The same rule with further premises, as in `super().r_link(i, k, j) * bonus[i, j]`."""
        return Rule(self.conclusion, Product(self.premises) * more, self.condition)

    def __str__(self) -> str:
        text = f"{self.conclusion} += {' × '.join(map(str, self.premises)) or 1}"
        return f"{text}   if {self.condition}" if self.condition.links else text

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
