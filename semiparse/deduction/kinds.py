"""The kind of an axis: whether it ranges over positions, words, or some set of labels."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

Kind = tuple[str, ...]  # Several kinds can be concatenated, as in `nonterminal+preterminal`.
Sizes = tuple[tuple[str, int], ...]  # The number of labels of each kind, in a hashable form.

POSITION: Kind = ()
WORD: Kind = ("word",)

_FIXED = re.compile(r"[1-9][0-9]*")  # A kind that is named by its size, as in `side:2`.


class Label(NamedTuple):
    """The range of a label variable, 0..size - 1."""

    kind: Kind
    size: int


def parse_axis(text: str) -> tuple[str, Kind] | None:
    """Parse `name` or `name:kind`, or return None."""
    name, colon, rest = text.partition(":")
    kind = tuple(rest.split("+")) if colon else POSITION
    well_named = all(each.isidentifier() or is_fixed(each) for each in kind)
    distinct = len(set(kind)) == len(kind) and (kind == WORD or WORD[0] not in kind)
    return (name, kind) if name.isidentifier() and well_named and distinct else None


def is_label(kind: Kind) -> bool:
    return kind not in (POSITION, WORD)


def is_fixed(name: str) -> bool:
    return bool(_FIXED.fullmatch(name))


def count_labels(kind: Kind, sizes: Mapping[str, int]) -> int:
    return sum(int(name) if is_fixed(name) else sizes[name] for name in kind)


def kinds_before(kind: Kind, whole: Kind) -> Kind | None:
    """The kinds that precede `kind` on an axis of the kind `whole`, or None if it is not part of that."""
    return next((whole[:at] for at in range(len(whole)) if whole[at : at + len(kind)] == kind), None)


def format_kind(kind: Kind) -> str:
    return "+".join(kind)
