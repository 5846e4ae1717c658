"""Parses a stream of sentences in order and in bounded memory, skipping those that are too large."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple

from semiparse_models import limits
from semiparse_models.errors import is_out_of_memory
from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import annotate, columns_for_tree
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.confidence import without_scores
from semiparse_models.treebank.sentence import BLANK, Sentence

_CHUNK_CHARACTERS = 1_000_000
_CHUNK_WORDS = 20_000  # Enough to batch sentences of similar length.
_CHUNK_TREES = 20  # With more trees for each sentence, a chunk is smaller in proportion.


class ParseResult(NamedTuple):
    parses: list[Sentence]
    skipped: str | None = None
    """A warning, if the sentence was not parsed. It is returned, not logged, so that a worker can send it."""


def skip_warnings(results: Iterable[ParseResult]) -> list[str]:
    return [result.skipped for result in results if result.skipped]


def calibration_warnings(model: Model, options: Options) -> list[str]:
    if (options.confidence or options.mbr) and model.recipe.loss == "margin" and not model.temperatures:
        return [
            "this model was trained with the margin loss, and its probabilities are not calibrated: "
            "to calibrate them, fine-tune it with train --from and --dev"
        ]
    return []


def parse_all(
    model: Model, sentences: Iterable[Sentence], options: Options, max_words: int = limits.PARSED_WORDS
) -> list[ParseResult]:
    return list(chain.from_iterable(parse_stream(model, sentences, options, max_words)))


def parse_stream(
    model: Model,
    sentences: Iterable[Sentence | None],
    options: Options,
    max_words: int = limits.PARSED_WORDS,
    first_number: int = 1,
    prefix: str = "",
) -> Iterator[list[ParseResult]]:
    """Yield the results a chunk at a time. A `None` in the input flushes the current chunk."""
    done = first_number - 1
    for chunk in _chunks(sentences, weight=max((options.kbest or 1) / _CHUNK_TREES, 1)):
        numbered = dict(enumerate(chunk, done + 1))
        fitting = {
            number: sentence for number, sentence in numbered.items() if 0 < len(sentence) <= max_words
        }
        names = [f"{prefix}{number}" for number in fitting]
        results = dict(zip(fitting, _parse(model, list(fitting.values()), names, options), strict=True))
        for number, sentence in numbered.items():
            if not sentence:
                results[number] = ParseResult([sentence])
            elif number not in fitting:
                results[number] = _skip(
                    sentence, options, f"{len(sentence)} words, over the limit of {max_words}"
                )
        yield [results[number] for number in numbered]
        done += len(chunk)


def _chunks(sentences: Iterable[Sentence | None], weight: float) -> Iterator[list[Sentence]]:
    chunk: list[Sentence] = []
    words = characters = 0.0
    for sentence in sentences:
        if sentence is not None:
            chunk.append(sentence)
            words += weight * len(sentence)
            characters += weight * sum(map(len, sentence.lines))
        if chunk and (sentence is None or words >= _CHUNK_WORDS or characters >= _CHUNK_CHARACTERS):
            yield chunk
            chunk, words, characters = [], 0, 0
    if chunk:
        yield chunk


def _parse(
    model: Model, sentences: Sequence[Sentence], names: Sequence[str], options: Options
) -> list[ParseResult]:
    try:
        return [ParseResult(parses) for parses in annotate(model, sentences, options, names)]
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        if len(sentences) == 1:
            return [_skip(sentences[0], options, str(error) or "out of memory")]
    # Out of memory: bisect to isolate the sentence that does not fit.
    halves = slice(len(sentences) // 2), slice(len(sentences) // 2, None)
    return [result for half in halves for result in _parse(model, sentences[half], names[half], options)]


def _skip(sentence: Sentence, options: Options, reason: str) -> ParseResult:
    if not options.keep_heads:
        sentence, blank = without_scores(sentence), [BLANK] * len(sentence)
        sentence = sentence.with_columns(columns_for_tree(sentence, blank, blank))
    return ParseResult([sentence], f"{sentence.location()}: not parsed: {reason}")
