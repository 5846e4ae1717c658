"""A sentence that remembers every line it was read from."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from semiparse_models.errors import InputError
from semiparse_models.treebank.columns import (
    BLANK,
    DECLARATION,
    DEPREL,
    FORM,
    MISC,
    UPOS,
    USUAL_COLUMNS,
    XPOS,
    Columns,
)


def split_comment(line: str) -> tuple[str, str]:
    """The two sides of `# key = value`."""
    key, _, value = line[1:].partition("=")
    return key.strip(), value.strip()


def comment_line(key: str, value: object = None) -> str:
    return f"# {key}" if value is None else f"# {key} = {value}"


@dataclass(frozen=True)
class Sentence:
    """Raw CoNLL lines, with a view of those that are words. Words count from 1, as in the ID column."""

    lines: Sequence[str]
    word_lines: Sequence[int]
    """Where in `lines` each word is. The rest are comments, multiword tokens and empty nodes."""
    source: str
    first_line: int | None
    """None for a sentence that came from no file."""
    columns: Columns = USUAL_COLUMNS
    is_conll: bool = True
    """Whether `lines` stand in the source as they are here, so that each word has its own line number."""

    def __len__(self) -> int:
        return len(self.word_lines)

    def __str__(self) -> str:
        return "\n".join(map(self.columns.tidy, self.lines)) + "\n\n"

    def column(self, name: str) -> list[str]:
        """Each word's field, all `_` if there is no such column. Spaces count only in a FORM."""
        if name not in self.columns.names:
            return [BLANK] * len(self)
        position = self.columns.names.index(name)
        fields = [self.columns.split(self.lines[index])[position] for index in self.word_lines]
        return fields if name == FORM else [field.strip() or BLANK for field in fields]

    def lacks(self, name: str) -> bool:
        """Whether no word has anything in that column."""
        return all(field == BLANK for field in self.column(name))

    @cached_property
    def words(self) -> list[str]:
        return self.column(FORM)

    @cached_property
    def labels(self) -> list[str]:
        return self.column(DEPREL)

    @cached_property
    def tags(self) -> list[str]:
        """The coarse tag of each word, or the fine one where a file has only that."""
        pairs = zip(self.column(UPOS), self.column(XPOS), strict=True)
        return [fine if coarse == BLANK else coarse for coarse, fine in pairs]

    def place(self, word: int | None = None) -> str:
        """The file and line of a word, or of the sentence's start."""
        if self.first_line is None:
            return f"{self.source}, word {word}" if word else self.source
        offset = self.word_lines[word - 1] if word and self.is_conll else 0
        return f"{self.source}, line {self.first_line + offset}"

    def error(self, message: str, word: int | None = None) -> InputError:
        return InputError(f"{self.place(word)}: {message}")

    def with_columns(self, columns: Mapping[str, Sequence[str]]) -> "Sentence":
        if missing := [name for name in columns if name not in self.columns.names]:
            raise self.error(f"{DECLARATION} names no {' or '.join(missing)} column to write to: add it")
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
            "|".join([misc] * (misc != BLANK) + [f"{key}={each[word]}" for key, each in attributes.items()])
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
        return next((value for _, found, value in self._comments() if found == key), None)

    def with_comment(self, key: str, value: str) -> "Sentence":
        """Set a `# key = value` comment: in its old place, or else after the other comments."""
        lines = list(self.lines)
        for index, found, _ in self._comments():
            if found == key:
                lines[index] = comment_line(key, value)
                return replace(self, lines=lines)
        index = next(index for index, line in enumerate(lines) if not self.columns.is_comment(line))
        lines.insert(index, comment_line(key, value))
        return replace(self, lines=lines, word_lines=[index + 1 for index in self.word_lines])

    def without_comments(self, is_dropped: Callable[[str], bool]) -> "Sentence":
        """Without the comments whose key passes a test."""
        dropped = {index for index, key, _ in self._comments() if is_dropped(key)}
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
