"""Converts between CoNLL sentences and surface tokens, which carry spacing, offsets and multiword tokens."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, groupby, pairwise, starmap
from typing import NamedTuple

from semiparse_models import limits
from semiparse_models.errors import InputError
from semiparse_models.treebank.sentence import BLANK, FORM, ID, MISC, Sentence, comment_line

_NO_SPACE = "SpaceAfter", "No"
_NO_SPACE_ITEM = "=".join(_NO_SPACE)
NEW_DOCUMENT, NEW_PARAGRAPH = "newdoc", "newpar"
_NEW_PARAGRAPH = re.compile(r"#\s*new(doc|par)\b")
_RANGE = re.compile(r"(\d+)-(\d+)")


class Token(NamedTuple):
    """A surface token: one word, or a multiword token such as Spanish `del` (`de` + `el`)."""

    form: str
    space: bool = True
    """Whether white space follows it."""
    words: tuple[str, ...] = ()
    """The syntactic words of a multiword token. Empty for an ordinary token."""
    span: range = range(0)
    """Its character offsets, if it came from raw text."""

    @property
    def can_host_clitic(self) -> bool:
        return not self.space and self.form[-1].isalnum()

    @property
    def is_concatenative(self) -> bool:
        """Whether it is a multiword token that equals its words joined, as in `do` + `n't`."""
        return self.form == "".join(self.words)

    def with_clitic(self, clitic: "Token") -> "Token":
        words = (*(self.words or [self.form]), *(clitic.words or [clitic.form]))
        return Token(self.form + clitic.form, clitic.space, words, range(self.span.start, clitic.span.stop))

    def word_spans(self) -> list[range]:
        """The offsets of each word. Unless the token is concatenative, its words share its span."""
        if self.is_concatenative and len(self.form) == len(self.span):
            return list(starmap(range, pairwise(accumulate(map(len, self.words), initial=self.span.start))))
        return [self.span] * (len(self.words) or 1)


class Row(NamedTuple):
    """A line of CoNLL-U: a word, or a multiword token."""

    first: int
    last: int
    form: str
    misc: dict[str, str | int]


def text_of(tokens: Iterable[Token]) -> str:
    """The text of the tokens, including any space after the last."""
    return "".join(token.form + " " * token.space for token in tokens)


def tokens_of(sentence: Sentence) -> list[Token]:
    """The sentence's tokens. Spacing comes from `# text` if that matches them, or else from `SpaceAfter`."""
    tokens = list(_read_tokens(sentence))
    text, position, spaced = sentence.comment("text") or "", 0, []
    for token in tokens:
        if not text.startswith(token.form, position):
            return tokens
        position = end = position + len(token.form)
        while text[position : position + 1].isspace():
            position += 1
        spaced.append(token._replace(space=position > end))
    return spaced[:-1] + tokens[-1:]


def paragraphs_of(sentences: Iterable[Sentence]) -> list[list[list[Token]]]:
    """Group tokenized sentences into paragraphs, which start at `# newdoc`, `# newpar` and each file."""
    paragraphs: list[list[list[Token]]] = []
    for _, file in groupby(sentences, lambda sentence: sentence.source):
        in_file = list(file)
        for number, tokens in enumerate(_with_spaces_between(list(map(tokens_of, in_file)))):
            if not number or any(map(_NEW_PARAGRAPH.match, in_file[number].lines)):
                paragraphs.append([])
            paragraphs[-1].append(tokens)
    return paragraphs


def _with_spaces_between(sentences: list[list[Token]]) -> list[list[Token]]:
    """Restore the spaces between sentences, which some tools always mark as `SpaceAfter=No`."""
    inside = [token.space for tokens in sentences for token in tokens[:-1]]
    if 2 * sum(inside) <= len(inside) or 2 * sum(tokens[-1].space for tokens in sentences) > len(sentences):
        return sentences
    return [[*tokens[:-1], tokens[-1]._replace(space=True)] for tokens in sentences]


def raw_text(sentences: Iterable[Sentence]) -> str:
    """A treebank's text, with a blank line after each paragraph."""
    return "".join(
        "".join(map(text_of, paragraph)).rstrip() + "\n\n" for paragraph in paragraphs_of(sentences)
    )


def sentence_from_tokens(
    tokens: Sequence[Token], comments: Mapping[str, str | None], source: str, line: int | None
) -> Sentence:
    """An unannotated sentence with these tokens and comments, and a `# text` comment."""
    lines = [*starmap(comment_line, comments.items()), comment_line("text", text_of(tokens).rstrip())]
    word_lines: list[int] = []
    for first, last, form, misc in rows_of(tokens):
        if first == last:
            word_lines.append(len(lines))
        identifier = first if first == last else f"{first}-{last}"
        attributes = "|".join([f"{key}={value}" for key, value in misc.items()]) or BLANK
        lines.append(f"{identifier}\t{form}\t_\t_\t_\t_\t_\t_\t_\t{attributes}")
    return Sentence(lines, word_lines, source, line, is_conll=False)


def rows_of(tokens: Iterable[Token]) -> Iterator[Row]:
    first = 1
    for token in tokens:
        last = first + (len(token.words) or 1) - 1
        yield Row(first, last, token.form, _misc(token.space, token.span))
        if token.words:
            for number, (word, span) in enumerate(zip(token.words, token.word_spans(), strict=True), first):
                yield Row(number, number, word, _misc(True, span))
        first = last + 1


def _misc(space: bool, span: range) -> dict[str, str | int]:
    misc: dict[str, str | int] = {} if space else dict([_NO_SPACE])
    return misc | {"start_char": span.start, "end_char": span.stop} if span else misc


def _read_tokens(sentence: Sentence) -> Iterator[Token]:
    columns, words, done = sentence.columns, sentence.words, 0
    for line in sentence.lines:
        if columns.is_comment(line):
            continue
        fields = dict(zip(columns.names, columns.split(line), strict=True))
        space = _NO_SPACE_ITEM not in fields.get(MISC, BLANK).strip().split("|")
        if span := _RANGE.fullmatch(fields[ID]):
            first, last = map(int, span.groups())
            if not done + 1 == first <= last <= len(words):
                message = f"the multiword token {fields[ID]} is not followed by those words"
                raise sentence.error(message, min(done + 1, len(words)))
            yield Token(fields[FORM], space, tuple(words[done:last]))
            done = last
        elif fields[ID] == str(done + 1):
            yield Token(fields[FORM], space)
            done += 1


def read_pretokenized(
    lines: Iterable[str], source: str, first_line: int = 1, first_sentence: int = 1, prefix: str = ""
) -> Iterator[Sentence]:
    """Read the `tokens` format: one sentence per line, with white space between words."""
    filled = ((line, text) for line, text in enumerate(lines, first_line) if text.strip())
    for number, (line, text) in enumerate(filled, first_sentence):
        words = text.split(maxsplit=limits.LINES)
        if len(words) > limits.LINES:
            raise InputError(
                f"{source}, line {line}: the sentence is over the limit of {limits.LINES:,} words"
            )
        yield sentence_from_tokens(list(map(Token, words)), {"sent_id": f"{prefix}{number}"}, source, line)
