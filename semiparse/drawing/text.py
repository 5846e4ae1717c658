"""Showing and measuring users' words."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence

from wcwidth import wcswidth, wcwidth

JOINERS = "\u200c\u200d"  # Invisible, but Persian, Indic scripts and emoji need them.
ISOLATE, END_OF_ISOLATE = "\u2068", "\u2069"  # The direction of what lies between stays between.
RIGHT_TO_LEFT = ("R", "AL")


def visible(text: str) -> str:
    """The text with escapes for control characters and invisible ones, and any that XML forbids."""

    def hidden(character: str) -> bool:
        category = unicodedata.category(character)
        return (
            category in ("Cc", "Cf", "Cs", "Zl", "Zp") and character not in JOINERS
        ) or character in "\ufffe\uffff"

    return "".join(ascii(each)[1:-1] if hidden(each) else each for each in text)


def words_of(words: Sequence[str] | None, n: int, what: str = "words") -> list[str]:
    """One visible string for each of n words; by default their positions."""
    if isinstance(words, str) or (words is not None and len(words) != n):
        raise ValueError(f"{what} must be a list of {n} strings, one for each word and none for the root")
    return [visible(str(word)) for word in (range(1, n + 1) if words is None else words)]


def has_right_to_left(text: str) -> bool:
    """Arabic digits count, as they too would change the order of their neighbours."""
    return not text.isascii() and not {*RIGHT_TO_LEFT, "AN"}.isdisjoint(map(unicodedata.bidirectional, text))


def runs_leftward(text: str) -> bool | None:
    """By the first letter of its first word, and None if that has none."""
    classes = map(unicodedata.bidirectional, text.partition(" ")[0])
    return next((each != "L" for each in classes if each in ("L", *RIGHT_TO_LEFT)), None)


def ems(text: str) -> float:
    """A safe width in a monospace font. Past Cyrillic, letters come from other fonts and run wider."""

    def of(character: str) -> float:
        category = unicodedata.category(character)
        cells = 1 if category == "Mc" else wcwidth(character)  # A font gives a spacing mark its own room.
        return 0.61 * cells + 0.45 * (cells == 1 and ord(character) > 0x52F and category[0] in "LM")

    return sum(map(of, text))


def aligned(rows: Sequence[Sequence[str]], right: bool = False) -> str:
    """Rows as lines, with their cells in columns."""
    widths = [max(map(wcswidth, column)) for column in zip(*rows, strict=True)]

    def padded(cell: str, width: int) -> str:
        padding = " " * (width - wcswidth(cell))
        cell = f"{ISOLATE}{cell}{END_OF_ISOLATE}" if has_right_to_left(cell) else cell
        return padding + cell if right else cell + padding

    return "\n".join("  ".join(map(padded, row, widths)).rstrip() for row in rows)
