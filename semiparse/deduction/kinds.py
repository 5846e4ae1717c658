"""What an axis ranges over: positions, words, or labels of some kinds."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

Kind = tuple[str, ...]  # Several kinds of label lie end to end, as in `nonterminal+preterminal`.
Sizes = tuple[tuple[str, int], ...]  # How many labels each kind has, in a form that can be a key.

POSITION: Kind = ()
WORD: Kind = ("word",)

_FIXED = re.compile(r"[1-9][0-9]*")  # A kind that is named by its size, as in `side:2`.


class Label(NamedTuple):
    """What a variable ranges over, from 0."""

    kind: Kind
    size: int


def parse_axis(text: str) -> tuple[str, Kind] | None:
    """`name` or `name:kind`. It is None if the text is neither."""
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
    """Those that come before `kind` on an axis of the `whole`, or None if it does not lie there."""
    return next((whole[:at] for at in range(len(whole)) if whole[at : at + len(kind)] == kind), None)


def spelt(kind: Kind) -> str:
    return "+".join(kind)
