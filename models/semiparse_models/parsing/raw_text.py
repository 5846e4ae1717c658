"""Strings as `TokenList`s, split by a segmenter."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from conllu import Metadata, Token, TokenList
from conllu.parser import DEFAULT_FIELDS

from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.segmenting.streaming import Found, find_sentences, find_tokens
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.treebank.tokens import text_of

_BYTE_ORDER_MARK = "\ufeff"


def split_text(segmenter: Segmenter, text: str) -> list[TokenList]:
    """Its sentences, with each token's and word's offsets."""
    sentences = filter(None, find_sentences(segmenter, read_windows(_lines(text))))
    return [_token_list(found, {"sent_id": str(number)}, text) for number, found in enumerate(sentences, 1)]


def split_sentences(segmenter: Segmenter, texts: Sequence[str]) -> list[TokenList]:
    """For strings that are one sentence each."""
    lines = [line for text in texts for line in (" ".join(text.removeprefix(_BYTE_ORDER_MARK).split()), "")]
    found = filter(None, find_tokens(segmenter, read_windows(lines)))
    by_line = {line: _token_list(list(its), {}) for line, its in groupby(found, lambda each: each.line)}
    return [by_line.get(line) or TokenList() for line in range(1, len(lines), 2)]


def _lines(text: str) -> Iterator[str]:
    """As a file's are read, but with every character still at its offset."""
    for line in text.split("\n"):
        yield " " + line[1:] if line.startswith(_BYTE_ORDER_MARK) else line


def _token_list(found: Sequence[Found], comments: dict[str, str], text: str | None = None) -> TokenList:
    """With offsets, if it is given the text that they are in."""
    rows, count = [], 0

    def add(identifier: int | tuple[int, str, int], form: str, space: bool, start: int, end: int) -> None:
        misc: dict[str, str | int] = {} if space else {"SpaceAfter": "No"}
        misc |= {} if text is None else {"start_char": start, "end_char": end}
        rows.append(Token(dict.fromkeys(DEFAULT_FIELDS), id=identifier, form=form, misc=misc or None))

    for (form, space, words), start, end, *_ in found:
        add((count + 1, "-", count + len(words)) if words else count + 1, form, space, start, end)
        spans = [(start, end)] * len(words)
        if text and text[start:end] == "".join(words):
            spans = list(pairwise(accumulate(map(len, words), initial=start)))
        for number, (word, span) in enumerate(zip(words, spans, strict=True), count + 1):
            add(number, word, True, *span)
        count += len(words) or 1
    return TokenList(rows, Metadata(comments, text=text_of(each.token for each in found).rstrip()))
