"""Parsing any number of sentences in order, in bounded memory."""

import logging
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from semiparse_models.network.model import Model
from semiparse_models.parsing.annotation import annotate
from semiparse_models.parsing.decoding import Options
from semiparse_models.treebank.sentence import BLANK, DEPREL, HEAD, Sentence

logger = logging.getLogger(__name__)

MAX_WORDS = 500
_CHUNK_CHARACTERS = 1_000_000
_CHUNK_WORDS = 20_000  # Enough to find each sentence batch mates of its own length.
_PATIENCE_SECONDS = 0.3


class Result(NamedTuple):
    parses: list[Sentence]
    skipped: bool = False


def parse_stream(
    model: Model, sentences: Iterable[Sentence | None], options: Options, max_words: int = MAX_WORDS
) -> Iterator[list[Result]]:
    """A result for each sentence, a chunk at a time. A `None` in the input ends the chunk at once."""
    done = 0
    for chunk in _chunks(sentences):
        numbered = dict(enumerate(chunk, done + 1))
        fitting = {
            number: sentence for number, sentence in numbered.items() if 0 < len(sentence) <= max_words
        }
        results = dict(
            zip(fitting, _parse(model, list(fitting.values()), list(fitting), options), strict=True)
        )
        for number, sentence in numbered.items():
            if not sentence:
                results[number] = Result([sentence])
            elif number not in fitting:
                results[number] = _skip(
                    sentence, options, f"{len(sentence)} words, over the limit of {max_words}"
                )
        yield [results[number] for number in numbered]
        done += len(chunk)


def with_pauses(sentences: Iterable[Sentence]) -> Iterator[Sentence | None]:
    """The sentences, with a `None` whenever the next is slow to come, as from a terminal or a pipe."""
    arrivals: queue.Queue[Sentence | Exception] = queue.Queue(maxsize=256)

    def read() -> None:
        try:
            for sentence in sentences:
                arrivals.put(sentence)
            arrivals.put(StopIteration())
        except Exception as error:
            arrivals.put(error)

    threading.Thread(target=read, daemon=True).start()
    while True:
        try:
            arrival = arrivals.get(timeout=_PATIENCE_SECONDS)
        except queue.Empty:
            yield None
            continue
        if isinstance(arrival, StopIteration):
            return
        if isinstance(arrival, Exception):
            raise arrival
        yield arrival


def _chunks(sentences: Iterable[Sentence | None]) -> Iterator[list[Sentence]]:
    chunk: list[Sentence] = []
    words = characters = 0
    for sentence in sentences:
        if sentence is not None:
            chunk.append(sentence)
            words += len(sentence)
            characters += sum(map(len, sentence.lines))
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
        # PyTorch reports a failed allocation as a RuntimeError.
        if isinstance(error, RuntimeError) and "tried to allocate" not in str(error).lower():
            raise
        if len(sentences) == 1:
            return [_skip(sentences[0], options, str(error) or "out of memory")]
    # Halve the chunk until what does not fit stands alone.
    halves = slice(len(sentences) // 2), slice(len(sentences) // 2, None)
    return [result for half in halves for result in _parse(model, sentences[half], numbers[half], options)]


def _skip(sentence: Sentence, options: Options, reason: str) -> Result:
    logger.warning("%s: not parsed: %s", sentence.place(), reason)
    if not options.keep_heads:
        sentence = sentence.with_columns(dict.fromkeys([HEAD, DEPREL], [BLANK] * len(sentence)))
    return Result([sentence], skipped=True)
