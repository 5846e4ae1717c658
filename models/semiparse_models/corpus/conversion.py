"""From the lines of a part to its output, in this process."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from semiparse_models.corpus.job import Format, Job, Output, Part
from semiparse_models.corpus.records import parse_records, read_records
from semiparse_models.parsing.streaming import calibration_warnings, parse_stream, skipped_in
from semiparse_models.parsing.tags import require_tag_columns, require_tagger
from semiparse_models.segmenting.streaming import read_sentence_lines, read_text
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.storage.folder import Networks
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.pauses import Item, with_pauses
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.split_lines import read_tokens


class LocalConverter:
    def __init__(self, networks: Networks, job: Job) -> None:
        self._model, self._job = networks.model, job
        if job.format.is_raw:
            self._segmenter = networks.require_segmenter("--segmenter MODEL")
        if job.options.tag:
            require_tagger(self._model.vocabulary)

    def warnings(self) -> list[str]:
        return calibration_warnings(self._model, self._job.options)

    def convert(self, files: Iterable[Iterable[Part]]) -> Iterator[Iterator[Iterable[Output]]]:
        return (map(self.outputs, parts) for parts in files)

    def outputs(self, part: Part) -> Iterator[Output]:
        job = self._job
        if job.format == Format.jsonl:
            yield from parse_records(self._model, self._segmenter, _paced(read_records(part, job), part), job)
            return
        options = replace(job.options, tag=True) if job.format.is_raw else job.options
        for results in parse_stream(
            self._model, self._sentences(part), options, job.max_words, part.first_sentence, part.prefix
        ):
            text = "".join(str(parse) for result in results for parse in result.parses)
            yield Output(text, len(results), skipped_in(results))

    def _sentences(self, part: Part) -> Iterable[Sentence | None]:
        match self._job.format:
            case Format.text | Format.lines as format:
                by_line = format == Format.lines
                windows = _paced(
                    read_windows(part.lines, part.first_line, part.first_character, by_line), part
                )
                read = read_sentence_lines if by_line else read_text
                return read(self._segmenter, windows, part.source, part.prefix)
            case Format.tokens:
                sentences = read_tokens(
                    part.lines, part.source, part.first_line, part.first_sentence, part.prefix
                )
            case _:
                sentences = map(
                    self._checked, read_conll(part.lines, part.source, part.first_line, part.columns)
                )
        return _paced(sentences, part)

    def _checked(self, sentence: Sentence) -> Sentence:
        if self._job.options.tag and sentence:
            require_tag_columns(sentence, self._model.vocabulary)
        return sentence


def _paced(items: Iterable[Item], part: Part) -> Iterable[Item | None]:
    return with_pauses(items) if part.may_pause else items
