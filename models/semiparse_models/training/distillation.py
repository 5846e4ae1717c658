"""Distillation: a teacher parses unlabelled text, and its trees join the training set."""

import hashlib
import logging
import re
import time
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate import Accelerator
from accelerate.utils import gather_object
from torch import Tensor

from semiparse_models import limits
from semiparse_models.console import progress_bar
from semiparse_models.corpus.job import Format, Job, Shard
from semiparse_models.corpus.local import LocalExecutor
from semiparse_models.corpus.shards import read_shards
from semiparse_models.errors import InputError
from semiparse_models.network.vocabulary import Vocabulary, require_known_tagset
from semiparse_models.parsing.options import Options
from semiparse_models.recipes.schema import Recipe
from semiparse_models.storage.folder import CONFIG, TEACHER_PARSES, WEIGHTS, fingerprint, require_files
from semiparse_models.storage.serialization import load_config, load_networks, load_tensors, save_tensors
from semiparse_models.training.examples import Example, exceeded_limit, make_example
from semiparse_models.treebank.conll import read_conll
from semiparse_models.treebank.sentence import HEAD, UPOS, XPOS, Sentence

logger = logging.getLogger(__name__)

_PARSES_VERSION = 1
_CONLL_LINE = re.compile(r"1(\t[^\t]*){7}")
_MOST_UNKNOWN_LABELS = 0.5  # As a share of the teacher's words.


