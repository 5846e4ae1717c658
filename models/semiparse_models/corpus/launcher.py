"""Choosing where a job runs, and loading only what that takes: PyTorch here, or Dask."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from semiparse_models.corpus.job import Converter, Job
from semiparse_models.corpus.worker import Order
from semiparse_models.errors import InputError
from semiparse_models.storage import layout
from semiparse_models.storage.hub import find_lender, find_model

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Launcher:
    job: Job
    model: str | None = None
    segmenter: str | None = None
    device: str | None = None
    workers: int | None = None
    host: str | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise InputError("give --workers or --scheduler, not both")
        if self.host and not self.workers:
            raise InputError("--host is for the cluster that --workers starts")
        if (self.workers or self.scheduler) and not find_spec("distributed"):
            raise InputError("--workers and --scheduler need Dask: in a clone, run pip install '.[dask]'")

    @cached_property
    def fingerprint(self) -> str:
        return layout.fingerprint(self._folder, self._lender)

    @contextmanager
    def start(self) -> Iterator[Converter]:
        # oneDNN keeps an LSTM kernel for each shape of batch. Its usual 1,024 would creep up to 200 MB.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
        with self._on_a_cluster() if self.workers or self.scheduler else self._here() as converter:
            for warning in converter.warnings():
                logger.warning("%s", warning)
            yield converter

    @cached_property
    def _folder(self) -> Path:
        return find_model(self.model)

    @cached_property
    def _lender(self) -> Path | None:
        return find_lender(self.segmenter)

    def _here(self) -> AbstractContextManager[Converter]:
        from semiparse_models.corpus.conversion import LocalConverter
        from semiparse_models.storage.folder import load_networks

        return nullcontext(LocalConverter(load_networks(self._folder, self.device, self._lender), self.job))

    def _on_a_cluster(self) -> AbstractContextManager[Converter]:
        from semiparse_models.corpus.cluster import on_a_cluster

        model, segmenter = (
            self._name_there(self.model, self._folder),
            self._name_there(self.segmenter, self._lender),
        )
        order = Order(self.job, model, segmenter, self.fingerprint, self.device)
        return on_a_cluster(order, self.workers, self.scheduler, self.host)

    def _name_there(self, name: str | None, folder: Path | None) -> str | None:
        """Another machine has its own working folder, its own built-in model and its own downloads."""
        return str(folder.absolute()) if name and folder and (self.workers or os.path.exists(name)) else name
