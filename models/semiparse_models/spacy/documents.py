"""Converts spaCy documents to sentences, and writes the parses back. spaCy's tokenization is kept."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby, islice, pairwise

import numpy as np
from spacy.parts_of_speech import IDS
from spacy.tokens import Doc, Span, Token

from semiparse_models.errors import log_warnings
from semiparse_models.parsing.options import Options
from semiparse_models.parsing.streaming import ParseResult, parse_all, skip_warnings
from semiparse_models.segmenting.decoding import SegmentedToken, segment_strings, split_lines
from semiparse_models.segmenting.paragraphs import read_paragraphs
from semiparse_models.storage.serialization import Networks
from semiparse_models.treebank import tokens
from semiparse_models.treebank.sentence import BLANK, FEATS, HEAD, LEMMA, UPOS, XPOS, Sentence

_PARAGRAPHS = "paragraphs"
_ROOT, _UNLABELLED = "ROOT", "dep"  # The labels that spaCy's own parser uses.


def annotate(networks: Networks, docs: Sequence[Doc], max_words: int) -> None:
    segmented = _segment(networks, docs)
    by_doc = [list(_sentences(doc, firsts, max_words)) for doc, firsts in zip(docs, segmented, strict=True)]
    inputs = (_as_sentence(words) for sentences in by_doc for words in sentences)
    results = parse_all(networks.model, inputs, Options(tag=True), max_words)
    log_warnings(skip_warnings(results))
    pending = iter(results)
    for doc, firsts, sentences in zip(docs, segmented, by_doc, strict=True):
        parsed = list(zip(sentences, islice(pending, len(sentences)), strict=True))
        _set_trees(doc, parsed)
        _set_tags(doc, parsed, networks.model.vocabulary.columns)
        doc.spans[_PARAGRAPHS] = _paragraphs(doc, firsts, sentences)


def _segment(networks: Networks, docs: Sequence[Doc]) -> list[list[SegmentedToken]]:
    """The first token of each sentence that the segmenter finds. It skips fully segmented documents."""
    texts = ["" if all(word.is_sent_start is not None for word in doc) else doc.text for doc in docs]
    if not any(texts):
        return [[] for _ in docs]
    by_doc = segment_strings(networks.require_segmenter('config={"segmenter": MODEL}'), texts)
    return [[sentence[0] for sentence in sentences] for sentences in by_doc]


def _sentences(doc: Doc, firsts: Sequence[SegmentedToken], max_words: int) -> Iterator[list[Token]]:
    """The words of each sentence, without white space. Sentence starts that are already set take priority."""
    words = [token for token in doc if token.text.strip()]
    offsets = [word.idx for word in words]
    predicted = {bisect_left(offsets, first.token.span.start) for first in firsts}
    starts = [0]
    for index, (before, word) in enumerate(pairwise(words), 1):
        marks = [token.is_sent_start for token in doc[before.i + 1 : word.i + 1]]
        if (
            any(marks)
            or (word.is_sent_start is None and index in predicted)
            or index - starts[-1] == max_words
        ):
            starts.append(index)
    return (words[start:end] for start, end in pairwise([*starts, len(words)]) if end > start)


def _paragraphs(
    doc: Doc, firsts: Sequence[SegmentedToken], sentences: Sequence[Sequence[Token]]
) -> list[Span]:
    """Group sentences into paragraphs. A sentence belongs to the paragraph in which it starts."""
    if firsts:
        starts = [first.token.span.start for first in firsts[1:] if first.starts_paragraph]
    else:  # The segmenter did not run.
        lines = pairwise([None, *read_paragraphs(split_lines(doc.text))])
        starts = [line.start for before, line in lines if line and not before]
    groups = (
        list(group) for _, group in groupby(sentences, lambda words: bisect_right(starts, words[0].idx))
    )
    return [doc[group[0][0].i : group[-1][-1].i + 1] for group in groups]


def _as_sentence(words: Sequence[Token]) -> Sentence:
    """Convert the words, with any tags from an earlier component, which some models read."""
    forms = [tokens.Token(" ".join(word.text.split())) for word in words]
    tags = {UPOS: [word.pos_ or BLANK for word in words], XPOS: [word.tag_ or BLANK for word in words]}
    source = f"the sentence at character {words[0].idx}"
    return tokens.sentence_from_tokens(forms, {}, source, None).with_columns(tags)


def _set_trees(doc: Doc, parsed: Sequence[tuple[list[Token], ParseResult]]) -> None:
    """Set heads and labels. White space attaches to the previous word, and unparsed words to the first."""
    arcs: dict[int, tuple[int, str]] = {}
    for words, ((parse,), _) in parsed:
        for word, head, label in zip(words, parse.column(HEAD), parse.labels, strict=True):
            parent = words[0] if head == BLANK else word if head == "0" else words[int(head) - 1]
            arcs[word.i] = parent.i, _ROOT if parent.i == word.i else _UNLABELLED if label == BLANK else label
    last, rows = min(arcs, default=0), []
    for index in range(len(doc)):
        last = index if index in arcs else last
        target, label = arcs.get(index, (last, _ROOT if last == index else _UNLABELLED))
        rows.append([(target - index) % 2**64, doc.vocab.strings.add(label)])  # Heads are unsigned offsets.
    if rows:
        doc.from_array(["HEAD", "DEP"], np.array(rows, dtype=np.uint64))  # This sets the sentence starts too.


def _set_tags(doc: Doc, parsed: Sequence[tuple[list[Token], ParseResult]], names: Sequence[str]) -> None:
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
    """Set one attribute. spaCy cannot store a non-universal UPOS tag or a feature without a value."""
    if name == LEMMA:
        token.lemma_ = value
    elif name == XPOS:
        token.tag_ = value
    elif name == UPOS and value in IDS:
        token.pos_ = value
    elif name == FEATS:
        token.set_morph("|".join(feature for feature in value.split("|") if feature.count("=") == 1))
