"""To and from the `conllu` package's `TokenList`, which is how Python callers hold sentences."""

from collections.abc import Sequence
from copy import deepcopy

from conllu import Metadata, Token, TokenList
from conllu.parser import DEFAULT_FIELDS, parse_dict_value

from semiparse_models.errors import InputError
from semiparse_models.treebank.sentence import BLANK, HEAD, MISC, Sentence
from semiparse_models.treebank.text import split_words

SentenceLike = Sequence[str] | TokenList | str


def as_token_list(sentence: SentenceLike) -> TokenList:
    if isinstance(sentence, TokenList):
        return sentence
    if isinstance(sentence, str):
        words, spaces = split_words(sentence + " ")
        tokens = as_token_list(words)
        for token, space in zip(tokens, spaces, strict=True):
            token["misc"] = None if space else {"SpaceAfter": "No"}
        tokens.metadata["text"] = " ".join(sentence.split())
        return tokens
    if not isinstance(sentence, Sequence) or not all(isinstance(word, str) for word in sentence):
        raise TypeError(f"a sentence is a list of words, a TokenList or a string, not {sentence!r:.80}")
    blank = dict.fromkeys(DEFAULT_FIELDS)
    return TokenList([Token(blank, id=number, form=word) for number, word in enumerate(sentence, 1)])


def as_sentence(tokens: TokenList, number: int) -> Sentence:
    """The columns that the parser reads, for the words alone. `number` names it in messages."""
    identifier = tokens.metadata.get("sent_id")
    comments = [f"# sent_id = {identifier}"] if identifier else []
    rows = []
    for position, token in enumerate(_words(tokens), 1):
        if token.get("id", position) != position:
            raise InputError(f"sentence {number}: the ID is {token['id']} where {position} is expected")
        values = [position, *(token.get(field) for field in DEFAULT_FIELDS[1:-2]), None, None]
        rows.append("\t".join(BLANK if value is None else str(value).replace("\t", " ") for value in values))
    if not rows:
        raise InputError(f"sentence {number} has no words")
    lines = comments + rows
    return Sentence(lines, range(len(comments), len(lines)), f"sentence {number}", first_line=None)


def with_parse(tokens: TokenList, parse: Sentence) -> TokenList:
    """A copy of `tokens` with what the parser wrote into its `as_sentence` form."""
    result = TokenList(
        [deepcopy(token) for token in tokens], Metadata(tokens.metadata), tokens.default_fields
    )
    columns = _words(result), parse.column(HEAD), parse.labels, parse.column(MISC)
    for token, head, label, misc in zip(*columns, strict=True):
        token["head"], token["deprel"] = None if head == BLANK else int(head), label
        if misc != BLANK:
            token["misc"] = (token.get("misc") or {}) | (parse_dict_value(misc) or {})
    for comment in parse.lines[: parse.word_lines[0]]:
        key, _, value = comment.removeprefix("# ").partition(" = ")
        result.metadata[key] = value
    return result


def _words(tokens: TokenList) -> list[Token]:
    return [token for token in tokens if not isinstance(token.get("id"), tuple)]
