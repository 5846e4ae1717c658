"""Parsing each of many files into a file of the same name below one folder."""

import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from semiparse_models.console import console, progress_bar
from semiparse_models.corpus.job import Converter, Job, Output
from semiparse_models.corpus.launcher import Launcher
from semiparse_models.corpus.ledger import LEDGER, Ledger, Standing
from semiparse_models.corpus.parts import names_of, parts_of_file
from semiparse_models.corpus.writing import Writer
from semiparse_models.errors import InputError, describe_fault
from semiparse_models.storage.lock import locked
from semiparse_models.storage.output import open_text, remove_partials, replacing

logger = logging.getLogger(__name__)


class FolderRun:
    """A file that cannot be parsed is reported and counted, and the rest go on."""

    def __init__(
        self, inputs: Sequence[Path], patterns: Sequence[str], target: Path, job: Job, overwrite: bool
    ) -> None:
        """Inside a folder, only the files that match one of `patterns` are parsed, if there are any."""
        self._source, names = names_of(inputs)
        self._inputs, self._patterns = [self._source / name for name in names], patterns
        self._target, self._job, self._overwrite = target, job, overwrite
        self.parsed = self.finished_before = self.failed = self.skipped_sentences = 0

    def run(self, launcher: Launcher) -> None:
        names = self._names()
        with locked(self._target, "parsing"):
            for folder in {(self._target / name).parent for name in names}:
                remove_partials(folder)
            ledger = Ledger(self._target, self._job, launcher.fingerprint)
            if origins := dict(self._to_do(names, ledger)):
                with launcher.start() as converter:
                    self._parse(origins, converter, ledger)
        logger.info(
            "files: %d parsed, %d finished before, %d failed", self.parsed, self.finished_before, self.failed
        )

    def _names(self) -> list[str]:
        if self._source.resolve().is_relative_to(self._target.resolve()):
            raise InputError(
                f"{self._target} holds the input, whose names the outputs take: choose another --output"
            )
        paths = (
            path for each in self._inputs for path in (self._files(each, set()) if each.is_dir() else [each])
        )
        names = list(dict.fromkeys(path.relative_to(self._source).as_posix() for path in paths))
        if not names and not self.failed:
            matching = f" that match {' or '.join(self._patterns)}" if self._patterns else ""
            raise InputError(f"{self._source} has no files to parse{matching}")
        return names

    def _files(self, folder: Path, above: set[Path]) -> Iterator[Path]:
        """Links are followed, but not in a circle. Hidden names and output folders are passed over."""
        if (real := folder.resolve()) in above or real == self._target.resolve():
            return
        try:
            paths = sorted(path for path in folder.iterdir() if not path.name.startswith("."))
        except OSError as error:
            self._report(error)
            return
        for path in paths:
            if os.path.isfile(path / LEDGER):
                logger.info("%s is passed over, as parse wrote it", path)
            elif path.is_dir():
                yield from self._files(path, above | {real})
            elif self._patterns and not any(map(path.match, self._patterns)):
                continue
            elif path.is_file():
                yield path
            else:
                self._report(InputError(f"{path} is neither a file nor a folder"))

    def _to_do(self, names: Sequence[str], ledger: Ledger) -> Iterator[tuple[str, str]]:
        inputs = {os.path.realpath(self._source / name) for name in names}
        for name in names:
            try:
                if os.path.realpath(self._target / name) in inputs:
                    raise InputError(
                        f"{self._target / name} is an input too, by a link: choose another --output"
                    )
                origin = ledger.origin(self._source / name)
                standing = self._standing(name, origin, ledger)
            except (InputError, OSError) as error:
                self._report(error)
                continue
            self.finished_before += standing == Standing.FINISHED
            if standing == Standing.TO_DO:
                yield name, origin

    def _standing(self, name: str, origin: str, ledger: Ledger) -> Standing:
        standing = Standing.TO_DO if self._overwrite else ledger.standing(name, origin)
        if standing == Standing.SOMEONE_ELSES:
            raise InputError(
                f"{self._target / name} is not as parse left it, so it is kept: move it, or give --overwrite"
            )
        return standing

    def _parse(self, origins: dict[str, str], converter: Converter, ledger: Ledger) -> None:
        files = (parts_of_file(self._source / name, self._job, name) for name in origins)
        with progress_bar("sentences") as bar:
            task = bar.add_task("parsing", total=None)
            for number, (name, parts) in enumerate(zip(origins, converter.convert(files), strict=True), 1):
                bar.update(task, description=(count := f"file {number:,} of {len(origins):,}"))
                try:
                    self._write(name, origins[name], parts, ledger, partial(bar.advance, task))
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
        parts: Iterable[Iterable[Output]],
        ledger: Ledger,
        advance: Callable[[int], None],
    ) -> None:
        (target := self._target / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(target) as unfinished:
            with open(unfinished, "wb") as raw, open_text(raw) as stream:
                (writer := Writer(stream, self._job.format, advance)).write(parts, name)
            self.skipped_sentences += writer.skipped
            self._standing(name, origin, ledger)  # Again: someone may have edited it since the run began.
            ledger.add(name, origin, unfinished)

    def _report(self, error: InputError | OSError) -> None:
        logger.error("%s", describe_fault(error))
        self.failed += 1
