"""Parses many files into an output folder, whose ledger lets an interrupted run resume."""

import hashlib
import json
import logging
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict
from enum import Enum, auto
from functools import partial
from pathlib import Path

from semiparse_models.console import console, progress_bar
from semiparse_models.corpus.job import Executor, Job, ShardOutput
from semiparse_models.corpus.launcher import Launcher
from semiparse_models.corpus.shards import ShardWriter, read_shards, relative_names
from semiparse_models.errors import InputError, describe_error
from semiparse_models.files.lock import lock_folder
from semiparse_models.files.writing import atomic_write, open_text, remove_partial_files
from semiparse_models.storage.folder import file_digest

logger = logging.getLogger(__name__)


LEDGER = ".semiparse.jsonl"
_LEDGER_VERSION = 1


class OutputStatus(Enum):
    """Whether an output must be written, is up to date, or was written or edited by someone else."""

    PENDING = auto()
    FINISHED = auto()
    FOREIGN = auto()


class Ledger:
    """An append-only record of the folder's outputs. Each line is added just before its file is renamed."""

    def __init__(self, folder: Path, job: Job, model_fingerprint: str) -> None:
        self._folder, self._settings = folder, json.dumps([asdict(job), model_fingerprint], sort_keys=True)
        self._written: dict[str, list[tuple[str, str]]] = defaultdict(list)
        lines = (folder / LEDGER).read_bytes().splitlines(keepends=True) if (folder / LEDGER).exists() else []
        if lines and not lines[-1].endswith(b"\n"):  # A kill may cut a line short.
            self._append_line("")
        for line in lines:
            with suppress(ValueError, KeyError, TypeError):
                if (entry := json.loads(line))["version"] == _LEDGER_VERSION:
                    self._written[entry["name"]].append((entry["origin"], entry["sha256"]))

    def origin(self, source: Path) -> str:
        """A digest of the input file, the model and the options."""
        return hashlib.sha256((self._settings + file_digest(source)).encode()).hexdigest()

    def status(self, name: str, origin: str) -> OutputStatus:
        if not (target := self._folder / name).exists():
            return OutputStatus.PENDING
        written, content = self._written[name], file_digest(target)
        if origins := {recorded for recorded, digest in written if digest == content}:
            return OutputStatus.FINISHED if origin in origins else OutputStatus.PENDING
        # An output that was corrected by hand is still finished, as long as nothing else has changed.
        return OutputStatus.FINISHED if written and written[-1][0] == origin else OutputStatus.FOREIGN

    def add(self, name: str, origin: str, output: Path) -> None:
        entry = {"version": _LEDGER_VERSION, "name": name, "origin": origin, "sha256": file_digest(output)}
        self._append_line(json.dumps(entry))

    def _append_line(self, text: str) -> None:
        with open(self._folder / LEDGER, "a", encoding="utf-8") as file:
            file.write(text + "\n")


class FolderRun:
    """One run over many files. A file that cannot be parsed is reported, and the run continues."""

    def __init__(
        self, inputs: Sequence[Path], patterns: Sequence[str], target: Path, job: Job, overwrite: bool
    ) -> None:
        """Inside a folder, only the files that match one of `patterns` are parsed, if there are any."""
        self._source, names = relative_names(inputs)
        self._inputs, self._patterns = [self._source / name for name in names], patterns
        self._target, self._job, self._overwrite = target, job, overwrite
        self.parsed = self.finished_before = self.failed = self.skipped_sentences = 0

    def run(self, launcher: Launcher) -> None:
        names = self._names()
        with lock_folder(self._target, "parsing"):
            for folder in {(self._target / name).parent for name in names}:
                remove_partial_files(folder)
            ledger = Ledger(self._target, self._job, launcher.fingerprint)
            if origins := dict(self._pending(names, ledger)):
                with launcher.start() as executor:
                    self._parse(origins, executor, ledger)
        logger.info(
            "files: %d parsed, %d finished before, %d failed", self.parsed, self.finished_before, self.failed
        )

    def _names(self) -> list[str]:
        if self._source.resolve().is_relative_to(self._target.resolve()):
            raise InputError(
                f"{self._target} holds the input, so the outputs could overwrite it: choose another --output"
            )
        paths = (
            path
            for given in self._inputs
            for path in (self._files(given, set()) if given.is_dir() else [given])
        )
        names = list(dict.fromkeys(path.relative_to(self._source).as_posix() for path in paths))
        if not names and not self.failed:
            matching = f" that match {' or '.join(self._patterns)}" if self._patterns else ""
            raise InputError(f"{self._source} has no files to parse{matching}")
        return names

    def _files(self, folder: Path, ancestors: set[Path]) -> Iterator[Path]:
        """List files recursively, following links but not cycles. Skip hidden names and output folders."""
        if (real := folder.resolve()) in ancestors or real == self._target.resolve():
            return
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            self._report(error)
            return
        for path in paths:
            if os.path.isfile(path / LEDGER):
                logger.info("%s is skipped, because it is an output folder of parse", path)
            elif path.is_dir():
                yield from self._files(path, ancestors | {real})
            elif self._patterns and not any(map(path.match, self._patterns)):
                continue
            elif path.is_file():
                yield path
            else:
                self._report(InputError(f"{path} is neither a file nor a folder"))

    def _pending(self, names: Sequence[str], ledger: Ledger) -> Iterator[tuple[str, str]]:
        inputs = {os.path.realpath(self._source / name) for name in names}
        for name in names:
            try:
                if os.path.realpath(self._target / name) in inputs:
                    raise InputError(
                        f"{self._target / name} is an input too, through a link: choose another --output"
                    )
                origin = ledger.origin(self._source / name)
                status = self._status(name, origin, ledger)
            except (InputError, OSError) as error:
                self._report(error)
                continue
            self.finished_before += status == OutputStatus.FINISHED
            if status == OutputStatus.PENDING:
                yield name, origin

    def _status(self, name: str, origin: str, ledger: Ledger) -> OutputStatus:
        status = OutputStatus.PENDING if self._overwrite else ledger.status(name, origin)
        if status == OutputStatus.FOREIGN:
            raise InputError(
                f"{self._target / name} was edited or not written by parse, so it is kept: "
                "move it, or give --overwrite"
            )
        return status

    def _parse(self, origins: dict[str, str], executor: Executor, ledger: Ledger) -> None:
        files = (read_shards(self._source / name, self._job, name) for name in origins)
        with progress_bar("sentences") as bar:
            task = bar.add_task("parsing", total=None)
            for number, (name, shards) in enumerate(zip(origins, executor.run(files), strict=True), 1):
                bar.update(task, description=(count := f"file {number:,} of {len(origins):,}"))
                try:
                    self._write(name, origins[name], shards, ledger, partial(bar.advance, task))
                except (InputError, OSError) as error:
                    self._report(error)
                    continue
                self.parsed += 1
                if not console.is_terminal:  # A log has no bar.
                    logger.info("%s: %s", count, self._target / name)

    def _write(
        self,
        name: str,
        origin: str,
        shards: Iterable[Iterable[ShardOutput]],
        ledger: Ledger,
        advance: Callable[[int], None],
    ) -> None:
        (target := self._target / name).parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as unfinished:
            with open(unfinished, "wb") as raw, open_text(raw) as stream:
                (writer := ShardWriter(stream, self._job.format, advance)).write(shards, name)
            self.skipped_sentences += writer.skipped
            self._status(name, origin, ledger)  # Again: someone may have edited it since the run began.
            ledger.add(name, origin, unfinished)

    def _report(self, error: InputError | OSError) -> None:
        logger.error("%s", describe_error(error))
        self.failed += 1
