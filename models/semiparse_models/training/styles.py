"""Other ways to type the same tokens: capitals, typographer's signs, and other spacing."""

import unicodedata
from collections.abc import Callable
from random import Random

from semiparse_models.treebank.tokens import Token

Tokens = list[Token]
Style = Callable[[Tokens], Tokens]

_CASES: tuple[Callable[[str], str], ...] = (str.upper, str.upper, str.lower, str.capitalize)
_OPENING, _CLOSING = "([{“‘«¿¡", ".,;:!?)]}”»…"
_TYPESET = {"--": "—", "---": "—", "...": "…"}


def random_case(chance: Random) -> Style:
    case = chance.choice(_CASES)

    def recased(tokens: Tokens) -> Tokens:
        if case is str.capitalize:  # As in a title, where `n't` is no word of its own.
            starts = [True, *(token.space for token in tokens)]
            return [
                token._replace(form=token.form[:1].upper() + token.form[1:]) if start else token
                for token, start in zip(tokens, starts, strict=False)
            ]
        return [Token(case(token.form), token.space, tuple(map(case, token.words))) for token in tokens]

    return recased


def typeset(tokens: Tokens) -> Tokens:
    """Curly quotes, long dashes and the ellipsis."""
    result = []
    for before, token in zip([Token(""), *tokens], tokens, strict=False):
        opens = (before.space or before.form in _OPENING) and not token.space
        form = {'"': "“", "'": "‘"}.get(token.form, token.form) if opens else token.form
        form = _TYPESET.get(form) or form.replace("'", "’").replace('"', "”")
        result.append(token._replace(form=form))
    return result


def tight(tokens: Tokens) -> Tokens:
    """Punctuation against its word, as a treebank of split text never has it."""
    result, quoting = list(tokens), False
    for index, token in enumerate(tokens):
        quoting ^= (is_quote := token.form == '"')
        is_dash = token.form in ("—", "--")
        if index and (
            (token.form[0] in _CLOSING and is_punctuation(token)) or is_dash or (is_quote and not quoting)
        ):
            before = result[index - 1]
            result[index - 1] = before._replace(space=before.space and before.form[-1] == token.form[0])
        if index + 1 < len(tokens) and (token.form in _OPENING or is_dash or (is_quote and quoting)):
            result[index] = token._replace(space=False)
    return result


def loose(tokens: Tokens) -> Tokens:
    """Punctuation with a space on each side."""
    return [
        token._replace(space=token.space or is_punctuation(token) or is_punctuation(following))
        for token, following in zip(tokens, [*tokens[1:], tokens[-1]], strict=True)
    ]


def other_end(tokens: Tokens) -> Tokens:
    """In a script without spaces, some people put one after a sentence, and some do not."""
    if any(token.space for token in tokens[:-1]) or tokens[-1].form.isascii():
        return tokens
    return [*tokens[:-1], tokens[-1]._replace(space=not tokens[-1].space)]


def is_punctuation(token: Token) -> bool:
    return all(unicodedata.category(character)[0] == "P" for character in token.form)
