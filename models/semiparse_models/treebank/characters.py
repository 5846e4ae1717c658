"""Unicode normalisation and case mapping of words. Trained weights depend on these exact rules."""

import unicodedata
from collections.abc import Collection
from typing import NamedTuple

INVISIBLE = (  # The soft hyphen, word joiners and bidirectional controls.
    "\u00ad\u2060\u2061\u2062\u2063\u2064\ufeff"
    "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)
ZERO_WIDTH_SPACE = "\u200b"
UNSPACED_SCRIPTS = r"\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Tibetan}"  # The body of a `regex` set.

_WITHOUT_INVISIBLE = dict.fromkeys(map(ord, INVISIBLE + ZERO_WIDTH_SPACE))
_STRAIGHT_QUOTES = str.maketrans("‘’‚‛“”„‟", "''''\"\"\"\"")
_ASCII_PUNCTUATION = _STRAIGHT_QUOTES | str.maketrans({"‐": "-", "‑": "-", "–": "-", "—": "--", "…": "..."})


_DOTLESS_SHARE = 0.02  # Of a treebank's word types. In other languages, only a few names have ı.


def nfc(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def strip_invisible(word: str) -> str:
    """The word in NFC without its invisible characters, unless it has no others."""
    return word if word.isascii() else nfc(word.translate(_WITHOUT_INVISIBLE) or word)


def ascii_punctuation(word: str) -> str:
    """As `strip_invisible`, with typographic quotes, dashes and ellipses replaced by ASCII."""
    return word if word.isascii() else strip_invisible(word).translate(_ASCII_PUNCTUATION)


def straighten_quotes(word: str) -> str:
    return word if word.isascii() else word.translate(_STRAIGHT_QUOTES)


def lowercase(word: str) -> str:
    """Lower-case a word without changing its length."""
    return word.replace("İ", "i").lower()


def fold(word: str) -> str:
    """The form in which words are compared: lower case, with straight quotes."""
    return straighten_quotes(lowercase(word))


class Casing(NamedTuple):
    """Case mapping. With `dotless_i`, it pairs ı with I and i with İ, as Turkish does."""

    dotless_i: bool = False

    def lower(self, word: str) -> str:
        return lowercase(word.replace("I", "ı") if self.dotless_i else word)

    def upper(self, word: str) -> str:
        return (word.replace("i", "İ") if self.dotless_i else word).upper()

    def capitalize(self, word: str) -> str:
        return self.upper(word[:1]) + self.lower(word[1:]) if self.dotless_i else word.capitalize()


def has_dotless_i(words: Collection[str]) -> bool:
    return sum("ı" in word for word in words) > _DOTLESS_SHARE * len(words)
