"""To and from the `conllu` package's `TokenList`, which is how Python callers hold sentences."""

import re
from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import Any

from conllu import Metadata, Token, TokenList
from conllu.parser import DEFAULT_FIELDS, parse_dict_value, parse_paired_list_value
from conllu.serializer import serialize_field

from semiparse_models.errors import InputError
from semiparse_models.treebank.columns import BLANK, DEPS, FEATS, HEAD, MISC
from semiparse_models.treebank.leftovers import WORD_PROBABILITIES
from semiparse_models.treebank.sentence import Sentence, comment_line, split_comment

SentenceLike = Sequence[str] | TokenList | str

_SEPARATOR = re.compile("[\t\n\r]")


def as_token_list(sentence: Sequence[str] | TokenList) -> TokenList:
    if isinstance(sentence, TokenList):
        return sentence
    if not isinstance(sentence, Sequence) or not all(isinstance(word, str) for word in sentence):
        raise TypeError(f"a sentence is a list of words, a TokenList or a string, not {sentence!r:.80}")
    blank = dict.fromkeys(DEFAULT_FIELDS)
    return TokenList([Token(blank, id=number, form=word) for number, word in enumerate(sentence, 1)])


def as_sentence(tokens: TokenList, number: int) -> Sentence:
    """The comments, and what the parser reads of the words. `number` names it in messages."""
    source, lines = f"sentence {number}", list(_comments(tokens))
    start = len(lines)
    _refuse_separators(tokens, source)
    for position, token in enumerate(_words(tokens), 1):
        if token.get("id", position) != position:
            raise InputError(f"{source}: the ID is {token['id']} where {position} is expected")
        probabilities = {key: value for key, value in _misc(token).items() if key in WORD_PROBABILITIES}
        values = [position, *(token.get(field) for field in DEFAULT_FIELDS[1:-2])]
        values += [_graph(token.get("deps")), serialize_field(probabilities)]
        lines.append("\t".join(BLANK if value is None else str(value).replace("\t", " ") for value in values))
    return Sentence(lines, range(start, len(lines)), source, first_line=None)


def with_parse(tokens: TokenList, parse: Sentence, tagged: Iterable[str] = ()) -> TokenList:
    """A copy of `tokens` with what the parser changed in its `as_sentence` form, and these other columns."""
    unchanged = _comments(tokens)
    comments = parse.lines[: len(parse.lines) - len(parse)]
    metadata = Metadata(unchanged.get(line) or split_comment(line) for line in comments)
    fields = tokens.default_fields or DEFAULT_FIELDS
    result = TokenList([_whole(token, fields) for token in tokens], metadata, tokens.default_fields)
    columns = _words(result), parse.column(HEAD), parse.labels, parse.column(MISC)
    for token, head, label, probabilities in zip(*columns, strict=True):
        token["head"], token["deprel"] = None if head == BLANK else int(head), label
        old = _misc(token)
        new = {key: value for key, value in old.items() if key not in WORD_PROBABILITIES}
        new |= parse_dict_value(probabilities) or {}
        if new != old:
            token["misc"] = new or None
    for token, graph in zip(_words(result), parse.column(DEPS), strict=True):
        if graph != str(_graph(token.get("deps")) or BLANK):
            token["deps"] = parse_paired_list_value(graph)
    for name in tagged:
        for token, value in zip(_words(result), parse.column(name), strict=True):
            token[name.lower()] = parse_dict_value(value) if name == FEATS else value
    return result


def _refuse_separators(tokens: TokenList, source: str) -> None:
    for position, token in enumerate(tokens, 1):
        for value in token.values():
            if isinstance(value, str) and _SEPARATOR.search(value):
                place = f"{source}, word {serialize_field(token.get('id', position))}"
                raise InputError(f"{place}: {value[:40]!r} has a tab or a line break, which no field may")


def _whole(token: Token, fields: Iterable[str]) -> Token:
    """A copy with every field, since `serialize` writes only those that are there, one after another."""
    copy = {
        key: value if isinstance(value, str | int | None) else deepcopy(value) for key, value in token.items()
    }
    return Token(dict.fromkeys(fields) | copy if "id" in token else copy)


def _comments(tokens: TokenList) -> dict[str, tuple[str, Any]]:
    """Each entry of the metadata, by its line."""
    return {comment_line(key, value): (key, value) for key, value in tokens.metadata.items()}


def _words(tokens: TokenList) -> list[Token]:
    return [token for token in tokens if not isinstance(token.get("id"), tuple)]


def _misc(token: Token) -> Mapping[str, Any]:
    misc = token.get("misc")
    return (parse_dict_value(misc) if isinstance(misc, str) else misc) or {}


def _graph(deps: Any) -> Any:
    return serialize_field(deps) if isinstance(deps, list) and deps else deps
