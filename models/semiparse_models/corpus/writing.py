"""Putting the outputs of parts together, with the IDs that lead back to their files."""

import logging
import os
import re
from collections.abc import Callable, Iterable
from typing import TextIO
from urllib.parse import quote

from semiparse_models.corpus.job import Format, Output
from semiparse_models.treebank.characters import composed
from semiparse_models.treebank.columns import DECLARATION, USUAL_COLUMNS
from semiparse_models.treebank.sentence import comment_line
from semiparse_models.treebank.tokens import NEW_DOCUMENT

logger = logging.getLogger(__name__)


def document_id(name: str) -> str:
    """A file's name, percent-encoded where CoNLL-U allows a character in no ID."""
    if composed(name) != name:
        return quote(os.fsencode(name))
    return "".join(
        each if each.isprintable() and each not in " %" else quote(os.fsencode(each)) for each in name
    )


def sentence_prefix(name: str | None) -> str:
    """In a sentence's ID, a slash is reserved for parallel treebanks."""
    return "" if name is None else document_id(name).replace("/", "%2F") + "-"


class Writer:
    """It writes files one after another. `advance` is told how many sentences were just written."""

    def __init__(self, stream: TextIO, format: Format, advance: Callable[[int], object]) -> None:
        self._stream, self._format, self._advance = stream, format, advance
        self._has_declared_columns = False
        self.skipped = 0

    def write(self, parts: Iterable[Iterable[Output]], name: str | None = None) -> None:
        """`name` is the file's among several."""
        numbers = re.compile(rf"(?<=^# sent_id = {re.escape(sentence_prefix(name))})\d+", re.MULTILINE)
        done = 0
        for outputs in parts:
            before = done
            for text, sentences, skipped in outputs:
                for warning in skipped:
                    logger.warning("%s", warning)
                if self._format == Format.text:
                    text = _renumbered(text, numbers, before)
                if text and not done:
                    text = self._heading(name, text) + text
                self._has_declared_columns |= self._format == Format.conllu and DECLARATION in text
                self._stream.write(text)
                self._stream.flush()
                done += sentences
                self.skipped += len(skipped)
                self._advance(sentences)

    def _heading(self, name: str | None, start: str) -> str:
        if name and self._format in (Format.text, Format.lines, Format.tokens):
            return comment_line(f"{NEW_DOCUMENT} id", document_id(name)) + "\n"
        if self._format.has_offsets:
            return comment_line(NEW_DOCUMENT) + "\n"
        # An earlier file's columns would otherwise be taken for this one's.
        if self._has_declared_columns and DECLARATION not in start.partition("\n")[0]:
            return comment_line(DECLARATION, " ".join(USUAL_COLUMNS.names)) + "\n"
        return ""


def _renumbered(text: str, numbers: re.Pattern[str], before: int) -> str:
    return numbers.sub(lambda number: str(before + int(number[0])), text)
