"""Warnings about sentences. They are values until they are shown, so that a worker can send them back."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

logger = logging.getLogger(__name__)


class Notice(NamedTuple):
    place: str
    message: str
    skipped: bool = False
    """Whether a sentence went unparsed. Each of those is named, and any other message only once."""


class Notices:
    """Those of one file."""

    def __init__(self) -> None:
        self.skipped = 0
        self._said: set[str] = set()

    def show(self, notices: Iterable[Notice]) -> None:
        for place, message, skipped in notices:
            if skipped or message not in self._said:
                logger.warning("%s: %s", place, message)
            self._said.add(message)
            self.skipped += skipped
