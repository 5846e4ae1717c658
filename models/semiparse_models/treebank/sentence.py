"""A CoNLL sentence and its columns. It keeps its original lines, so it can be written back unchanged."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from semiparse_models.errors import InputError

_STANDARD_NAMES = ("ID", "FORM", "LEMMA", "UPOS", "XPOS", "FEATS", "HEAD", "DEPREL", "DEPS", "MISC")
ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = _STANDARD_NAMES
BLANK = "_"
GLOBAL_COLUMNS = "global.columns"

_ALIASES = {"UPOSTAG": UPOS, "XPOSTAG": XPOS, "CPOSTAG": UPOS, "POSTAG": XPOS}


@dataclass(frozen=True)
class Columns:
    """The columns of a file: the standard ten, or those that a CoNLL-U Plus file declares."""

    names: tuple[str, ...] = _STANDARD_NAMES
    is_declared: bool = False

    @classmethod
    def parse(cls, text: str) -> Self:
        """Parse the value of a `# global.columns` comment."""
        names = tuple(_ALIASES.get(name, name) for name in text.upper().replace(",", " ").split())
        for name in _STANDARD_NAMES:
            if names.count(name) > 1:
                raise InputError(f"{GLOBAL_COLUMNS} names {name} twice")
            if name in (ID, FORM) and name not in names:
                raise InputError(f"{GLOBAL_COLUMNS} names no {name} column")
        return cls(names, is_declared=True)

    def is_comment(self, line: str) -> bool:
        # If the first column is not ID, a word line can start with `#` too.
        return line.startswith("#") and (self.names[0] == ID or "\t" not in line.rstrip())

    def split(self, line: str) -> list[str]:
        """Split a line into one field per column. Empty and missing fields become `_`."""
        fields, width = line.split("\t"), len(self.names)
        if len(fields) == width and "" not in fields:
            return fields
        return [field or BLANK for field in fields[:width]] + [BLANK] * (width - len(fields))

    def normalize_line(self, line: str) -> str:
        return line.rstrip("\t") if self.is_comment(line) else "\t".join(self.split(line))


STANDARD_COLUMNS = Columns()


def split_comment(line: str) -> tuple[str, str]:
    """Split `# key = value` into its key and value."""
    key, _, value = line[1:].partition("=")
    return key.strip(), value.strip()


def comment_line(key: str, value: object = None) -> str:
    return f"# {key}" if value is None else f"# {key} = {value}"


@dataclass(frozen=True)
class Sentence:
    """The lines of one CoNLL sentence. Words are numbered from 1, as in the ID column."""

    lines: Sequence[str]
    word_lines: Sequence[int]
    """The index in `lines` of each word. Other lines are comments, multiword tokens and empty nodes."""
    source: str
    first_line: int | None
    """The line number in `source`, or None if the sentence did not come from a file."""
    columns: Columns = STANDARD_COLUMNS
    is_conll: bool = True
    """Whether the source file has these very lines, so that each word has its own line number."""

    def __len__(self) -> int:
        return len(self.word_lines)

    def __str__(self) -> str:
        return "\n".join(map(self.columns.normalize_line, self.lines)) + "\n\n"

    def column(self, name: str) -> list[str]:
        """Each word's value in a column, or all `_` if the column is absent. Only FORM is not stripped."""
        if name not in self.columns.names:
            return [BLANK] * len(self)
        position = self.columns.names.index(name)
        fields = [self.columns.split(self.lines[index])[position] for index in self.word_lines]
        return fields if name == FORM else [field.strip() or BLANK for field in fields]

    def is_blank(self, name: str) -> bool:
        """Whether every word has `_` in the column."""
        return all(field == BLANK for field in self.column(name))

    @cached_property
    def words(self) -> list[str]:
        return self.column(FORM)

    @cached_property
    def labels(self) -> list[str]:
        return self.column(DEPREL)

    @cached_property
    def tags(self) -> list[str]:
        """Each word's UPOS, or its XPOS where UPOS is `_`."""
        pairs = zip(self.column(UPOS), self.column(XPOS), strict=True)
        return [fine if coarse == BLANK else coarse for coarse, fine in pairs]

    def location(self, word: int | None = None) -> str:
        """The file and line of a word, or of the sentence's start."""
        if self.first_line is None:
            return f"{self.source}, word {word}" if word else self.source
        offset = self.word_lines[word - 1] if word and self.is_conll else 0
        return f"{self.source}, line {self.first_line + offset}"

    def error(self, message: str, word: int | None = None) -> InputError:
        return InputError(f"{self.location(word)}: {message}")

    def with_columns(self, columns: Mapping[str, Sequence[str]]) -> "Sentence":
        if missing := [name for name in columns if name not in self.columns.names]:
            raise self.error(f"{GLOBAL_COLUMNS} names no {' or '.join(missing)} column to write to: add it")
        changes = [(self.columns.names.index(name), values) for name, values in columns.items()]
        lines = list(self.lines)
        for word, index in enumerate(self.word_lines):
            fields = self.columns.split(lines[index])
            for position, values in changes:
                fields[position] = values[word]
            lines[index] = "\t".join(fields)
        return replace(self, lines=lines)

    def with_misc(self, attributes: Mapping[str, Sequence[str]]) -> "Sentence":
        """Add attributes to the end of each word's MISC column."""
        column = [
            "|".join(
                [misc] * (misc != BLANK) + [f"{key}={values[word]}" for key, values in attributes.items()]
            )
            for word, misc in enumerate(self.column(MISC))
        ]
        return self.with_columns({MISC: column})

    def without_misc(self, keys: Collection[str]) -> "Sentence":
        old = self.column(MISC)
        new = [
            "|".join(item for item in misc.split("|") if item.partition("=")[0].strip() not in keys) or BLANK
            for misc in old
        ]
        return self if new == old else self.with_columns({MISC: new})

    def comment(self, key: str) -> str | None:
        """The value of the first `# key = value` comment."""
        return next((value for _, name, value in self._comments() if name == key), None)

    def with_comment(self, key: str, value: str) -> "Sentence":
        """Set a `# key = value` comment: in its old place, or else after the other comments."""
        lines = list(self.lines)
        for index, name, _ in self._comments():
            if name == key:
                lines[index] = comment_line(key, value)
                return replace(self, lines=lines)
        index = next(index for index, line in enumerate(lines) if not self.columns.is_comment(line))
        lines.insert(index, comment_line(key, value))
        return replace(self, lines=lines, word_lines=[index + 1 for index in self.word_lines])

    def without_comments(self, should_drop: Callable[[str], bool]) -> "Sentence":
        """A copy without the comments whose key satisfies `should_drop`."""
        dropped = {index for index, key, _ in self._comments() if should_drop(key)}
        if not dropped:
            return self
        kept = [index for index in range(len(self.lines)) if index not in dropped]
        moved = {old: new for new, old in enumerate(kept)}
        lines = [self.lines[index] for index in kept]
        return replace(self, lines=lines, word_lines=[moved[index] for index in self.word_lines])

    def _comments(self) -> Iterator[tuple[int, str, str]]:
        for index, line in enumerate(self.lines):
            if self.columns.is_comment(line):
                yield index, *split_comment(line)


def column_of(sentences: Iterable[Sentence], name: str) -> list[str]:
    return [field for sentence in sentences for field in sentence.column(name)]
