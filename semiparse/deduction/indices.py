"""Positions in a sentence, and the inequalities between them."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass

ORIGIN = "0"  # A constant is an offset from this name.
LENGTH = "n"


@dataclass(frozen=True)
class Index:
    """A variable, the origin or the sentence's length, plus an offset."""

    name: str
    offset: int = 0

    @staticmethod
    def of(value: Index | int) -> Index:
        if isinstance(value, Index):
            return value
        if isinstance(value, int):
            return Index(ORIGIN, value)
        raise TypeError(f"an index is a variable, an integer or n, not {value!r}")

    @property
    def is_variable(self) -> bool:
        return self.name not in (ORIGIN, LENGTH)

    def at(self, values: Mapping[str, int]) -> int:
        return self.offset + (0 if self.name == ORIGIN else values[self.name])

    def __add__(self, offset: int) -> Index:
        if not isinstance(offset, int):
            raise TypeError(f"only an integer can be added to the index {self}, not {offset}")
        return Index(self.name, self.offset + offset)

    __radd__ = __add__

    def __sub__(self, offset: int) -> Index:
        return self + -offset

    def __le__(self, other: Index | int) -> Condition:
        return _extend_chain(Inequality(self, Index.of(other), strict=False))

    def __lt__(self, other: Index | int) -> Condition:
        return _extend_chain(Inequality(self, Index.of(other), strict=True))

    def __ge__(self, other: Index | int) -> Condition:
        return Index.of(other) <= self

    def __gt__(self, other: Index | int) -> Condition:
        return Index.of(other) < self

    def __str__(self) -> str:
        if self.name == ORIGIN:
            return str(self.offset)
        return f"{self.name}{self.offset:+}" if self.offset else self.name


@dataclass(frozen=True)
class Inequality:
    lower: Index
    upper: Index
    strict: bool = False


@dataclass(frozen=True)
class Condition:
    """A chain of inequalities, such as `i <= k < j`."""

    links: tuple[Inequality, ...] = ()

    def __bool__(self) -> bool:
        # Python runs `i <= k < j` as `i <= k and k < j`, so the first link waits here for the next.
        _unfinished_chain.set(self.links)
        return True

    def __str__(self) -> str:
        text, previous = "", None
        for link in self.links:
            if link.lower != previous:
                text += f", {link.lower}"
            text += f" {'<' if link.strict else '≤'} {link.upper}"
            previous = link.upper
        return text.removeprefix(", ")


_unfinished_chain: ContextVar[tuple[Inequality, ...]] = ContextVar("unfinished_chain", default=())


def take_unfinished_chain() -> tuple[Inequality, ...]:
    """The links that were tested for truth and that no comparison has continued."""
    links = _unfinished_chain.get()
    _unfinished_chain.set(())
    return links


def _extend_chain(link: Inequality) -> Condition:
    return Condition((*take_unfinished_chain(), link))
