"""Strings, split by a segmenter into sentences that know their offsets."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import accumulate, groupby

import conllu
from conllu import Metadata, TokenList
from conllu.parser import DEFAULT_FIELDS

from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.segmenting.streaming import Found, comments_of, find_sentences, find_tokens
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.treebank.tokens import NEW_DOCUMENT, Token, rows_of, text_of

_BYTE_ORDER_MARK, _BLANK_LINE = "\ufeff", "\n\n"


def split_text(segmenter: Segmenter, text: str) -> list[TokenList]:
    """Its sentences, with each token's and word's offsets."""
    (sentences,) = sentences_in(segmenter, [text])
    return [
        _token_list(
            [each.token for each in found],
            dict.fromkeys([NEW_DOCUMENT] * (number == 1)) | comments_of(found, str(number)),
        )
        for number, found in enumerate(sentences, 1)
    ]


def sentences_in(segmenter: Segmenter, texts: Sequence[str]) -> list[list[list[Found]]]:
    """Those of each text, with offsets into it. The texts share batches."""
    starts = list(accumulate((len(text) + len(_BLANK_LINE) for text in texts), initial=0))
    result: list[list[list[Found]]] = [[] for _ in texts]
    for found in filter(None, find_sentences(segmenter, read_windows(lines_of(_BLANK_LINE.join(texts))))):
        index = bisect_right(starts, found[0].token.span.start) - 1
        result[index].append([each._replace(token=_shifted(each.token, -starts[index])) for each in found])
    return result


def split_sentences(segmenter: Segmenter, texts: Sequence[str]) -> list[TokenList]:
    """For strings that are one sentence each. Their words get no offsets."""
    lines = [text.removeprefix(_BYTE_ORDER_MARK) for text in texts]
    found = filter(None, find_tokens(segmenter, read_windows(lines, first_line=0, by_line=True)))
    by_line = {
        line: _token_list([each.token._replace(span=range(0)) for each in its], {})
        for line, its in groupby(found, lambda each: each.line)
    }
    return [by_line.get(line) or TokenList() for line in range(len(lines))]


def lines_of(text: str) -> Iterator[str]:
    """As a file's are read, but with every character still at its offset."""
    for line in text.split("\n"):
        yield " " + line[1:] if line.startswith(_BYTE_ORDER_MARK) else line


def _shifted(token: Token, shift: int) -> Token:
    return token._replace(span=range(token.span.start + shift, token.span.stop + shift))


def _token_list(tokens: Sequence[Token], comments: Mapping[str, str | None]) -> TokenList:
    blank = dict.fromkeys(DEFAULT_FIELDS)
    rows = [
        conllu.Token(blank, id=first if first == last else (first, "-", last), form=form, misc=misc or None)
        for first, last, form, misc in rows_of(tokens)
    ]
    return TokenList(rows, Metadata(comments, text=text_of(tokens).rstrip()))
