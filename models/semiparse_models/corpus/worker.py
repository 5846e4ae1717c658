"""What a Dask worker runs. Its client imports this too, so PyTorch waits until a task comes."""

import threading
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import TYPE_CHECKING

from semiparse_models.corpus.job import Job, Output, Part
from semiparse_models.errors import InputError
from semiparse_models.storage.hub import find_lender, find_model
from semiparse_models.storage.layout import fingerprint

if TYPE_CHECKING:
    from semiparse_models.corpus.conversion import LocalConverter
    from semiparse_models.storage.folder import Networks

_KEPT_MODELS = 2
_loading = threading.Lock()


@dataclass(frozen=True)
class Order:
    job: Job
    model: str | None
    """Its name, by which each worker finds its own copy."""
    segmenter: str | None
    fingerprint: str
    device: str | None

    def warnings(self) -> list[str]:
        return self._converter().warnings()

    def outputs(self, part: Part, text: str) -> list[Output]:
        """The part's lines come as one text, since Dask looks through every item of a list."""
        return list(self._converter().outputs(replace(part, lines=text.split("\n"))))

    def _converter(self) -> "LocalConverter":
        from semiparse_models.corpus.conversion import LocalConverter

        with _loading:  # A worker's threads share one model.
            return LocalConverter(_load(self.model, self.segmenter, self.fingerprint, self.device), self.job)


@lru_cache(_KEPT_MODELS)
def _load(model: str | None, segmenter: str | None, expected: str, device: str | None) -> "Networks":
    from semiparse_models.storage.folder import load_networks

    try:
        folder, lender = find_model(model), find_lender(segmenter)
        if fingerprint(folder, lender) != expected:
            raise InputError(f"{folder} is not the model that the run began with")
        return load_networks(folder, device, lender)
    except InputError as error:
        raise InputError(f"on a worker: {error}") from None
