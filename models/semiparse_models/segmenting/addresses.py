"""URLs and e-mail addresses in text. Every repeat is bounded or possessive, so the time is linear."""

import regex

from semiparse_models.treebank.characters import INVISIBLE, UNSPACED

_LETTER = rf"(?:(?![_{UNSPACED}])[\w{INVISIBLE}])"
_UNSEEN = f"[{INVISIBLE}]*+"
_LABEL = rf"{_LETTER}(?:[-_]{{0,3}}+{_LETTER}){{0,62}}+"
_DOMAIN = rf"{_LABEL}(?:\.{_LABEL}){{1,20}}+"
_MAIL = rf"(?i:mailto:)?{_LETTER}(?:{_LETTER}|[-_+%'=]|\.(?!\.)){{0,63}}+\.{{0,3}}+@{_DOMAIN}"
_HOST = rf"(?:[\w.%+:-]{{1,200}}+@)?(?:{_DOMAIN}|{_LABEL}|\[[\da-fA-F:.]{{2,45}}+\]|(?=/))"
# With no scheme and no `www`, a host needs a common ending, or a country's and then a path.
_ENDING = r"\.(?:com|org|net|edu|gov|info|io|(?:com|org|net|edu|gov|co|ac)\.[a-z]{2}|(?!js)[a-z]{2}(?=/\w))"
_BARE_HOST = rf"(?<!@){_DOMAIN}(?<=\w\w{_ENDING}{_UNSEEN})"
_SITE = rf"(?:[a-zA-Z][a-zA-Z\d+]{{1,20}}+://{_HOST}|(?i:www)\.{_DOMAIN}|{_BARE_HOST})(?::\d{{1,5}}+)?"

_STOP = r"(?:[.;:!?'*]|,(?!https?://))"  # These may be inside a path, but at its end they are the sentence's.
# In a script without spaces, the sentence goes on where the letters change back.
_PLAIN = rf"(?:{_LETTER}|[-_~/#@$&+=%|^]|(?<![a-zA-Z/=-]\d{{1,9}}|[a-zA-Z])(?=\w)[{UNSPACED}])"
# As in `Mole_(unit)`, `{id}` and `ids[]=1`.
_BRACKETED = rf"\((?:{_PLAIN}|{_STOP})*+\)|\{{{_PLAIN}*+\}}|\[{_PLAIN}*+\](?=[=\[])"
_PATH = rf"(?=[/?#])(?:{_STOP}*+(?:{_PLAIN}|(?<![.,;:!?])(?:{_BRACKETED})))*+"

_ADDRESS = regex.compile(
    rf"(?<!{_LETTER}){_UNSEEN}(?:{_MAIL}(?:(?=\?\w+=){_PATH})?|{_SITE}(?:{_PATH})?){_UNSEEN}"
)


def addresses_in(text: str) -> list[tuple[int, int]]:
    """The start and end of each, without the brackets, quotes and stops around it."""
    return [found.span() for found in _ADDRESS.finditer(text)] if "." in text or "://" in text else []
