"""Strings, split by a segmenter into sentences that know their offsets."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby, pairwise

from conllu import Metadata, Token, TokenList
from conllu.parser import DEFAULT_FIELDS

from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.segmenting.streaming import Found, find_sentences, find_tokens
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.treebank.tokens import text_of

_BYTE_ORDER_MARK, _BLANK_LINE = "\ufeff", "\n\n"


def split_text(segmenter: Segmenter, text: str) -> list[TokenList]:
    """Its sentences, with each token's and word's offsets."""
    (sentences,) = sentences_in(segmenter, [text])
    return [_token_list(found, {"sent_id": str(number)}, text) for number, found in enumerate(sentences, 1)]


def sentences_in(segmenter: Segmenter, texts: Sequence[str]) -> list[list[list[Found]]]:
    """Those of each text, with offsets into it. The texts share batches."""
    starts = list(accumulate((len(text) + len(_BLANK_LINE) for text in texts), initial=0))
    result: list[list[list[Found]]] = [[] for _ in texts]
    for found in filter(None, find_sentences(segmenter, read_windows(_lines(_BLANK_LINE.join(texts))))):
        start = starts[index := bisect_right(starts, found[0].start) - 1]
        result[index].append(
            [each._replace(start=each.start - start, end=each.end - start) for each in found]
        )
    return result


def word_spans(found: Found, text: str) -> list[tuple[int, int]]:
    """The words of a multiword token share its span, unless they are simply its letters."""
    words = found.token.words
    if words and text[found.start : found.end] == "".join(words):
        return list(pairwise(accumulate(map(len, words), initial=found.start)))
    return [(found.start, found.end)] * (len(words) or 1)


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

    for each in found:
        form, space, words = each.token
        add((count + 1, "-", count + len(words)) if words else count + 1, form, space, each.start, each.end)
        for number, (word, span) in enumerate(
            zip(words, word_spans(each, text or ""), strict=False), count + 1
        ):
            add(number, word, True, *span)
        count += len(words) or 1
    return TokenList(rows, Metadata(comments, text=text_of(each.token for each in found).rstrip()))
