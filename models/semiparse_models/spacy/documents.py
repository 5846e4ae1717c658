"""From spaCy's documents to sentences, and their parses back. The tokens stay spaCy's."""

import logging
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise

import numpy as np
from spacy.attrs import DEP, HEAD
from spacy.parts_of_speech import IDS
from spacy.tokens import Doc, Span, Token

from semiparse_models.parsing.options import Options
from semiparse_models.parsing.raw_text import lines_of, sentences_in
from semiparse_models.parsing.streaming import Result, parse_all, skipped_in
from semiparse_models.segmenting.paragraphs import read_paragraphs
from semiparse_models.storage.folder import Networks
from semiparse_models.treebank import columns, tokens
from semiparse_models.treebank.columns import BLANK, FEATS, LEMMA, UPOS, XPOS
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_PARAGRAPHS = "paragraphs"
_ROOT, _UNLABELLED = "ROOT", "dep"  # As spaCy's own parser has them, and its other tools expect.


def annotate(networks: Networks, docs: Sequence[Doc], max_words: int) -> None:
    suggested = _suggested_starts(networks, docs)
    by_doc = [list(_sentences(doc, its, max_words)) for doc, its in zip(docs, suggested, strict=True)]
    sentences = (_as_sentence(words) for its in by_doc for words in its)
    results = parse_all(networks.model, sentences, Options(tag=True), max_words)
    for warning in skipped_in(results):
        logger.warning("%s", warning)
    pending = iter(results)
    for doc, its in zip(docs, by_doc, strict=True):
        parsed = list(zip(its, islice(pending, len(its)), strict=True))
        _set_trees(doc, parsed)
        _set_tags(doc, parsed, networks.model.vocabulary.columns)
        doc.spans[_PARAGRAPHS] = _paragraphs(doc, its)


def _suggested_starts(networks: Networks, docs: Sequence[Doc]) -> list[list[int]]:
    """The offsets of the segmenter's sentences. It is not asked where an earlier component has decided."""
    texts = ["" if all(word.is_sent_start is not None for word in doc) else doc.text for doc in docs]
    if not any(texts):
        return [[] for _ in docs]
    found = sentences_in(networks.require_segmenter('config={"segmenter": MODEL}'), texts)
    return [[sentence[0].token.span.start for sentence in its] for its in found]


def _sentences(doc: Doc, suggested: Sequence[int], max_words: int) -> Iterator[list[Token]]:
    """Their words, without white space. The segmenter decides only where the document leaves it open."""
    words = [token for token in doc if token.text.strip()]
    offsets = [word.idx for word in words]
    firsts = {bisect_left(offsets, start) for start in suggested}
    starts = [0]
    for index, (before, word) in enumerate(pairwise(words), 1):
        marks = [token.is_sent_start for token in doc[before.i + 1 : word.i + 1]]
        if any(marks) or (word.is_sent_start is None and index in firsts) or index - starts[-1] == max_words:
            starts.append(index)
    return (words[start:end] for start, end in pairwise([*starts, len(words)]) if end > start)


def _paragraphs(doc: Doc, sentences: Sequence[Sequence[Token]]) -> list[Span]:
    """Each is whole sentences. One that runs over a paragraph's end belongs where it starts."""
    lines = pairwise([None, *read_paragraphs(lines_of(doc.text))])
    starts = [line.start for before, line in lines if line and not before]
    groups = (list(its) for _, its in groupby(sentences, lambda words: bisect_right(starts, words[0].idx)))
    return [doc[its[0][0].i : its[-1][-1].i + 1] for its in groups]


def _as_sentence(words: Sequence[Token]) -> Sentence:
    """With the tags of an earlier component, for a model that reads them."""
    forms = [tokens.Token(" ".join(word.text.split())) for word in words]
    tags = {UPOS: [word.pos_ or BLANK for word in words], XPOS: [word.tag_ or BLANK for word in words]}
    return tokens.from_tokens(forms, {}, f"the sentence at character {words[0].idx}", None).with_columns(tags)


def _set_trees(doc: Doc, parsed: Sequence[tuple[list[Token], Result]]) -> None:
    """White space hangs from the word before it, and an unparsed word from the first of its sentence."""
    arcs: dict[int, tuple[int, str]] = {}
    for words, ((parse,), _) in parsed:
        for word, head, label in zip(words, parse.column(columns.HEAD), parse.labels, strict=True):
            parent = words[0] if head == BLANK else word if head == "0" else words[int(head) - 1]
            arcs[word.i] = parent.i, _ROOT if parent.i == word.i else _UNLABELLED if label == BLANK else label
    last, rows = min(arcs, default=0), []
    for index in range(len(doc)):
        last = index if index in arcs else last
        target, label = arcs.get(index, (last, _ROOT if last == index else _UNLABELLED))
        rows.append([(target - index) % 2**64, doc.vocab.strings.add(label)])  # Heads are unsigned offsets.
    if rows:
        doc.from_array([HEAD, DEP], np.array(rows, dtype=np.uint64))  # This sets the sentence starts too.


def _set_tags(doc: Doc, parsed: Sequence[tuple[list[Token], Result]], names: Sequence[str]) -> None:
    for name in names:
        values = {
            word.i: value
            for words, result in parsed
            if not result.skipped
            for word, value in zip(words, result.parses[0].column(name), strict=True)
        }
        for token in doc:
            if token.i in values:
                _set_tag(token, name, values[token.i])
            elif token.is_space:
                _set_tag(token, name, {LEMMA: token.text, UPOS: "SPACE", XPOS: "_SP", FEATS: BLANK}[name])


def _set_tag(token: Token, name: str, value: str) -> None:
    """spaCy has no place for a coarse tag that is not universal, or for a feature with no value."""
    if name == LEMMA:
        token.lemma_ = value
    elif name == XPOS:
        token.tag_ = value
    elif name == UPOS and value in IDS:
        token.pos_ = value
    elif name == FEATS:
        token.set_morph("|".join(each for each in value.split("|") if each.count("=") == 1))
