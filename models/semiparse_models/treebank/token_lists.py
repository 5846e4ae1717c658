"""Converts between `Sentence` and `conllu.TokenList`, the type that the Python API takes and returns."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

import conllu
from conllu import Metadata, TokenList
from conllu.parser import DEFAULT_FIELDS, parse_dict_value, parse_paired_list_value
from conllu.serializer import serialize_field

from semiparse_models.errors import InputError
from semiparse_models.treebank.confidence import WORD_PROBABILITIES
from semiparse_models.treebank.sentence import (
    BLANK,
    DEPS,
    FEATS,
    HEAD,
    MISC,
    Sentence,
    comment_line,
    split_comment,
)
from semiparse_models.treebank.tokens import Token, rows_of, text_of

SentenceLike = Sequence[str] | TokenList | str

_SEPARATOR = re.compile("[\t\n\r]")


def as_token_list(sentence: Sequence[str] | TokenList) -> TokenList:
    if isinstance(sentence, TokenList):
        return sentence
    if not isinstance(sentence, Sequence) or not all(isinstance(word, str) for word in sentence):
        raise TypeError(f"a sentence is a list of words, a TokenList or a string, not {sentence!r:.80}")
    blank = dict.fromkeys(DEFAULT_FIELDS)
    return TokenList([conllu.Token(blank, id=number, form=word) for number, word in enumerate(sentence, 1)])


def as_sentence(tokens: TokenList, number: int) -> Sentence:
    """Convert the comments and the fields that the parser reads. `number` is used in error messages."""
    source, lines = f"sentence {number}", list(_comments(tokens))
    start = len(lines)
    _check_no_separators(tokens, source)
    for position, token in enumerate(_words(tokens), 1):
        if token.get("id", position) != position:
            raise InputError(f"{source}: the ID is {token['id']} where {position} is expected")
        probabilities = {key: value for key, value in _misc(token).items() if key in WORD_PROBABILITIES}
        values = [position, *(token.get(field) for field in DEFAULT_FIELDS[1:-2])]
        values += [_serialize_deps(token.get("deps")), serialize_field(probabilities)]
        lines.append("\t".join(BLANK if value is None else str(value).replace("\t", " ") for value in values))
    return Sentence(lines, range(start, len(lines)), source, first_line=None)


def with_parse(tokens: TokenList, parse: Sentence, tagged: Iterable[str] = ()) -> TokenList:
    """A copy of `tokens` with the tree, scores and comments of `parse`, and its `tagged` columns."""
    unchanged = _comments(tokens)
    comments = parse.lines[: len(parse.lines) - len(parse)]
    metadata = Metadata(unchanged.get(line) or split_comment(line) for line in comments)
    fields = tokens.default_fields or DEFAULT_FIELDS
    result = TokenList([_with_all_fields(token, fields) for token in tokens], metadata, tokens.default_fields)
    columns = _words(result), parse.column(HEAD), parse.labels, parse.column(MISC)
    for token, head, label, probabilities in zip(*columns, strict=True):
        token["head"], token["deprel"] = None if head == BLANK else int(head), label
        old = _misc(token)
        new = {key: value for key, value in old.items() if key not in WORD_PROBABILITIES}
        new |= parse_dict_value(probabilities) or {}
        if new != old:
            token["misc"] = new or None
    for token, deps in zip(_words(result), parse.column(DEPS), strict=True):
        if deps != str(_serialize_deps(token.get("deps")) or BLANK):
            token["deps"] = parse_paired_list_value(deps)
    for name in tagged:
        for token, value in zip(_words(result), parse.column(name), strict=True):
            token[name.lower()] = parse_dict_value(value) if name == FEATS else value
    return result


def _check_no_separators(tokens: TokenList, source: str) -> None:
    for position, token in enumerate(tokens, 1):
        for value in token.values():
            if isinstance(value, str) and _SEPARATOR.search(value):
                location = f"{source}, word {serialize_field(token.get('id', position))}"
                raise InputError(
                    f"{location}: {value[:40]!r} has a tab or a line break, which CoNLL-U forbids"
                )


def _with_all_fields(token: conllu.Token, fields: Iterable[str]) -> conllu.Token:
    """A copy that has every field, because `serialize` omits missing ones and shifts the rest."""
    copy = {
        key: value if isinstance(value, str | int | None) else deepcopy(value) for key, value in token.items()
    }
    return conllu.Token(dict.fromkeys(fields) | copy if "id" in token else copy)


def _comments(tokens: TokenList) -> dict[str, tuple[str, Any]]:
    """Map each comment line to its metadata key and value."""
    return {comment_line(key, value): (key, value) for key, value in tokens.metadata.items()}


def _words(tokens: TokenList) -> list[conllu.Token]:
    return [token for token in tokens if not isinstance(token.get("id"), tuple)]


def _misc(token: conllu.Token) -> Mapping[str, Any]:
    misc = token.get("misc")
    return (parse_dict_value(misc) if isinstance(misc, str) else misc) or {}


def _serialize_deps(deps: Any) -> Any:
    return serialize_field(deps) if isinstance(deps, list) and deps else deps


def token_list_from_tokens(tokens: Sequence[Token], comments: Mapping[str, str | None]) -> TokenList:
    """An unannotated `TokenList` with these tokens and comments, and a `text` comment."""
    blank = dict.fromkeys(DEFAULT_FIELDS)
    rows = [
        conllu.Token(blank, id=first if first == last else (first, "-", last), form=form, misc=misc or None)
        for first, last, form, misc in rows_of(tokens)
    ]
    return TokenList(rows, Metadata(comments, text=text_of(tokens).rstrip()))
