"""Computes `doc.noun_chunks` from Universal Dependencies labels."""

from collections.abc import Callable, Iterator
from typing import Any

from spacy.tokens import Doc, Span, Token

from semiparse_models.treebank.universal import UNIVERSAL_LABELS

_NOMINAL = ("NOUN", "PROPN", "PRON")
_MODIFIERS = ("amod", "clf", "compound", "det", "fixed", "flat", "goeswith", "nummod")
_PREMODIFIERS = ("nmod:poss", "nmod:desc")  # `her`, `Mr.`

Bounds = tuple[int, int]
Chunks = Iterator[tuple[int, int, int]]  # Start, end and label, as spaCy expects.


class NounChunks:
    """A chunk is a noun or pronoun with its adjacent determiners, possessors and modifiers.

    `fallback` handles documents with other labels, such as those of spaCy's own English parser.
    """

    def __init__(self, fallback: Callable[[Doc | Span], Chunks] | None) -> None:
        self._fallback = fallback
        self._cache: tuple[Any, list[Bounds] | None] = None, None

    def __call__(self, doclike: Doc | Span) -> Chunks:
        # For `span.noun_chunks`, spaCy asks for the chunks of the whole document and filters them.
        key = doclike[:].start, len(doclike), doclike.doc.to_array(["POS", "DEP", "HEAD"]).tobytes()
        cached_key, chunks = self._cache
        if key != cached_key:
            chunks = list(_chunks(doclike)) if not self._fallback or _has_ud_labels(doclike.doc) else None
            self._cache = key, chunks
        if chunks is not None:
            label = doclike.vocab.strings.add("NP")
            return ((start, end, label) for start, end in chunks)
        assert self._fallback
        return self._fallback(doclike)


def _has_ud_labels(doc: Doc) -> bool:
    return all(word.dep_.lower().partition(":")[0] in UNIVERSAL_LABELS for word in doc)


def _chunks(doclike: Doc | Span) -> Iterator[Bounds]:
    if not doclike.doc.has_annotation("DEP"):
        raise ValueError("noun_chunks needs a parsed document")
    spans = [
        (_first(word), _last(word) + 1)
        for word in doclike
        if word.pos_ in _NOMINAL and not _is_modifier(word)
    ]
    done = 0
    for start, end in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:  # Chunks do not nest.
            yield start, (done := end)


def _is_modifier(word: Token) -> bool:
    has_label = word.dep_.partition(":")[0] in _MODIFIERS or (
        word.dep_ in _PREMODIFIERS and word.i < word.head.i
    )
    return has_label and word.head.pos_ in _NOMINAL


def _first(noun: Token) -> int:
    return min((child.left_edge.i for child in noun.lefts if _is_modifier(child)), default=noun.i)


def _last(noun: Token) -> int:
    """A modifier after the noun counts only if nothing else lies between."""
    last = noun.i
    for child in noun.rights:
        if _is_modifier(child) and child.left_edge.i == last + 1:
            last = _last(child)
    return last
