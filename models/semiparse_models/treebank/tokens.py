"""A sentence as its text has it: tokens, the spaces between them, and the words of multiword tokens."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from semiparse_models.treebank.columns import BLANK, FORM, ID, MISC
from semiparse_models.treebank.sentence import Sentence

NO_SPACE = "SpaceAfter=No"
_NEW_PARAGRAPH = re.compile(r"#\s*new(doc|par)\b")
_RANGE = re.compile(r"(\d+)-(\d+)")


class Token(NamedTuple):
    form: str
    space: bool = True
    """Whether white space follows it."""
    words: tuple[str, ...] = ()
    """Of a multiword token."""


def text_of(tokens: Iterable[Token]) -> str:
    """With the last token's space, if it has one."""
    return "".join(token.form + " " * token.space for token in tokens)


def tokens_of(sentence: Sentence) -> list[Token]:
    """With the spaces that `# text` has, if it is these tokens, and else those that `SpaceAfter` says."""
    tokens = list(_rows(sentence))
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
    """One starts at each `# newdoc` or `# newpar`, and with each file."""
    paragraphs: list[list[list[Token]]] = []
    for _, file in groupby(sentences, lambda sentence: sentence.source):
        its_sentences = list(file)
        for number, tokens in enumerate(_with_spaces_between(list(map(tokens_of, its_sentences)))):
            if not number or any(map(_NEW_PARAGRAPH.match, its_sentences[number].lines)):
                paragraphs.append([])
            paragraphs[-1].append(tokens)
    return paragraphs


def _with_spaces_between(sentences: list[list[Token]]) -> list[list[Token]]:
    """Some tools end every sentence with `SpaceAfter=No`, even in a script that has spaces."""
    inside = [token.space for tokens in sentences for token in tokens[:-1]]
    if 2 * sum(inside) <= len(inside) or 2 * sum(tokens[-1].space for tokens in sentences) > len(sentences):
        return sentences
    return [[*tokens[:-1], tokens[-1]._replace(space=True)] for tokens in sentences]


def raw_text(sentences: Iterable[Sentence]) -> str:
    """A treebank's text, with a blank line after each paragraph."""
    return "".join("".join(map(text_of, each)).rstrip() + "\n\n" for each in paragraphs_of(sentences))


def from_tokens(tokens: Sequence[Token], number: int, source: str, line: int | None) -> Sentence:
    """The sentence, with its `# sent_id` and `# text`, and nothing yet known of its words."""
    lines = [f"# sent_id = {number}", f"# text = {text_of(tokens).rstrip()}"]
    word_lines: list[int] = []
    for token in tokens:
        first, misc = len(word_lines) + 1, BLANK if token.space else NO_SPACE
        if token.words:
            lines.append(_row(f"{first}-{first + len(token.words) - 1}", token.form, misc))
        for word, form in enumerate(token.words or [token.form], first):
            word_lines.append(len(lines))
            lines.append(_row(word, form, BLANK if token.words else misc))
    return Sentence(lines, word_lines, source, line, is_conll=False)


def _row(identifier: int | str, form: str, misc: str) -> str:
    return f"{identifier}\t{form}\t_\t_\t_\t_\t_\t_\t_\t{misc}"


def _rows(sentence: Sentence) -> Iterator[Token]:
    columns, words, done = sentence.columns, sentence.words, 0
    for line in sentence.lines:
        if columns.is_comment(line):
            continue
        fields = dict(zip(columns.names, columns.split(line), strict=True))
        space = NO_SPACE not in fields.get(MISC, BLANK).strip().split("|")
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
