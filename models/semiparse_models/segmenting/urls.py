"""Finds URLs and e-mail addresses. Every repetition is bounded or possessive, so the time is linear."""

import regex

from semiparse_models.treebank.characters import INVISIBLE, UNSPACED_SCRIPTS

_LETTER = rf"(?:(?![_{UNSPACED_SCRIPTS}])[\w{INVISIBLE}])"
_INVISIBLES = f"[{INVISIBLE}]*+"
_LABEL = rf"{_LETTER}(?:[-_]{{0,3}}+{_LETTER}){{0,62}}+"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{1,20}}+"
_MAIL = rf"(?i:mailto:)?{_LETTER}(?:{_LETTER}|[-_+%'=]|\.(?!\.)){{0,63}}+\.{{0,3}}+@{_DOMAIN}"
_HOST = rf"(?:[\w.%+:-]{{1,200}}+@)?(?:{_DOMAIN}|{_LABEL}|\[[\da-fA-F:.]{{2,45}}+\]|(?=/))"
# Without a scheme or `www`, a host needs a common top-level domain, or a country code and a path.
_TOP_LEVEL_DOMAIN = (
    r"\.(?:com|org|net|edu|gov|info|io|(?:com|org|net|edu|gov|co|ac)\.[a-z]{2}|(?!js)[a-z]{2}(?=/\w))"
)
_BARE_HOST = rf"(?<!@){_DOMAIN}(?<=\w\w{_TOP_LEVEL_DOMAIN}{_INVISIBLES})"
_SITE = rf"(?:[a-zA-Z][a-zA-Z\d+]{{1,20}}+://{_HOST}|(?i:www)\.{_DOMAIN}|{_BARE_HOST})(?::\d{{1,5}}+)?"

_PUNCTUATION = r"(?:[.;:!?'*]|,(?!https?://))"  # Allowed inside a path, but not at its end.
# A path ends where Latin letters give way to a script that is written without spaces.
_PLAIN = rf"(?:{_LETTER}|[-_~/#@$&+=%|^]|(?<![a-zA-Z/=-]\d{{1,9}}|[a-zA-Z])(?=\w)[{UNSPACED_SCRIPTS}])"
# As in `Mole_(unit)`, `{id}` and `ids[]=1`.
_BRACKETED = rf"\((?:{_PLAIN}|{_PUNCTUATION})*+\)|\{{{_PLAIN}*+\}}|\[{_PLAIN}*+\](?=[=\[])"
_PATH = rf"(?=[/?#])(?:{_PUNCTUATION}*+(?:{_PLAIN}|(?<![.,;:!?])(?:{_BRACKETED})))*+"

_URL = regex.compile(
    rf"(?<!{_LETTER}){_INVISIBLES}(?:{_MAIL}(?:(?=\?\w+=){_PATH})?|{_SITE}(?:{_PATH})?){_INVISIBLES}"
)


def find_urls(text: str) -> list[tuple[int, int]]:
    """The start and end of each URL or e-mail address, without the punctuation around it."""
    return [match.span() for match in _URL.finditer(text)] if "." in text or "://" in text else []
