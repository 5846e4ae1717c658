"""The files of a model folder, for what needs no PyTorch to look at them."""

import hashlib
import json
from pathlib import Path
from typing import Any

from semiparse_models.errors import InputError

FORMAT_VERSION = 4
CONFIG, WEIGHTS, SEGMENTER, ENCODER = "config.json", "model.safetensors", "segmenter.safetensors", "encoder"
CARD = "README.md"
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"
PARSING_FILES = (CONFIG, WEIGHTS, SEGMENTER, f"{ENCODER}/*")


def require_files(folder: Path, *names: str) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a model folder: there is no such folder")
    for name in names:
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a complete model folder: it has no {name}")


def read_config(path: Path) -> dict[str, Any]:
    """As it is stored, in any version that this package reads."""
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


def fingerprint(folder: Path, lender: Path | None = None) -> str:
    """The same for two folders only if they parse alike, with any segmenter that they borrow."""
    require_files(folder, CONFIG, WEIGHTS)
    files = files_of(folder, *PARSING_FILES)
    # Stored ledgers name a model with no segmenter by its own files, and mean it with the built-in one.
    if lender and (lender != DEFAULT_MODEL or folder / SEGMENTER in files):
        require_files(lender, CONFIG)
        files += files_of(lender, CONFIG, SEGMENTER)
    return hashlib.sha256("".join(map(digest, files)).encode()).hexdigest()


def digest(path: Path) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
