"""The tasks that a Dask worker runs. The client imports this too, so PyTorch is imported only inside them."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from semiparse_models.corpus.job import Job, Shard, ShardOutput
from semiparse_models.errors import InputError
from semiparse_models.storage.folder import find_model, find_segmenter, fingerprint

if TYPE_CHECKING:
    from semiparse_models.corpus.local import LocalExecutor
    from semiparse_models.storage.serialization import Networks

_CACHED_MODELS = 2
_loading = threading.Lock()


@dataclass(frozen=True)
class RemoteJob:
    """A job, with what a worker needs to load the same model as the client."""

    job: Job
    model: str | None
    """A path or a Hub name, which each worker resolves for itself."""
    segmenter: str | None
    fingerprint: str
    device: str | None

    def warnings(self) -> list[str]:
        return self._executor().warnings()

    def outputs(self, shard: Shard, text: str) -> list[ShardOutput]:
        """Parse a shard. Its lines are sent as one string, because Dask inspects every item of a list."""
        return list(self._executor().outputs(replace(shard, lines=text.split("\n"))))

    def _executor(self) -> "LocalExecutor":

        from semiparse_models.corpus.local import LocalExecutor

        with _loading:  # A worker's threads share one model.
            return LocalExecutor(_load(self.model, self.segmenter, self.fingerprint, self.device), self.job)


@lru_cache(_CACHED_MODELS)
def _load(model: str | None, segmenter: str | None, expected: str, device: str | None) -> "Networks":

    from semiparse_models.storage.serialization import load_networks

    try:
        folder, segmenter_folder = find_model(model), find_segmenter(segmenter)
        if fingerprint(folder, segmenter_folder) != expected:
            raise InputError(f"{folder} is not the model that the run began with")
        return load_networks(folder, device, segmenter_folder)
    except InputError as error:
        raise InputError(f"on a worker: {error}") from None
