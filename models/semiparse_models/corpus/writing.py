"""Putting the outputs of a file's parts together."""

import re
from collections.abc import Callable, Iterable
from typing import TextIO

from semiparse_models.corpus.job import Format, Output
from semiparse_models.parsing.notices import Notices

_SENTENCE_NUMBER = re.compile(r"(?<=^# sent_id = )\d+", re.MULTILINE)


def write_parts(
    parts: Iterable[Iterable[Output]], stream: TextIO, format: Format, after_each: Callable[[int], object]
) -> int:
    """It gives the number of sentences left unparsed. `after_each` is told how many were just written."""
    notices, done = Notices(), 0
    for outputs in parts:
        before = done
        for output in outputs:
            notices.show(output.notices)
            stream.write(_renumbered(output.text, before) if format == Format.text else output.text)
            stream.flush()
            done += output.sentences
            after_each(output.sentences)
    return notices.skipped


def _renumbered(text: str, before: int) -> str:
    return _SENTENCE_NUMBER.sub(lambda number: str(before + int(number[0])), text)
