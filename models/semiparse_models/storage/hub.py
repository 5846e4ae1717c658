"""From a model's name to its folder: one on this machine, the built-in one, or a download from the Hub."""

import os
import re
from pathlib import Path

from semiparse_models.errors import InputError, one_line
from semiparse_models.storage.layout import CARD, CONFIG, DEFAULT_MODEL, PARSING_FILES, read_config

BUILT_IN_MODEL = "built-in"
_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


def find_model(name: str | os.PathLike[str] | None) -> Path:
    """A path that exists always wins, and only a string can name anything else."""
    if name is None or (name == BUILT_IN_MODEL and not os.path.lexists(name)):
        return DEFAULT_MODEL
    if not isinstance(name, str) or not (found := hub_name(name)):
        return Path(name)
    # A slip in `runs/first` must not be sent to the Hub, where a stranger may own `runs`.
    if os.path.isdir(found["owner"]) and not found["revision"]:
        raise InputError(
            f"{name} is not a model folder: there is no such folder (for the Hub's, write {name}@main)"
        )
    return _download(name, found["repository"], found["revision"])


def find_lender(name: str | os.PathLike[str] | None) -> Path | None:
    """The model whose segmenter is borrowed, if one is named."""
    return None if name is None else find_model(name)


def hub_name(name: str) -> re.Match[str] | None:
    return None if os.path.lexists(name) else _HUB_NAME.fullmatch(name)


def _download(name: str, repository: str, revision: str | None) -> Path:
    from huggingface_hub import hf_hub_download, snapshot_download  # Slow to import.

    try:
        # The configuration goes first, so that no weights are fetched for a model of another kind.
        config = Path(hf_hub_download(repository, CONFIG, revision=revision))
        read_config(config)
        return Path(snapshot_download(repository, revision=revision, allow_patterns=[*PARSING_FILES, CARD]))
    except Exception as error:  # Those of the Hub, of its HTTP client and of the cache have no common base.
        raise InputError(
            f"{name} is not a model folder: there is no such folder, "
            f"and fetching it from the Hugging Face Hub failed: {one_line(error)}"
        ) from None
