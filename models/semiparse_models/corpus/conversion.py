"""From the lines of a part to its output, in this process."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from semiparse_models.corpus.job import Format, Job, Output, Part
from semiparse_models.corpus.records import parse_records, read_records
from semiparse_models.parsing.streaming import notices_of, parse_stream
from semiparse_models.parsing.tags import require_tagger
from semiparse_models.segmenting.streaming import read_text
from semiparse_models.segmenting.windows import read_windows
from semiparse_models.storage.folder import Networks
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.pauses import Item, with_pauses
from semiparse_models.treebank.sentence import Sentence
from semiparse_models.treebank.split_lines import read_tokens


class LocalConverter:
    def __init__(self, networks: Networks, job: Job) -> None:
        self._networks, self._job = networks, job

    def warnings(self) -> list[str]:
        model, options = self._networks.model, self._job.options
        if options.tag:
            require_tagger(model.vocabulary)
        if (options.confidence or options.mbr) and model.recipe.loss == "margin":
            return ["this model was trained with the margin loss, so its probabilities are not calibrated"]
        return []

    def convert(self, files: Iterable[Iterable[Part]]) -> Iterator[Iterator[Iterable[Output]]]:
        return (map(self.outputs, parts) for parts in files)

    def outputs(self, part: Part) -> Iterator[Output]:
        job = self._job
        if job.format == Format.jsonl:
            yield from parse_records(self._networks, _paced(read_records(part, job), part), job)
            return
        options = replace(job.options, tag=True) if job.format == Format.text else job.options
        sentences = self._sentences(part)
        for results in parse_stream(
            self._networks.model, sentences, options, job.max_words, part.first_sentence
        ):
            text = "".join(str(parse) for result in results for parse in result.parses)
            yield Output(text, len(results), notices_of(results))

    def _sentences(self, part: Part) -> Iterable[Sentence | None]:
        match self._job.format:
            case Format.text:
                windows = _paced(read_windows(part.lines), part)
                return read_text(self._networks.segmenter, windows, part.source, part.first_line)
            case Format.tokens:
                return _paced(
                    read_tokens(part.lines, part.source, part.first_line, part.first_sentence), part
                )
        return _paced(read_conll(part.lines, part.source, part.first_line, part.columns), part)


def _paced(items: Iterable[Item], part: Part) -> Iterable[Item | None]:
    return with_pauses(items) if part.may_pause else items
