"""A sentence that remembers every line it was read from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from semiparse_models.errors import InputError

COLUMNS = ID, FORM, LEMMA, UPOS, XPOS, FEATS, HEAD, DEPREL, DEPS, MISC = range(10)
BLANK = "_"


@dataclass(frozen=True)
class Sentence:
    """Raw CoNLL lines, with a view of those that are words. Words count from 1, as in the ID column."""

    lines: Sequence[str]
    word_lines: Sequence[int]
    """Where in `lines` each word is. The rest are comments, multiword tokens and empty nodes."""
    source: str
    first_line: int | None
    """None for a sentence that came from no file."""
    is_conll: bool = True
    """Whether `lines` stand in the source as they are here, so that each word has its own line number."""

    @classmethod
    def from_words(
        cls,
        words: Sequence[str],
        source: str,
        line: int,
        comments: Sequence[str] = (),
        misc: Sequence[str] | None = None,
    ) -> "Sentence":
        rows = [
            "\t".join([str(number), word, *[BLANK] * 7, note])
            for number, (word, note) in enumerate(zip(words, misc or [BLANK] * len(words), strict=True), 1)
        ]
        lines = [*comments, *rows]
        return cls(lines, range(len(comments), len(lines)), source, line, is_conll=False)

    def __len__(self) -> int:
        return len(self.word_lines)

    def __str__(self) -> str:
        return "\n".join(self.lines) + "\n\n"

    def column(self, column: int) -> list[str]:
        return [self.lines[index].split("\t")[column] for index in self.word_lines]

    @cached_property
    def words(self) -> list[str]:
        return self.column(FORM)

    @cached_property
    def labels(self) -> list[str]:
        return [label.strip() for label in self.column(DEPREL)]

    @cached_property
    def tags(self) -> list[str]:
        """The coarse tag of each word, or the fine one where a file has only that."""
        pairs = zip(self.column(UPOS), self.column(XPOS), strict=True)
        return [(fine if coarse == BLANK else coarse).strip() for coarse, fine in pairs]

    def place(self, word: int | None = None) -> str:
        """The file and line of a word, or of the sentence's start."""
        if self.first_line is None:
            return f"{self.source}, word {word}" if word else self.source
        offset = self.word_lines[word - 1] if word and self.is_conll else 0
        return f"{self.source}, line {self.first_line + offset}"

    def error(self, message: str, word: int | None = None) -> InputError:
        return InputError(f"{self.place(word)}: {message}")

    def with_columns(self, columns: Mapping[int, Sequence[str]]) -> "Sentence":
        lines = list(self.lines)
        for word, index in enumerate(self.word_lines):
            fields = lines[index].split("\t")
            for column, values in columns.items():
                fields[column] = values[word]
            lines[index] = "\t".join(fields)
        return replace(self, lines=lines)

    def with_misc(self, attributes: Mapping[str, Sequence[str]]) -> "Sentence":
        """Set attributes in each word's MISC column, in place of any of the same name."""
        column = []
        for word, misc in enumerate(self.column(MISC)):
            kept = [
                item for item in misc.split("|") if item != BLANK and item.split("=")[0] not in attributes
            ]
            column.append("|".join([*kept, *(f"{key}={values[word]}" for key, values in attributes.items())]))
        return self.with_columns({MISC: column})

    def comment(self, key: str) -> str | None:
        """The value of the first `# key = value` comment."""
        index = self._comment_line(key)
        return None if index is None else self.lines[index].partition("=")[2].strip()

    def with_comment(self, key: str, value: str) -> "Sentence":
        """Set a `# key = value` comment: in its old place, or else after the other comments."""
        lines, index = list(self.lines), self._comment_line(key)
        if index is not None:
            lines[index] = f"# {key} = {value}"
            return replace(self, lines=lines)
        index = next(index for index, line in enumerate(lines) if not line.startswith("#"))
        lines.insert(index, f"# {key} = {value}")
        return replace(self, lines=lines, word_lines=[index + 1 for index in self.word_lines])

    def without_comments(self, prefixes: tuple[str, ...]) -> "Sentence":
        """Drop the comments whose text starts with one of `prefixes`."""
        kept = [
            index
            for index, line in enumerate(self.lines)
            if not (line.startswith("#") and line[1:].lstrip().startswith(prefixes))
        ]
        moved = {old: new for new, old in enumerate(kept)}
        lines = [self.lines[index] for index in kept]
        return replace(self, lines=lines, word_lines=[moved[index] for index in self.word_lines])

    def _comment_line(self, key: str) -> int | None:
        for index, line in enumerate(self.lines):
            if line.startswith("#") and line[1:].partition("=")[0].strip() == key:
                return index
        return None
