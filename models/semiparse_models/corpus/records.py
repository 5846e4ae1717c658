"""JSON Lines: each record's text is parsed, and the sentences are added to the record."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, islice
from typing import Any, NamedTuple

from semiparse_models.corpus.job import Job, Output, Part
from semiparse_models.errors import InputError
from semiparse_models.parsing.raw_text import sentences_in, word_spans
from semiparse_models.parsing.streaming import notices_of, parse_all
from semiparse_models.segmenting.streaming import Found
from semiparse_models.storage.folder import Networks
from semiparse_models.treebank import leftovers
from semiparse_models.treebank.columns import BLANK, DEPREL, FEATS, HEAD, LEMMA, UPOS, XPOS
from semiparse_models.treebank.confidence import probabilities
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import from_tokens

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


def parse_records(networks: Networks, records: Iterable[Record | None], job: Job) -> Iterator[Output]:
    """Those up to each `None` are parsed together."""
    for is_pause, batch in groupby(records, lambda record: record is None):
        if not is_pause:
            yield _parse(networks, list(filter(None, batch)), job)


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


def _parse(networks: Networks, records: Sequence[Record], job: Job) -> Output:
    found = sentences_in(networks.segmenter, [record.text for record in records])
    sentences = (
        from_tokens([each.token for each in tokens], 1, record.source, record.number)
        for record, its_sentences in zip(records, found, strict=True)
        for tokens in its_sentences
    )
    options = replace(job.options, tag=True)
    results = parse_all(networks.model, sentences, options, job.max_words)
    pending, lines = iter(results), []
    for record, its_sentences in zip(records, found, strict=True):
        parses = [
            _plain(parse, tokens, record.text) for tokens in its_sentences for parse in next(pending).parses
        ]
        # The record is not written anew, so its numbers, escapes and order stay just as they were.
        lines.append(f"{record.line[:-1]}, {_json(job.into)}: {_json(parses)}}}\n")
    return Output("".join(lines), len(results), notices_of(results))


def _plain(parse: Sentence, tokens: Sequence[Found], text: str) -> dict[str, Any]:
    columns = {name.lower(): parse.column(name) for name in (LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL)}
    spans = (span for token in tokens for span in word_spans(token, text))
    words = []
    for index, (form, (start, end), confidence) in enumerate(
        zip(parse.words, spans, probabilities(parse), strict=True)
    ):
        word: dict[str, Any] = {"id": index + 1, "form": form}
        word |= {name: None if values[index] == BLANK else values[index] for name, values in columns.items()}
        word |= {"head": word["head"] and int(word["head"]), "start_char": start, "end_char": end}
        words.append(word | {_OF_A_WORD[key]: value for key, value in confidence.items()})
    scores = {key: kind(value) for key, kind in _OF_A_TREE.items() if (value := parse.comment(key))}
    return {"start_char": tokens[0].start, "end_char": tokens[-1].end, **scores, "words": words}


def _json(value: Any) -> str:
    # Half of a surrogate pair has no UTF-8, so it goes back into the escape that it came as.
    return json.dumps(value, ensure_ascii=False).encode("utf-8", "backslashreplace").decode()
