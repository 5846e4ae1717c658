"""Multiword tokens as edits: from a token to its words, with a tab between them."""

from itertools import accumulate, pairwise

from semiparse_models.network.edits import Edit
from semiparse_models.treebank.characters import folded, visible
from semiparse_models.treebank.tokens import Token

_SEPARATOR = "\t"


def expansion_of(token: Token) -> tuple[str, str]:
    """What an edit is given, and what it is to make of that."""
    return visible(token.form), _SEPARATOR.join(map(visible, token.words or [token.form]))


def expanded(form: str, edit: Edit) -> tuple[str, ...]:
    """The token's words, in its case, or nothing if the edit leaves one."""
    form = visible(form)
    words = edit.apply(form).split(_SEPARATOR)
    if folded("".join(words)) == folded(form):  # It is only cut, so it keeps its own letters.
        words = [form[start:end] for start, end in pairwise(accumulate(map(len, words), initial=0))]
    elif form[1:].isupper():
        words = [word.upper() for word in words]
    elif form[0].isupper():
        words[0] = words[0][:1].upper() + words[0][1:]
    kept = tuple(filter(None, map(str.strip, words)))
    return kept if len(kept) > 1 else ()
