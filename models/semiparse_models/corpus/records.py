"""JSON Lines: each record's text is parsed, and the sentences are added to the record."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

from semiparse_models.corpus.job import Job, Output, Part
from semiparse_models.errors import InputError
from semiparse_models.network.model import Model
from semiparse_models.parsing.raw_text import sentences_in
from semiparse_models.parsing.streaming import parse_all, skipped_in
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.segmenting.streaming import Found, comments_of
from semiparse_models.treebank import leftovers
from semiparse_models.treebank.columns import BLANK, DEPREL, FEATS, HEAD, LEMMA, UPOS, XPOS
from semiparse_models.treebank.confidence import probabilities
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import NEW_PARAGRAPH, from_tokens

_SHOWN_FIELDS = 8
_OF_A_WORD = {leftovers.HEAD_PROBABILITY: "head_prob", leftovers.LABEL_PROBABILITY: "label_prob"}
_OF_A_TREE = {leftovers.TREE_PROBABILITY: float, leftovers.RANK: int, leftovers.SCORE: float}


class Record(NamedTuple):
    line: str
    text: str
    source: str
    number: int


def read_records(part: Part, job: Job) -> Iterator[Record]:
    for number, line in enumerate(part.lines, part.first_line):
        if line.strip():
            try:
                yield Record(line.strip(), _text_of(line.strip(), job), part.source, number)
            except InputError as error:
                raise InputError(f"{part.source}, line {number}: {error}") from None


def parse_records(
    model: Model, segmenter: Segmenter, records: Iterable[Record | None], job: Job
) -> Iterator[Output]:
    """Those up to each `None` are parsed together."""
    for is_pause, batch in groupby(records, lambda record: record is None):
        if not is_pause:
            yield _parse(model, segmenter, list(filter(None, batch)), job)


def _text_of(line: str, job: Job) -> str:
    try:
        fields = json.loads(line, parse_int=float)  # Python refuses an integer of thousands of digits.
    except json.JSONDecodeError as error:
        raise InputError(
            f"not JSON at column {error.colno} ({error.msg}); each record is one object on one line"
        ) from None
    except RecursionError:
        raise InputError("the record is nested too deeply") from None
    if not isinstance(fields, dict):
        raise InputError("not a JSON object; each record is one object on one line")
    if job.field not in fields:
        names = ", ".join(repr(name[:30]) for name in islice(fields, _SHOWN_FIELDS)) or "none"
        raise InputError(
            f"the record has no field {job.field!r} (it has {names}): name the text's with --field"
        )
    if job.into in fields:
        raise InputError(f"the record has a field {job.into!r} already: name a new one with --into")
    if not isinstance(text := fields[job.field], str | None):
        raise InputError(f"the field {job.field!r} is neither a string nor null")
    return text or ""


def _parse(model: Model, segmenter: Segmenter, records: Sequence[Record], job: Job) -> Output:
    found = sentences_in(segmenter, [record.text for record in records])
    sentences = (
        from_tokens([each.token for each in tokens], comments_of(tokens, "1"), record.source, record.number)
        for record, its_sentences in zip(records, found, strict=True)
        for tokens in its_sentences
    )
    options = replace(job.options, tag=True)
    results = parse_all(model, sentences, options, job.max_words)
    pending, lines = iter(results), []
    for record, its_sentences in zip(records, found, strict=True):
        parses = [_plain(parse, tokens) for tokens in its_sentences for parse in next(pending).parses]
        # The record is not written anew, so its numbers, escapes and order stay just as they were.
        lines.append(f"{record.line[:-1]}, {_json(job.into)}: {_json(parses)}}}\n")
    return Output("".join(lines), len(results), skipped_in(results))


def _plain(parse: Sentence, tokens: Sequence[Found]) -> dict[str, Any]:
    columns = {name.lower(): parse.column(name) for name in (LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL)}
    spans = [span for found in tokens for span in found.token.word_spans()]
    words = []
    for index, (form, span, confidence) in enumerate(
        zip(parse.words, spans, probabilities(parse), strict=True)
    ):
        word: dict[str, Any] = {"id": index + 1, "form": form}
        word |= {name: None if values[index] == BLANK else values[index] for name, values in columns.items()}
        word |= {"head": word["head"] and int(word["head"]), "start_char": span.start, "end_char": span.stop}
        words.append(word | {_OF_A_WORD[key]: value for key, value in confidence.items()})
    scores = {key: kind(value) for key, kind in _OF_A_TREE.items() if (value := parse.comment(key))}
    place = {"start_char": spans[0].start, "end_char": spans[-1].stop}
    return {NEW_PARAGRAPH: parse.comment(NEW_PARAGRAPH) is not None, **place, **scores, "words": words}


def _json(value: Any) -> str:
    # Half of a surrogate pair has no UTF-8, so it goes back into the escape that it came as.
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()
