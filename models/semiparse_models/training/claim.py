"""Taking an output folder, and never a file that is someone else's."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from semiparse_models.errors import InputError
from semiparse_models.storage.layout import CARD, CONFIG, ENCODER, SEGMENTER, WEIGHTS
from semiparse_models.storage.output import grant, remove_partials
from semiparse_models.storage.tensor_files import is_own_file
from semiparse_models.training.card import is_untouched
from semiparse_models.training.checkpoint import CHECKPOINT
from semiparse_models.training.loop import METRICS

# The configuration vouches for the rest, so it is removed last.
_RUN_FILES = (WEIGHTS, SEGMENTER, CHECKPOINT, ENCODER, METRICS, CONFIG)
# How the files begin, so that one that was cut short is known too.
_OWN_CONFIG = re.compile(rb'\s*\{\s*"format_version":\s*\d+,\s*"recipe":\s*\{')
_OWN_METRICS = b'{"event": "started", "sentences": '


def holds_a_run(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in _RUN_FILES)


def refuse_foreign_files(folder: Path, keeping_encoder: bool = False) -> None:
    """Refuse a folder where a name that training writes or deletes is not a semiparse model's."""
    config, metrics = _start_of(folder / CONFIG) or b"", _start_of(folder / METRICS)
    has_config = bool(_OWN_CONFIG.match(config))
    has_encoder = has_config and b'"transformer"' in config and (folder / ENCODER).is_dir()
    is_own = {
        CONFIG: has_config,
        WEIGHTS: is_own_file(folder / WEIGHTS, if_damaged=has_config),
        SEGMENTER: is_own_file(folder / SEGMENTER, if_damaged=has_config),
        CHECKPOINT: is_own_file(folder / CHECKPOINT, if_damaged=has_config),
        METRICS: metrics.startswith(_OWN_METRICS) if metrics else has_config and metrics is not None,
        ENCODER: has_encoder or keeping_encoder,
    }
    foreign = [name for name, own in is_own.items() if not own and os.path.lexists(folder / name)]
    if has_encoder and not keeping_encoder:
        # Importing transformers takes seconds.
        from semiparse_models.network.pretrained import foreign_assets

        foreign += [f"{ENCODER}/{name}" for name in foreign_assets(folder / ENCODER)]
    if foreign:
        raise InputError(
            f"{folder} holds what is not a semiparse model's, and not even --overwrite deletes that: "
            f"{', '.join(foreign)}; move it away, or choose another --output"
        )


@contextmanager
def keeping_access(folder: Path) -> Iterator[None]:
    """A run's files get the access of those that they replace, and until then are as private as any was."""
    paths = [*(folder / name for name in (*_RUN_FILES, CARD)), *(folder / ENCODER).glob("*")]
    before = {path: path.stat() for path in paths if path.exists()}
    umask = os.umask(0o077)
    hidden = umask
    for state in before.values():
        same_group = not hasattr(os, "getegid") or state.st_gid == os.getegid()
        hidden |= 0o070 * (not (state.st_mode & 0o040 and same_group)) | 0o007 * (not state.st_mode & 0o004)
    os.umask(hidden)
    try:
        yield
    finally:
        os.umask(umask)
        for path, state in before.items():
            with suppress(OSError):  # It may not have been written again.
                if path.stat().st_mode & 0o666 == 0o666 & ~hidden:  # Or else someone has just chosen a mode.
                    grant(path, state)


def remove_leftovers(folder: Path) -> None:
    for name in (*_RUN_FILES, CARD):
        remove_partials(folder, name)


def remove_run(folder: Path) -> None:
    refuse_foreign_files(folder)  # Again: reading the inputs may have taken minutes.
    if is_untouched(folder / CARD):
        (folder / CARD).unlink()
    for path in (folder / name for name in _RUN_FILES):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _start_of(path: Path) -> bytes | None:
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return file.read(4096)
