"""Parses JSON Lines input: the text of each record is parsed, and its sentences are added to the record."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

from semiparse_models.corpus.job import Job, Shard, ShardOutput
from semiparse_models.errors import InputError
from semiparse_models.network.model import Model
from semiparse_models.parsing.streaming import parse_all, skip_warnings
from semiparse_models.segmenting.decoding import SegmentedToken, segment_strings, sentence_of
from semiparse_models.segmenting.segmenter import Segmenter
from semiparse_models.treebank.confidence import (
    HEAD_PROBABILITY,
    LABEL_PROBABILITY,
    RANK,
    SCORE,
    TREE_PROBABILITY,
    word_probabilities,
)
from semiparse_models.treebank.sentence import BLANK, DEPREL, FEATS, HEAD, LEMMA, UPOS, XPOS, Sentence
from semiparse_models.treebank.tokens import NEW_PARAGRAPH

_SHOWN_FIELDS = 8
_WORD_FIELDS = {HEAD_PROBABILITY: "head_prob", LABEL_PROBABILITY: "label_prob"}
_TREE_FIELDS = {TREE_PROBABILITY: float, RANK: int, SCORE: float}


class Record(NamedTuple):
    line: str
    text: str
    source: str
    number: int


def read_records(shard: Shard, job: Job) -> Iterator[Record]:
    for number, line in enumerate(shard.lines, shard.first_line):
        if line.strip():
            try:
                yield Record(line.strip(), _text_of(line.strip(), job), shard.source, number)
            except InputError as error:
                raise InputError(f"{shard.source}, line {number}: {error}") from None


def parse_records(
    model: Model, segmenter: Segmenter, records: Iterable[Record | None], job: Job
) -> Iterator[ShardOutput]:
    """Parse the records in batches. A `None` ends the current batch."""
    for is_idle, batch in groupby(records, lambda record: record is None):
        if not is_idle:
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
            f"the record has no field {job.field!r} (it has {names}): name the text field with --field"
        )
    if job.into in fields:
        raise InputError(f"the record has a field {job.into!r} already: name a new one with --into")
    if not isinstance(text := fields[job.field], str | None):
        raise InputError(f"the field {job.field!r} is neither a string nor null")
    return text or ""


def _parse(model: Model, segmenter: Segmenter, records: Sequence[Record], job: Job) -> ShardOutput:
    by_record = segment_strings(segmenter, [record.text for record in records])
    sentences = (
        sentence_of(tokens, "1", record.source, record.number)
        for record, in_record in zip(records, by_record, strict=True)
        for tokens in in_record
    )
    options = replace(job.options, tag=True)
    results = parse_all(model, sentences, options, job.max_words)
    pending, lines = iter(results), []
    for record, in_record in zip(records, by_record, strict=True):
        parses = [_sentence_json(parse, tokens) for tokens in in_record for parse in next(pending).parses]
        # Appending to the original line keeps its numbers, escapes and key order exactly.
        lines.append(f"{record.line[:-1]}, {_json(job.into)}: {_json(parses)}}}\n")
    return ShardOutput("".join(lines), len(results), skip_warnings(results))


def _sentence_json(parse: Sentence, tokens: Sequence[SegmentedToken]) -> dict[str, Any]:
    columns = {name.lower(): parse.column(name) for name in (LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL)}
    spans = [span for segmented in tokens for span in segmented.token.word_spans()]
    words = []
    for index, (form, span, confidence) in enumerate(
        zip(parse.words, spans, word_probabilities(parse), strict=True)
    ):
        word: dict[str, Any] = {"id": index + 1, "form": form}
        word |= {name: None if values[index] == BLANK else values[index] for name, values in columns.items()}
        word |= {"head": word["head"] and int(word["head"]), "start_char": span.start, "end_char": span.stop}
        words.append(word | {_WORD_FIELDS[key]: value for key, value in confidence.items()})
    scores = {key: kind(value) for key, kind in _TREE_FIELDS.items() if (value := parse.comment(key))}
    offsets = {"start_char": spans[0].start, "end_char": spans[-1].stop}
    return {NEW_PARAGRAPH: parse.comment(NEW_PARAGRAPH) is not None, **offsets, **scores, "words": words}


def _json(value: Any) -> str:
    # A lone surrogate cannot be encoded in UTF-8, so it is written as an escape again.
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()
