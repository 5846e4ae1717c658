"""Parses shards in this process."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from semiparse_models.corpus.job import Format, Job, Shard, ShardOutput
from semiparse_models.corpus.jsonl import parse_records, read_records
from semiparse_models.files.reading import Item, flush_when_idle
from semiparse_models.network.vocabulary import require_tag_columns, require_tagger
from semiparse_models.parsing.streaming import calibration_warnings, parse_stream, skip_warnings
from semiparse_models.segmenting.decoding import read_raw_text
from semiparse_models.segmenting.pieces import read_windows
from semiparse_models.storage.serialization import Networks
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.tokens import read_pretokenized


class LocalExecutor:
    def __init__(self, networks: Networks, job: Job) -> None:
        self._model, self._job = networks.model, job
        if job.format.is_raw:
            self._segmenter = networks.require_segmenter("--segmenter MODEL")
        if job.options.tag:
            require_tagger(self._model.vocabulary)

    def warnings(self) -> list[str]:
        return calibration_warnings(self._model, self._job.options)

    def run(self, files: Iterable[Iterable[Shard]]) -> Iterator[Iterator[Iterable[ShardOutput]]]:
        return (map(self.outputs, shards) for shards in files)

    def outputs(self, shard: Shard) -> Iterator[ShardOutput]:
        job = self._job
        if job.format == Format.jsonl:
            yield from parse_records(
                self._model, self._segmenter, _with_flushes(read_records(shard, job), shard), job
            )
            return
        options = replace(job.options, tag=True) if job.format.is_raw else job.options
        for results in parse_stream(
            self._model, self._sentences(shard), options, job.max_words, shard.first_sentence, shard.prefix
        ):
            text = "".join(str(parse) for result in results for parse in result.parses)
            yield ShardOutput(text, len(results), skip_warnings(results))

    def _sentences(self, shard: Shard) -> Iterable[Sentence | None]:
        format, lines, source = self._job.format, shard.lines, shard.source
        if format in (Format.text, Format.lines):
            by_line = format == Format.lines
            windows = read_windows(lines, shard.first_line, shard.first_character, by_line)
            return read_raw_text(
                self._segmenter, _with_flushes(windows, shard), source, shard.prefix, by_line
            )
        if format == Format.tokens:
            sentences = read_pretokenized(lines, source, shard.first_line, shard.first_sentence, shard.prefix)
        else:
            sentences = map(self._check_columns, read_conll(lines, source, shard.first_line, shard.columns))
        return _with_flushes(sentences, shard)

    def _check_columns(self, sentence: Sentence) -> Sentence:
        if self._job.options.tag and sentence:
            require_tag_columns(sentence, self._model.vocabulary)
        return sentence


def _with_flushes(items: Iterable[Item], shard: Shard) -> Iterable[Item | None]:
    return flush_when_idle(items) if shard.is_stream else items
