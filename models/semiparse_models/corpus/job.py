"""The values that pass between the command and whatever does the parsing: jobs, shards and their outputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from semiparse_models import limits
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.sentence import STANDARD_COLUMNS, Columns


class Format(StrEnum):
    conllu = "conllu"
    tokens = "tokens"
    text = "text"
    lines = "lines"
    jsonl = "jsonl"

    @property
    def is_raw(self) -> bool:
        """Whether the input is raw text, which needs a segmenter."""
        return self in (Format.text, Format.lines, Format.jsonl)

    @property
    def has_offsets(self) -> bool:
        """Whether the output has each word's character offsets in the file."""
        return self in (Format.text, Format.lines)


@dataclass(frozen=True)
class Job:
    """Every setting that affects the output. The field names are part of the digests in stored ledgers."""

    format: Format
    options: Options
    max_words: int = limits.PARSED_WORDS
    encoding: str | None = None
    field: str = "text"
    into: str = "sentences"


@dataclass(frozen=True)
class Shard:
    """Consecutive lines of a file that can be parsed independently, with their position in the file."""

    lines: Iterable[str]
    source: str
    prefix: str = ""
    """The prefix of generated sentence IDs."""
    first_line: int = 1
    first_character: int = 0
    first_sentence: int = 1
    """For raw text it is always 1, because the number of earlier sentences is not yet known."""
    columns: Columns = STANDARD_COLUMNS
    is_stream: bool = False
    """Whether the lines come from a pipe or a terminal, which may go idle."""


class ShardOutput(NamedTuple):
    text: str
    sentences: int
    skipped: list[str]
    """A warning for each sentence that was not parsed."""


class Executor(Protocol):
    """Parses shards, in this process or on a cluster."""

    def warnings(self) -> list[str]:
        """Warnings about using this model for this job. Raises `InputError` if they are incompatible."""

    def run(self, files: Iterable[Iterable[Shard]]) -> Iterator[Iterator[Iterable[ShardOutput]]]:
        """The outputs of each shard of each file, in order. An error is raised at its own shard."""
