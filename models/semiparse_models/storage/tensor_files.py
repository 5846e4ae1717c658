"""Safetensors files with a JSON note and a checksum, written in one step."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from semiparse_models.errors import InputError
from semiparse_models.storage.output import replacing


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    stored: dict[str, Tensor] = {}
    seen = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        stored[name] = tensor.clone() if memory in seen else tensor  # Safetensors refuses tied weights.
        seen.add(memory)
    # One entry, because safetensors writes several in an order that changes from run to run.
    header = json.dumps({"sha256": _checksum(stored), "note": note})
    with replacing(path) as partial:
        save_file(stored, partial, {"semiparse": header})


def load_tensors(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["semiparse"])
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        if header["sha256"] != _checksum(tensors):
            raise ValueError("its checksum does not match")
        return tensors, header["note"]
    except KeyError:
        raise InputError(f"{path} is damaged, or was not written by semiparse: it has no checksum") from None
    except (SafetensorError, ValueError) as error:
        raise InputError(f"{path} is damaged: {error}") from None


def is_own_file(path: Path, if_damaged: bool) -> bool:
    """Whether `save_tensors` wrote it."""
    if not path.is_file():
        return False
    try:
        with safe_open(path, "pt") as file:
            return "semiparse" in (file.metadata() or {})
    except SafetensorError:
        return if_damaged


def _checksum(tensors: Mapping[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
