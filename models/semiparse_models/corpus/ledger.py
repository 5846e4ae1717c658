"""What an output folder remembers, so that a second run neither repeats work nor overwrites anyone's."""

import hashlib
import json
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from enum import Enum, auto
from pathlib import Path

from semiparse_models.corpus.job import Job
from semiparse_models.storage.layout import digest

LEDGER = ".semiparse.jsonl"
_VERSION = 1


class Standing(Enum):
    TO_DO = auto()
    FINISHED = auto()
    SOMEONE_ELSES = auto()


class Ledger:
    """A line is added just before each output takes its name, and none is ever changed."""

    def __init__(self, folder: Path, job: Job, model_fingerprint: str) -> None:
        self._folder, self._settings = folder, json.dumps([asdict(job), model_fingerprint], sort_keys=True)
        self._written: dict[str, list[tuple[str, str]]] = defaultdict(list)
        lines = (folder / LEDGER).read_bytes().splitlines(keepends=True) if (folder / LEDGER).exists() else []
        if lines and not lines[-1].endswith(b"\n"):  # A kill may cut a line short.
            self._append_line("")
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                if (entry := json.loads(line))["version"] == _VERSION:
                    self._written[entry["name"]].append((entry["origin"], entry["sha256"]))

    def origin(self, source: Path) -> str:
        """One digest of the input, the model and the options."""
        return hashlib.sha256((self._settings + digest(source)).encode()).hexdigest()

    def standing(self, name: str, origin: str) -> Standing:
        if not (target := self._folder / name).exists():
            return Standing.TO_DO
        written, content = self._written[name], digest(target)
        if origins := {each for each, its_content in written if its_content == content}:
            return Standing.FINISHED if origin in origins else Standing.TO_DO
        # An output that was corrected by hand is still finished, as long as nothing else has changed.
        return Standing.FINISHED if written and written[-1][0] == origin else Standing.SOMEONE_ELSES

    def add(self, name: str, origin: str, output: Path) -> None:
        entry = {"version": _VERSION, "name": name, "origin": origin, "sha256": digest(output)}
        self._append_line(json.dumps(entry))

    def _append_line(self, text: str) -> None:
        with open(self._folder / LEDGER, "a", encoding="utf-8") as file:
            file.write(text + "\n")