class Teacher:
    """The model that `--teacher` names, and the text that it parses. Its folder is never written to."""

    def __init__(
        self,
        name: str,
        folder: Path,
        segmenter_folder: Path | None,
        files: Sequence[Path],
        format: Format,
        encoding: str | None,
    ) -> None:
        require_files(folder, CONFIG, WEIGHTS)
        self.name, self.folder, self.segmenter_folder, self.files = name, folder, segmenter_folder, files
        config = load_config(folder)
        if config.recipe.tags and format != Format.conllu:
            raise InputError(
                f"the teacher {name} reads tags, so it needs tagged text: give --unlabelled-format conllu"
            )
        self._columns = config.vocabulary.columns
        self._job = Job(format, Options(tag=bool(self._columns)), encoding=encoding)
        self._shards = list(self._read_shards())
        digest = hashlib.sha256(f"{fingerprint(folder, segmenter_folder)} {format}".encode())
        for shard in self._shards:
            digest.update("\n".join([*shard.lines, "\0"]).encode())
        self.origin = digest.hexdigest()  # Of all that the parses depend on.

    @property
    def folders(self) -> list[Path]:
        return [self.folder, *filter(None, [self.segmenter_folder])]

    def examples(
        self,
        recipe: Recipe,
        vocabulary: Vocabulary,
        known: Sequence[Sentence],
        output: Path,
        accelerator: Accelerator,
    ) -> list[Example]:
        """The teacher's parses, without those that repeat a `known` sentence or are too long."""
        if recipe.tags and self._job.format != Format.conllu and {UPOS, XPOS}.isdisjoint(self._columns):
            raise InputError(
                f"the recipe reads tags, but the teacher {self.name} predicts none: set tags = false"
            )
        seen, examples = {tuple(sentence.words) for sentence in known}, []
        columns = frozenset(self._columns).intersection(vocabulary.columns)
        for shard, text in zip(self._shards, self._parses(recipe, output, accelerator), strict=True):
            for sentence in read_conll(text.split("\n"), shard.source, columns=shard.columns):
                if (
                    tuple(sentence.words) in seen
                    or exceeded_limit(sentence, recipe)
                    or sentence.is_blank(HEAD)
                ):
                    continue
                annotated = (
                    columns.intersection(sentence.columns.names) if sentence.columns.is_declared else columns
                )
                examples.append(replace(make_example(sentence, recipe.is_projective), annotated=annotated))
        if not examples:
            raise InputError(f"{self._shards[0].source}: there is no new sentence for the teacher to parse")
        if recipe.tags:
            require_known_tagset([example.sentence for example in examples], vocabulary)
        self._check_labels(examples, vocabulary)
        return examples

    def _read_shards(self) -> Iterator[Shard]:
        characters, format = 0, self._job.format
        for shard in (shard for path in self.files for shard in read_shards(path, self._job)):
            lines = []
            for number, line in enumerate(shard.lines, shard.first_line):
                if (characters := characters + len(line) + 1) > limits.UNLABELLED_CHARACTERS:
                    raise InputError(
                        f"{shard.source}: the unlabelled text is over the limit of "
                        f"{limits.UNLABELLED_CHARACTERS:,} characters"
                    )
                if format != Format.conllu and _CONLL_LINE.match(line):
                    raise InputError(
                        f"{shard.source}, line {number}: this is a line of a treebank, and not of text: "
                        "give --unlabelled-format conllu"
                    )
                lines.append(line)
            yield replace(shard, lines=lines, is_stream=False)

    def _parses(self, recipe: Recipe, output: Path, accelerator: Accelerator) -> Iterator[str]:
        """The CoNLL-U of each shard. The processes share the work, and the main one saves it as it goes."""
        shards, path = self._shards, output / TEACHER_PARSES
        note = {"version": _PARSES_VERSION, "origin": self.origin}
        parses = _stored_parses(path, note)
        if pending := [index for index in range(len(shards)) if str(index) not in parses]:
            networks = load_networks(self.folder, accelerator.device, self.segmenter_folder)
            embedder = networks.model.encoder.embedder  # As in training, only it has mixed precision.
            embedder.forward = accelerator.autocast()(embedder.forward)  # type: ignore[method-assign]
            executor = LocalExecutor(networks, self._job)
            accelerator.wait_for_everyone()  # Every process has read the file before one changes it.
            if accelerator.is_main_process:  # At once, as it shows `--resume` that a run has begun.
                save_tensors(path, parses, note)
            saved = time.monotonic()
            with progress_bar(f"of {len(pending):,} parts", accelerator.is_local_main_process) as bar:
                task = bar.add_task("teacher", total=len(pending))
                while pending:
                    now, pending = pending[: accelerator.num_processes], pending[accelerator.num_processes :]
                    own = now[accelerator.process_index :][:1]
                    parses |= gather_object([(str(index), _parse(executor, shards[index])) for index in own])
                    bar.advance(task, len(now))
                    is_due = (
                        not pending or time.monotonic() - saved >= 60 * recipe.training.checkpoint_minutes
                    )
                    if is_due and accelerator.is_main_process:
                        save_tensors(path, parses, note)
                        saved = time.monotonic()
        return (zlib.decompress(parses[str(index)].numpy().data).decode() for index in range(len(shards)))

    def _check_labels(self, examples: Sequence[Example], vocabulary: Vocabulary) -> None:
        labels, known = (
            [label for each in examples for label in each.sentence.labels],
            set(vocabulary.classes),
        )
        logger.info("%d more sentences and %d words were parsed by %s", len(examples), len(labels), self.name)
        if unknown := [label for label in labels if label not in known]:
            message = (
                f"{len(unknown) / len(labels):.1%} of the teacher's words have labels that the treebank "
                f"lacks ({', '.join(sorted(set(unknown))[:5])})"
            )
            if len(unknown) > _MOST_UNKNOWN_LABELS * len(labels):
                raise InputError(f"{message}: train the teacher on the same treebank")
            logger.warning("%s, and only their heads are learnt", message)


def _stored_parses(path: Path, note: dict[str, Any]) -> dict[str, Tensor]:
    """The parses that an interrupted run with the same note saved. A damaged file only costs time."""
    with suppress(InputError, FileNotFoundError):
        parses, stored_note = load_tensors(path)
        if stored_note == note:
            return parses
    return {}


def _parse(executor: LocalExecutor, shard: Shard) -> Tensor:
    text = "".join(output.text for output in executor.outputs(shard))
    return torch.from_numpy(np.frombuffer(zlib.compress(text.encode()), np.uint8).copy())


def share_of_epoch(examples: Sequence[Example], epoch: int, recipe: Recipe) -> list[Example]:
    """An epoch's share of the teacher's examples. None comes twice before all have come once."""
    size = len(examples)
    start, stop = (round(each * recipe.training.unlabelled_share * size) for each in (epoch - 1, epoch))
    if start == stop:
        return []
    passes = range(start // size, (stop - 1) // size + 1)
    order = np.concatenate(
        [np.random.default_rng([recipe.seed, 0, each]).permutation(size) for each in passes]
    )
    return [examples[index] for index in order[start % size :][: stop - start]]
