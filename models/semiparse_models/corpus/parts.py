"""Cutting a file into parts, at the ends of sentences, paragraphs or records.

A sum's last digits depend on which sentences share a batch. So one process cuts at the same places as a
cluster, and no batch reaches over a cut.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain

from semiparse_models.corpus.job import Format, Part
from semiparse_models.errors import InputError
from semiparse_models.treebank.columns import DECLARATION, USUAL_COLUMNS, Columns
from semiparse_models.treebank.sentence import split_comment

_CONLL_CHARACTERS, _TEXT_CHARACTERS = 1_000_000, 100_000  # Either is about 20,000 words.


def parts_of(lines: Iterable[str], source: str, format: Format, may_pause: bool = False) -> Iterator[Part]:
    """At least one. The lines of each are read on demand, and must be used up before the next."""
    cutter, rest = _Cutter(format), iter(lines)
    yield cutter.part(rest, source, may_pause)
    for line in rest:
        yield cutter.part(chain([line], rest), source, may_pause)


class _Cutter:
    """It looks no closer at a line than it must, as one client feeds every worker."""

    def __init__(self, format: Format) -> None:
        self._format = format
        self._lines = self._units = 0
        self._columns = USUAL_COLUMNS

    def part(self, lines: Iterator[str], source: str, may_pause: bool) -> Part:
        first_sentence = 1 if self._format == Format.text else self._units + 1
        return Part(
            self._up_to_a_cut(lines), source, self._lines + 1, first_sentence, self._columns, may_pause
        )

    def _up_to_a_cut(self, lines: Iterator[str]) -> Iterator[str]:
        is_conll, by_line = self._format == Format.conllu, self._format in (Format.tokens, Format.jsonl)
        room, was_filled, has_rows = _CONLL_CHARACTERS if is_conll else _TEXT_CHARACTERS, False, False
        for line in lines:
            yield line
            self._lines += 1
            room -= len(line) + 1
            is_filled = bool(line.strip())
            self._units += is_filled if by_line else was_filled and not is_filled
            if room <= 0 and (by_line or not is_filled):
                return
            if is_conll and not has_rows and self._columns.is_comment(line):
                self._follow(*split_comment(line))
            else:
                has_rows = is_filled
            was_filled = is_filled

    def _follow(self, key: str, value: str) -> None:
        if key == DECLARATION:
            with suppress(InputError):  # The reader of this part refuses it, by line.
                self._columns = Columns.declared(value)
