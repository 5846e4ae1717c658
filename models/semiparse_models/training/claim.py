"""Taking an output folder: one run at a time, and never a file that is someone else's."""

import json
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from semiparse_models.errors import InputError
from semiparse_models.storage.folder import CONFIG, ENCODER, WEIGHTS
from semiparse_models.storage.output import remove_partials
from semiparse_models.storage.tensor_files import is_own_file
from semiparse_models.training.checkpoint import CHECKPOINT
from semiparse_models.training.trainer import METRICS

_LOCK = ".semiparse.lock"
# The configuration vouches for the rest, so it is removed last.
_RUN_FILES = (WEIGHTS, CHECKPOINT, ENCODER, METRICS, CONFIG)
_ENCODER_FILES = [
    *(
        "config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "added_tokens.json",
    ),
    *(
        "vocab.txt",
        "vocab.json",
        "merges.txt",
        "bpe.codes",
        "*.model",
        "*.spm",
        "chat_template.jinja",
        ".DS_Store",
    ),
]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The system holds the lock for this process, so it ends with the process, however that ends."""
    if os.path.lexists(folder) and not folder.is_dir():
        raise InputError(f"cannot train into {folder}: it is not a folder")
    made = [each for each in (folder, *folder.parents) if not each.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / _LOCK, blocking=False)
    with suppress(Timeout):
        lock.acquire()
    try:
        # A run that is just ending may have unlinked the file that was locked.
        if not (lock.is_locked and (folder / _LOCK).exists()):
            raise InputError(f"another run is training into {folder}: stop it, or choose another --output")
        try:
            yield
        finally:
            with suppress(OSError):
                (folder / _LOCK).unlink()
                for each in made:
                    each.rmdir()  # Only if the run was refused before it wrote anything.
    finally:
        lock.release()


def holds_a_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _RUN_FILES)


def refuse_foreign_files(folder: Path) -> None:
    """Refuse a folder where a name that training writes or deletes is not a semiparse model's."""
    config = _json_object(folder / CONFIG)
    has_config = {"format_version", "recipe"} <= config.keys() and isinstance(config["recipe"], dict)
    started = _json_object(folder / METRICS, first_line=True)
    is_own = {
        CONFIG: has_config,
        WEIGHTS: is_own_file(folder / WEIGHTS, if_damaged=has_config),
        CHECKPOINT: is_own_file(folder / CHECKPOINT, if_damaged=has_config),
        METRICS: started.get("event") == "started" and "lifted_arcs" in started,
        ENCODER: has_config and "transformer" in config["recipe"] and (folder / ENCODER).is_dir(),
    }
    foreign = [name for name, own in is_own.items() if not own and os.path.lexists(folder / name)]
    if is_own[ENCODER]:
        foreign += [
            f"{ENCODER}/{path.name}"
            for path in sorted((folder / ENCODER).iterdir())
            if path.is_dir() or not any(fnmatchcase(path.name, pattern) for pattern in _ENCODER_FILES)
        ]
    if foreign:
        raise InputError(
            f"{folder} holds what is not a semiparse model's, and not even --overwrite deletes that: "
            f"{', '.join(foreign)}; move it away, or choose another --output"
        )


def remove_leftovers(folder: Path) -> None:
    for name in _RUN_FILES:
        remove_partials(folder / name)


def remove_run(folder: Path) -> None:
    refuse_foreign_files(folder)  # Again: reading the inputs may have taken minutes.
    for path in (folder / name for name in _RUN_FILES):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _json_object(path: Path, first_line: bool = False) -> dict[str, Any]:
    """What the file holds, or nothing if that is not a JSON object."""
    with suppress(OSError, ValueError):
        if path.is_file():
            with open(path, "rb") as file:
                found = json.loads(file.readline() if first_line else file.read())
            return found if isinstance(found, dict) else {}
    return {}
