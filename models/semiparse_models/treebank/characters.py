"""Characters that change how a word looks, and not which word it is. Saved weights depend on these lists."""

import unicodedata

INVISIBLE = (  # The soft hyphen, joiners that draw nothing, and marks of direction.
    "\u00ad\u2060\u2061\u2062\u2063\u2064\ufeff"
    "\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069"
)
ZERO_WIDTH_SPACE = "\u200b"
UNSPACED = r"\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{Tibetan}"  # The scripts without spaces, for a set in `regex`.

_WITHOUT_INVISIBLE = dict.fromkeys(map(ord, INVISIBLE + ZERO_WIDTH_SPACE))
_STRAIGHT_QUOTES = str.maketrans("‘’‚‛“”„‟", "''''\"\"\"\"")
_TYPEWRITER = _STRAIGHT_QUOTES | str.maketrans({"‐": "-", "‑": "-", "–": "-", "—": "--", "…": "..."})


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def visible(word: str) -> str:
    """Composed, and without what cannot be seen, unless that is all there is."""
    return word if word.isascii() else composed(word.translate(_WITHOUT_INVISIBLE) or word)


def typewritten(word: str) -> str:
    return word if word.isascii() else visible(word).translate(_TYPEWRITER)


def straightened(word: str) -> str:
    return word if word.isascii() else word.translate(_STRAIGHT_QUOTES)


def lowered(word: str) -> str:
    """In lower case, with each character still in its place."""
    return word.replace("İ", "i").lower()


def folded(word: str) -> str:
    """As `lowered`, and with straight quotes."""
    return straightened(lowered(word))
