"""The component: which model it has, how it batches, and how it is saved."""

import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Self

import torch
from spacy.tokens import Doc
from spacy.util import minibatch

from semiparse_models.errors import InputError
from semiparse_models.spacy.documents import annotate
from semiparse_models.storage.folder import Networks, load_networks
from semiparse_models.storage.hub import find_model
from semiparse_models.storage.layout import CARD, CONFIG, PARSING_FILES, WEIGHTS, files_of, require_files


class Component:
    """The model is found on first use: `spacy.load` makes a component before it says where its files are."""

    def __init__(self, model: str | Path | None, device: str, max_words: int) -> None:
        if max_words < 1:
            raise InputError("max_words must be at least 1")
        self._model, self._device, self._max_words = model, device, max_words
        self._process = os.getpid()

    def __call__(self, doc: Doc) -> Doc:
        self._annotate([doc])
        return doc

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            self._annotate(batch)
            yield from batch

    def to_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> None:
        """The saved pipeline holds a copy of the model, so it needs neither its folder nor the Hub."""
        source, target = self._folder, Path(path)
        require_files(source, CONFIG, WEIGHTS)
        target.mkdir(parents=True, exist_ok=True)
        if target.samefile(source):
            return
        for old in files_of(target, *PARSING_FILES, CARD):
            old.unlink()
        for file in files_of(source, *PARSING_FILES, CARD):
            (copy := target / file.relative_to(source)).parent.mkdir(exist_ok=True)
            shutil.copyfile(file, copy)

    def from_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> Self:
        self._folder = Path(path).absolute()
        self._networks = load_networks(self._folder, self._device)
        return self

    @cached_property
    def _folder(self) -> Path:
        return find_model(self._model).absolute()

    @cached_property
    def _networks(self) -> Networks:
        return load_networks(self._folder, self._device)

    def _annotate(self, docs: Sequence[Doc]) -> None:
        if self._process != os.getpid():
            # With `n_process` spaCy forks, and a child that called on its parent's threads would hang.
            torch.set_num_threads(1)
        annotate(self._networks, docs, self._max_words)
