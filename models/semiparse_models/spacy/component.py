"""The component: which model it has, how it batches, and how it is scored and saved."""

from collections.abc import Callable, Iterable, Iterator, Sequence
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
from semiparse_models.spacy.documents import annotate
from semiparse_models.storage import layout
from semiparse_models.storage.folder import Networks, language_of, load_networks
from semiparse_models.storage.hub import find_lender, find_model
from semiparse_models.storage.layout import CARD, CONFIG, PARSING_FILES, SEGMENTER, WEIGHTS
from semiparse_models.storage.output import replacing

_LENDER = "segmenter"  # The subfolder for a borrowed one.
_SAVED = (*PARSING_FILES, CARD, f"{_LENDER}/{CONFIG}", f"{_LENDER}/{SEGMENTER}")
_MULTILINGUAL = ("xx", "mul")
_NORWEGIAN = {"no", "nb", "nn"}  # UD has one code for both written standards.

ErrorHandler = Callable[[str, Any, list[Doc], Exception], Any]


class Component:
    """The model is found on first use: `spacy.load` makes a component before it says where its files are."""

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
            yield from self._annotated(self._networks, batch)

    def set_error_handler(self, error_handler: ErrorHandler) -> None:
        self._error_handler = error_handler

    def get_error_handler(self) -> ErrorHandler:
        return self._error_handler

    def score(self, examples: Iterable[Example], **options: Any) -> dict[str, Any]:
        """Under the names that spaCy's own components use."""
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
        """The saved pipeline holds a copy of the model, so it needs neither its folder nor the Hub."""
        _write(self._files(), Path(path))

    def from_disk(self, path: str | Path, exclude: Iterable[str] = ()) -> Self:
        self._folder, self._serialized = Path(path).absolute(), None
        if (self._folder / _LENDER / SEGMENTER).is_file():
            self._lender = self._folder / _LENDER
        self._networks = self._load()
        return self

    def to_bytes(self, exclude: Iterable[str] = ()) -> bytes:
        return self._serialized or srsly.msgpack_dumps(self._files())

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
    def _lender(self) -> Path | None:
        return (lender := find_lender(self._segmenter)) and lender.absolute()

    @cached_property
    def _networks(self) -> Networks:
        return self._load()

    def _load(self) -> Networks:
        networks = load_networks(self._folder, self._device, self._lender)
        own, wanted = language_of(self._folder), self._language or _MULTILINGUAL[0]
        if own and wanted not in (own, *_MULTILINGUAL) and not {own, wanted} <= _NORWEGIAN:
            raise InputError(
                f"the model's language is {own!r}, and the pipeline's is {wanted!r}: name a model for "
                f'{wanted!r} in the config\'s "model", or start from spacy.blank({own!r})'
            )
        return networks

    def _files(self) -> dict[str, bytes]:
        if self._serialized:
            return srsly.msgpack_loads(self._serialized)
        layout.require_files(self._folder, CONFIG, WEIGHTS)
        own = layout.files_of(self._folder, *PARSING_FILES, CARD)
        paths = {path.relative_to(self._folder).as_posix(): path for path in own}
        if self._lender:
            paths |= {f"{_LENDER}/{name}": self._lender / name for name in (CONFIG, SEGMENTER)}
        return {name: path.read_bytes() for name, path in paths.items()}

    def _annotated(self, networks: Networks, docs: Sequence[Doc]) -> Sequence[Doc]:
        """Only a document that fails by itself goes to the error handler, and is dropped if that returns."""
        try:
            annotate(networks, docs, self._max_words)
            return docs
        except Exception as error:
            if len(docs) == 1:
                self._error_handler(self.name, self, list(docs), error)
                return []
        return [each for doc in docs for each in self._annotated(networks, [doc])]


def _label(token: Any, _: str) -> str:
    return token.dep_.lower()


def _write(files: dict[str, bytes], folder: Path) -> None:
    if strays := [name for name in files if not any(_is_named(name, pattern) for pattern in _SAVED)]:
        raise InputError(f"{strays[0]!r} is not a file of a semiparse model")
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with replacing(folder / name) as partial:
            partial.write_bytes(content)
    for old in layout.files_of(folder, *_SAVED):
        if old.relative_to(folder).as_posix() not in files:
            old.unlink()


def _is_named(name: str, pattern: str) -> bool:
    return Path("/", name).match(f"/{pattern}") and not Path(name).anchor and ".." not in Path(name).parts
