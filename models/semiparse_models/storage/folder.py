"""Finds a model folder by path or Hub name, and inspects its files. It does not import PyTorch."""

import hashlib
import json
import os
import re
from pathlib import Path
from typing import Any

from semiparse_models.errors import InputError, one_line

FORMAT_VERSION = 4
CONFIG, WEIGHTS, SEGMENTER, ENCODER = "config.json", "model.safetensors", "segmenter.safetensors", "encoder"
CARD, METRICS, CHECKPOINT = "README.md", "metrics.jsonl", "checkpoint.safetensors"
TEACHER_PARSES = "teacher_parses.safetensors"
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"
PARSING_FILES = (CONFIG, WEIGHTS, SEGMENTER, f"{ENCODER}/*")


BUILT_IN_MODEL = "built-in"
_HUB_NAME = re.compile(r"(?P<repository>(?P<owner>\w[\w.-]*)/\w[\w.-]*)(@(?P<revision>.+))?", re.ASCII)


def require_files(folder: Path, *names: str) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a model folder: there is no such folder")
    for name in names:
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a complete model folder: it has no {name}")


def read_config(path: Path) -> dict[str, Any]:
    """Read `config.json` without migrating it, and check that this release supports its version."""
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is damaged, or was not written by semiparse: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path.parent} has format version {version}, newer than the version {FORMAT_VERSION} "
            "that this semiparse reads: upgrade semiparse"
        )
    return stored


def files_of(folder: Path, *patterns: str) -> list[Path]:
    return [path for pattern in patterns for path in sorted(folder.glob(pattern)) if path.is_file()]


def fingerprint(folder: Path, segmenter_folder: Path | None = None) -> str:
    """A digest of every file that affects parsing, including those of a borrowed segmenter."""
    require_files(folder, CONFIG, WEIGHTS)
    files = files_of(folder, *PARSING_FILES)
    if segmenter_folder:
        require_files(segmenter_folder, CONFIG)
        files += files_of(segmenter_folder, CONFIG, SEGMENTER)
    return hashlib.sha256("".join(map(file_digest, files)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def find_model(name: str | os.PathLike[str] | None) -> Path:
    """The folder for a path, `built-in` or a Hub name. An existing path wins; a `Path` is always local."""
    if name is None or (name == BUILT_IN_MODEL and not os.path.lexists(name)):
        return DEFAULT_MODEL
    if not isinstance(name, str) or not (match := hub_name(name)):
        return Path(name)
    # A mistyped local path such as `runs/frist` must not fetch a stranger's model from the Hub.
    if os.path.isdir(match["owner"]) and not match["revision"]:
        raise InputError(
            f"{name} is not a model folder: there is no such folder (for a Hub model, write {name}@main)"
        )
    return _download(name, match["repository"], match["revision"])


def find_segmenter(name: str | os.PathLike[str] | None) -> Path | None:
    """The folder of the model that `--segmenter` names, if any."""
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
    except Exception as error:  # Hub, HTTP and cache errors have no common base class.
        raise InputError(
            f"{name} is not a model folder: there is no such folder, "
            f"and fetching it from the Hugging Face Hub failed: {one_line(error)}"
        ) from None
