"""`doc.noun_chunks`, from the labels of Universal Dependencies."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from spacy.tokens import Doc, Span, Token

from semiparse_models.evaluation.aligned import CONTENT_LABELS, FUNCTION_LABELS

_UNIVERSAL = CONTENT_LABELS | FUNCTION_LABELS | {"punct"}
_NOMINAL = ("NOUN", "PROPN", "PRON")
_ON_EITHER_SIDE = ("amod", "clf", "compound", "det", "fixed", "flat", "goeswith", "nummod")
_BEFORE = ("nmod:poss", "nmod:desc")  # `her`, `Mr.`

Chunks = Iterator[tuple[int, int, int]]


class NounChunks(NamedTuple):
    """A chunk is a noun or a pronoun with the determiners, possessors and modifiers next to it."""

    other: Callable[[Doc | Span], Chunks] | None
    """For a document with other labels, such as those of spaCy's own parser."""

    def __call__(self, stretch: Doc | Span) -> Chunks:
        doc = stretch.doc
        labels = {word.dep_.lower().partition(":")[0] for word in doc}
        if self.other and not labels <= _UNIVERSAL:
            return self.other(stretch)
        if not doc.has_annotation("DEP"):
            raise ValueError("noun_chunks needs a parsed document")
        return _chunks(stretch, doc.vocab.strings.add("NP"))


def _chunks(stretch: Doc | Span, label: int) -> Chunks:
    spans = [
        (_first(word), _last(word) + 1)
        for word in stretch
        if word.pos_ in _NOMINAL and not _is_modifier(word)
    ]
    done = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:  # Chunks do not nest.
            yield start, (done := end), label


def _is_modifier(word: Token) -> bool:
    is_kind = word.dep_.partition(":")[0] in _ON_EITHER_SIDE or (
        word.dep_ in _BEFORE and word.i < word.head.i
    )
    return is_kind and word.head.pos_ in _NOMINAL


def _first(noun: Token) -> int:
    return min((each.left_edge.i for each in noun.lefts if _is_modifier(each)), default=noun.i)


def _last(noun: Token) -> int:
    """A modifier after the noun counts only if nothing else lies between."""
    last = noun.i
    for each in noun.rights:
        if _is_modifier(each) and each.left_edge.i == last + 1:
            last = _last(each)
    return last
