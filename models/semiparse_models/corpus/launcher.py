"""Chooses the executor for a job, and imports only what that needs: PyTorch, or Dask for a cluster."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

from semiparse_models.corpus.job import Executor, Job
from semiparse_models.corpus.worker import RemoteJob
from semiparse_models.errors import InputError, log_warnings
from semiparse_models.storage.folder import find_model, find_segmenter, fingerprint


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
        return fingerprint(self._folder, self._segmenter_folder)

    @contextmanager
    def start(self) -> Iterator[Executor]:
        # oneDNN caches an LSTM kernel for each batch shape. Its default of 1,024 kernels takes 200 MB.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "64")
        on_cluster = self.workers or self.scheduler
        with self._cluster_executor() if on_cluster else self._local_executor() as executor:
            log_warnings(executor.warnings())
            yield executor

    @cached_property
    def _folder(self) -> Path:
        return find_model(self.model)

    @cached_property
    def _segmenter_folder(self) -> Path | None:
        return find_segmenter(self.segmenter)

    def _local_executor(self) -> AbstractContextManager[Executor]:
        # Resolved first, so that a bad name is reported without waiting for PyTorch.
        folder, segmenter_folder = self._folder, self._segmenter_folder
        from semiparse_models.corpus.local import LocalExecutor
        from semiparse_models.storage.serialization import load_networks

        return nullcontext(LocalExecutor(load_networks(folder, self.device, segmenter_folder), self.job))

    def _cluster_executor(self) -> AbstractContextManager[Executor]:
        from semiparse_models.corpus.cluster import cluster_executor

        model = self._remote_name(self.model, self._folder)
        segmenter = self._remote_name(self.segmenter, self._segmenter_folder)
        job = RemoteJob(self.job, model, segmenter, self.fingerprint, self.device)
        return cluster_executor(job, self.workers, self.scheduler, self.host)

    def _remote_name(self, name: str | None, folder: Path | None) -> str | None:
        """How a worker finds a model: by absolute path, or by name if it is built in or on the Hub."""
        return str(folder.absolute()) if name and folder and (self.workers or os.path.exists(name)) else name
