"""Protects the output folder: training replaces or deletes only files that it wrote, and keeps their modes.

The configuration, the metrics and the tensor files are recognised by their headers. The files in `encoder/`
are written by `transformers`, so a manifest lists them.
"""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from semiparse_models.errors import InputError
from semiparse_models.files.writing import copy_permissions, remove_partial_files
from semiparse_models.storage.folder import (
    CARD,
    CHECKPOINT,
    CONFIG,
    ENCODER,
    METRICS,
    SEGMENTER,
    TEACHER_PARSES,
    WEIGHTS,
)
from semiparse_models.storage.serialization import is_semiparse_file
from semiparse_models.training.model_card import is_unedited_card

# The configuration is deleted last, because it identifies the other files if they are damaged.
_MODEL_FILES = (WEIGHTS, SEGMENTER, CHECKPOINT, ENCODER, METRICS, CONFIG)
# Only the start of each file is matched, so a truncated file is recognised too.
_CONFIG_HEADER = re.compile(rb'\s*\{\s*"format_version":\s*\d+,\s*"recipe":\s*\{')
_METRICS_HEADER = b'{"event": "started", "sentences": '

_MANIFEST = "semiparse_manifest.json"
_FILES_WITHOUT_MANIFEST = ["config.json", "tokenizer.json", "tokenizer_config.json"]  # 0.2.0 wrote none.


def has_model_files(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _MODEL_FILES)


def check_outside(output: Path, model: Path) -> None:
    """Raise `InputError` if the output folder is, or is inside, that of a model that training reads."""
    output = output.resolve()
    if any(folder.exists() and os.path.samefile(folder, model) for folder in (output, *output.parents)):
        raise InputError(f"training reads {model}, and never changes it: choose an --output outside it")


def remove_partial_model_files(folder: Path) -> None:
    for name in (*_MODEL_FILES, CARD, TEACHER_PARSES):
        remove_partial_files(folder, name)


def remove_model_files(folder: Path) -> None:
    check_no_foreign_files(folder)  # Check again: reading the inputs may have taken minutes.
    if is_unedited_card(folder / CARD):
        (folder / CARD).unlink()
    for path in (folder / name for name in _MODEL_FILES):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def write_manifest(folder: Path) -> None:
    """Record the files that training has just written to `encoder/`."""
    if names := _encoder_files(folder):
        (folder / ENCODER / _MANIFEST).write_text(json.dumps(sorted(names), indent=2) + "\n", "utf-8")


def check_no_foreign_files(folder: Path, keep_encoder: bool = False) -> None:
    """Raise `InputError` if training would replace or delete a file that it did not write."""
    config, metrics = _header(folder / CONFIG) or b"", _header(folder / METRICS)
    has_config = bool(_CONFIG_HEADER.match(config))
    has_encoder = has_config and b'"transformer"' in config and (folder / ENCODER).is_dir()
    is_ours = {
        CONFIG: has_config,
        **{
            name: is_semiparse_file(folder / name, if_damaged=has_config)
            for name in (WEIGHTS, SEGMENTER, CHECKPOINT, TEACHER_PARSES)
        },
        METRICS: metrics.startswith(_METRICS_HEADER) if metrics else has_config and metrics is not None,
        ENCODER: has_encoder or keep_encoder,
    }
    foreign = [name for name, ours in is_ours.items() if not ours and os.path.lexists(folder / name)]
    if has_encoder and not keep_encoder:
        foreign += [f"{ENCODER}/{name}" for name in sorted(_encoder_files(folder) - _read_manifest(folder))]
    if foreign:
        raise InputError(
            f"{folder} has files that training did not write, which even --overwrite does not delete: "
            f"{', '.join(foreign)}; move them away, or choose another --output"
        )


@contextmanager
def preserve_permissions(folder: Path) -> Iterator[None]:
    """Give new files the permissions of those they replace. Until then, use the strictest of them."""
    paths = [*(folder / name for name in (*_MODEL_FILES, CARD)), *(folder / ENCODER).glob("*")]
    before = {path: path.stat() for path in paths if path.exists()}
    umask = old_umask = os.umask(0o077)
    for old in before.values():
        if not old.st_mode & stat.S_IRGRP or (hasattr(os, "getegid") and old.st_gid != os.getegid()):
            umask |= stat.S_IRWXG
        if not old.st_mode & stat.S_IROTH:
            umask |= stat.S_IRWXO
    os.umask(umask)
    try:
        yield
    finally:
        os.umask(old_umask)
        for path, old in before.items():
            with suppress(OSError):  # The new model may not have this file.
                if path.stat().st_mode & 0o666 == 0o666 & ~umask:  # Otherwise the user has just changed it.
                    copy_permissions(path, old)


def _encoder_files(folder: Path) -> set[str]:
    paths = (path for path in (folder / ENCODER).rglob("*") if not path.is_dir())
    return {path.relative_to(folder / ENCODER).as_posix() for path in paths}


def _read_manifest(folder: Path) -> set[str]:
    try:
        return {_MANIFEST, *json.loads((folder / ENCODER / _MANIFEST).read_bytes())}
    except (FileNotFoundError, ValueError, TypeError):
        return {_MANIFEST, *_FILES_WITHOUT_MANIFEST}


def _header(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return file.read(4096)
