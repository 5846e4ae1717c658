"""Parsing any number of sentences in order, in bounded memory."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from semiparse_models import limits
from semiparse_models.errors import is_out_of_memory
from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import annotate
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.columns import BLANK, DEPREL, HEAD
from semiparse_models.treebank.leftovers import contradicted_word, without_old_scores
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_CHUNK_CHARACTERS = 1_000_000
_CHUNK_WORDS = 20_000  # Enough to find each sentence batch mates of its own length.
_CHUNK_TREES = 20  # With more trees for each sentence, a chunk is smaller in proportion.


class Result(NamedTuple):
    parses: list[Sentence]
    skipped: bool = False


def parse_stream(
    model: Model, sentences: Iterable[Sentence | None], options: Options, max_words: int = limits.PARSED_WORDS
) -> Iterator[list[Result]]:
    """A result for each sentence, a chunk at a time. A `None` in the input ends the chunk at once."""
    done, warned = 0, False
    for chunk in _chunks(sentences, weight=max((options.kbest or 1) / _CHUNK_TREES, 1)):
        numbered = dict(enumerate(chunk, done + 1))
        fitting = {
            number: sentence for number, sentence in numbered.items() if 0 < len(sentence) <= max_words
        }
        results = dict(
            zip(fitting, _parse(model, list(fitting.values()), list(fitting), options), strict=True)
        )
        warned = warned or any(_warn_of_deps(fitting[number], results[number]) for number in fitting)
        for number, sentence in numbered.items():
            if not sentence:
                results[number] = Result([sentence])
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
    model: Model, sentences: Sequence[Sentence], numbers: Sequence[int], options: Options
) -> list[Result]:
    try:
        return [Result(parses) for parses in annotate(model, sentences, options, numbers)]
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        if len(sentences) == 1:
            return [_skip(sentences[0], options, str(error) or "out of memory")]
    # Halve the chunk until what does not fit stands alone.
    halves = slice(len(sentences) // 2), slice(len(sentences) // 2, None)
    return [result for half in halves for result in _parse(model, sentences[half], numbers[half], options)]


def _warn_of_deps(sentence: Sentence, result: Result) -> bool:
    for parse in [] if result.skipped else result.parses:
        if word := contradicted_word(sentence, parse):
            message = "%s: the DEPS column is kept as it was, but the new arcs contradict it, first here"
            logger.warning(message, sentence.place(word))
            return True
    return False


def _skip(sentence: Sentence, options: Options, reason: str) -> Result:
    logger.warning("%s: not parsed: %s", sentence.place(), reason)
    if not options.keep_heads:
        blank = dict.fromkeys([HEAD, DEPREL], [BLANK] * len(sentence))
        sentence = without_old_scores(sentence).with_columns(blank)
    return Result([sentence], skipped=True)
