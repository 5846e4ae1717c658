"""The spaCy component: model loading, batching, scoring and serialization."""

import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import srsly
from spacy.scorer import Scorer
from spacy.tokens import Doc
from spacy.training import Example
from spacy.util import minibatch, raise_error

from semiparse_models.errors import InputError
from semiparse_models.files.writing import atomic_write
from semiparse_models.spacy.documents import annotate
from semiparse_models.storage.folder import (
    CARD,
    CONFIG,
    PARSING_FILES,
    SEGMENTER,
    WEIGHTS,
    files_of,
    find_model,
    find_segmenter,
    require_files,
)
from semiparse_models.storage.serialization import Networks, load_config, load_networks

_SEGMENTER_FOLDER = "segmenter"  # The subfolder that holds a borrowed segmenter.
_SAVED = (*PARSING_FILES, CARD, f"{_SEGMENTER_FOLDER}/{CONFIG}", f"{_SEGMENTER_FOLDER}/{SEGMENTER}")
_MULTILINGUAL = ("xx", "mul")
_NORWEGIAN = {"no", "nb", "nn"}  # UD has one code for both written standards.

ErrorHandler = Callable[[str, Any, list[Doc], Exception], Any]


class Component:
    """The model is loaded on first use, because `spacy.load` creates a component before `from_disk`."""

    def __init__(
        self,
        name: str,
        language: str | None,
        model: str | None,
        segmenter: str | None,
        device: str,
        max_words: int,
    ) -> None:
        if max_words < 1:
            raise InputError("max_words must be at least 1")
        self.name, self._language = name, language
        self._model, self._segmenter, self._device, self._max_words = model, segmenter, device, max_words
        self._error_handler: ErrorHandler = raise_error
        self._serialized: bytes | None = None  # If the model came as bytes, and so has no folder.

    def __call__(self, doc: Doc) -> Doc:
        annotate(self._networks, [doc], self._max_words)
        return doc

    def pipe(self, docs: Iterable[Doc], batch_size: int = 256) -> Iterator[Doc]:
        for batch in minibatch(docs, batch_size):
            yield from self._annotate_batch(self._networks, batch)

    def set_error_handler(self, error_handler: ErrorHandler) -> None:
        self._error_handler = error_handler

    def get_error_handler(self) -> ErrorHandler:
        return self._error_handler

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, Any]:
        """Score examples, with the metric names of spaCy's own components."""
        examples = list(examples)
        scores = Scorer.score_spans(
            examples, "sents", has_annotation=lambda doc: doc.has_annotation("SENT_START")
        )
        del scores["sents_per_type"]
        scores |= Scorer.score_deps(examples, "dep", getter=_label, ignore_labels=("p", "punct"))
        for attribute in ("pos", "tag", "lemma"):
            scores |= Scorer.score_token_attr(examples, attribute)
        return scores | Scorer.score_token_attr(examples, "morph", getter=lambda token, _: token.morph.key)

    def to_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> None:
        """Save a copy of the model, so that the pipeline needs neither the original folder nor the Hub."""
        _write(srsly.msgpack_loads(self._serialized) if self._serialized else self._files(), Path(path))

    def from_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> Self:
        self._folder, self._serialized = Path(path).absolute(), None
        if (self._folder / _SEGMENTER_FOLDER / SEGMENTER).is_file():
            self._segmenter_folder = self._folder / _SEGMENTER_FOLDER
        self._networks = self._load()
        return self

    def to_bytes(self, exclude: Iterable[str] = ()) -> bytes:
        if self._serialized:
            return self._serialized
        return srsly.msgpack_dumps({name: path.read_bytes() for name, path in self._files().items()})

    def from_bytes(self, data: bytes, exclude: Iterable[str] = ()) -> Self:
        with TemporaryDirectory() as folder:
            _write(srsly.msgpack_loads(data), Path(folder))
            self.from_disk(folder)
        self._serialized = data
        return self

    @cached_property
    def _folder(self) -> Path:
        return find_model(self._model).absolute()

    @cached_property
    def _segmenter_folder(self) -> Path | None:
        return (segmenter_folder := find_segmenter(self._segmenter)) and segmenter_folder.absolute()

    @cached_property
    def _networks(self) -> Networks:
        return self._load()

    def _load(self) -> Networks:
        networks = load_networks(self._folder, self._device, self._segmenter_folder)
        language, wanted = load_config(self._folder).language, self._language or _MULTILINGUAL[0]
        if language and wanted not in (language, *_MULTILINGUAL) and not {language, wanted} <= _NORWEGIAN:
            raise InputError(
                f"the model's language is {language!r}, and the pipeline's is {wanted!r}: name a model for "
                f'{wanted!r} in the config\'s "model", or start from spacy.blank({language!r})'
            )
        return networks

    def _files(self) -> dict[str, Path]:
        """The model's files, by their names in a saved pipeline."""
        require_files(self._folder, CONFIG, WEIGHTS)
        paths = files_of(self._folder, *PARSING_FILES, CARD)
        files = {path.relative_to(self._folder).as_posix(): path for path in paths}
        if self._segmenter_folder:
            files |= {
                f"{_SEGMENTER_FOLDER}/{name}": self._segmenter_folder / name for name in (CONFIG, SEGMENTER)
            }
        return files

    def _annotate_batch(self, networks: Networks, docs: Sequence[Doc]) -> Sequence[Doc]:
        """If the batch fails, retry each document alone, and pass those that fail to the error handler."""
        try:
            annotate(networks, docs, self._max_words)
            return docs
        except Exception as error:
            if len(docs) == 1:
                self._error_handler(self.name, self, list(docs), error)
                return []
        return [each for doc in docs for each in self._annotate_batch(networks, [doc])]


def _label(token: Any, _: str) -> str:
    return token.dep_.lower()


def _write(files: Mapping[str, bytes | Path], folder: Path) -> None:
    """Make `folder` hold these files, given by content or by path, and no other file of a model."""
    if unexpected := [name for name in files if not any(_matches(name, pattern) for pattern in _SAVED)]:
        raise InputError(f"{unexpected[0]!r} is not a file of a semiparse model")
    for name, content in files.items():
        target = folder / name
        if isinstance(content, Path) and target.exists() and target.samefile(content):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        with atomic_write(target) as partial:
            if isinstance(content, Path):
                shutil.copyfile(content, partial)
            else:
                partial.write_bytes(content)
    for old in files_of(folder, *_SAVED):
        if old.relative_to(folder).as_posix() not in files:
            old.unlink()


def _matches(name: str, pattern: str) -> bool:
    return Path("/", name).match(f"/{pattern}") and not Path(name).anchor and ".." not in Path(name).parts
