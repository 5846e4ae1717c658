"""What is asked of a run, and what it gives back. Both travel between a client and its workers."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple, Protocol

from semiparse_models import limits
from semiparse_models.parsing.options import Options
from semiparse_models.treebank.columns import USUAL_COLUMNS, Columns


class Format(StrEnum):
    conllu = "conllu"
    tokens = "tokens"
    text = "text"
    lines = "lines"
    jsonl = "jsonl"

    @property
    def is_raw(self) -> bool:
        """Whether a segmenter finds the words."""
        return self in (Format.text, Format.lines, Format.jsonl)

    @property
    def has_offsets(self) -> bool:
        """Whether the output gives each word's place in the file."""
        return self in (Format.text, Format.lines)


@dataclass(frozen=True)
class Job:
    """All that decides the output, besides the input and the model. Stored ledgers have its digest."""

    format: Format
    options: Options
    max_words: int = limits.PARSED_WORDS
    encoding: str | None = None
    field: str = "text"
    into: str = "sentences"


@dataclass(frozen=True)
class Part:
    """A stretch of a file that is parsed by itself, with what it takes to know of the lines before it."""

    lines: Iterable[str]
    source: str
    prefix: str = ""
    """Of the sentence IDs that are made for it."""
    first_line: int = 1
    first_character: int = 0
    first_sentence: int = 1
    """Raw text counts from 1 in each part, as only the segmenter can tell what came before."""
    columns: Columns = USUAL_COLUMNS
    may_pause: bool = False


class Output(NamedTuple):
    text: str
    sentences: int
    skipped: list[str]
    """A warning for each sentence that went unparsed."""


class Converter(Protocol):
    def warnings(self) -> list[str]:
        """About the model and the job together. It raises `InputError` if they do not go together at all."""

    def convert(self, files: Iterable[Iterable[Part]]) -> Iterator[Iterator[Iterable[Output]]]:
        """For each file and each of its parts, in order. A fault is raised where its part would come."""
