"""Saves and loads a model's configuration and weights, and migrates older format versions."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import ValidationError, model_validator
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from semiparse_models.errors import InputError
from semiparse_models.files.writing import atomic_write
from semiparse_models.network.devices import usable_device
from semiparse_models.network.embedders import Spelling
from semiparse_models.network.model import Model, model_from_config
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Language, Recipe, StrictModel, describe_validation_error
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.folder import (
    BUILT_IN_MODEL,
    CONFIG,
    ENCODER,
    SEGMENTER,
    WEIGHTS,
    read_config,
    require_files,
)


class Config(StrictModel):
    """The contents of `config.json`."""

    format_version: Literal[4]
    recipe: Recipe
    language: Language | None = None
    spelling: Spelling
    vocabulary: Vocabulary
    conventions: Conventions | None = None

    @model_validator(mode="after")
    def _segmenter_has_conventions(self) -> Self:
        if (self.recipe.segmenter is None) != (self.conventions is None):
            raise ValueError("recipe.segmenter and conventions must be both present or both absent")
        return self


class Networks(NamedTuple):
    """A parser model, and the segmenter that splits raw text for it."""

    model: Model
    segmenter: Segmenter | None

    def require_segmenter(self, option: str) -> Segmenter:
        """The segmenter. If there is none, the error tells the user to pass `option`."""
        if self.segmenter is None:
            raise InputError(
                f"this model has no segmenter, so it cannot split raw text: borrow one with {option}, where "
                f"MODEL is of the same language (for English, {BUILT_IN_MODEL}), or give it tokenized input"
            )
        return self.segmenter


def save_config(
    model: Model, folder: Path, segmenter: Segmenter | None = None, language: str | None = None
) -> None:
    """Write everything but the weights. It is constant during training, so a later save replaces one file."""
    folder.mkdir(parents=True, exist_ok=True)
    config = Config(
        format_version=4,
        recipe=model.recipe,
        language=language,
        spelling=model.encoder.embedder.spelling,
        vocabulary=model.vocabulary,
        conventions=segmenter.conventions if segmenter else None,
    )
    with atomic_write(folder / CONFIG) as partial:
        partial.write_text(config.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
    model.encoder.embedder.save_assets(folder / ENCODER)


def save_weights(network: nn.Module, recipe: Recipe, path: Path, note: Mapping[str, Any]) -> None:
    dtype = getattr(torch, recipe.save_as)
    weights = {
        name: tensor.to(dtype) if tensor.is_floating_point() else tensor
        for name, tensor in network.state_dict().items()
    }
    save_tensors(path, weights, note)


def load_weights(network: nn.Module, path: Path) -> dict[str, Any]:
    """Load the weights into `network`, and return the JSON note that was saved with them."""
    weights, note = load_tensors(path)
    try:
        network.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"{path.parent} is damaged: {path.name} does not fit {CONFIG} ({detail})") from None
    return note


def load_config(folder: Path) -> Config:
    path = folder / CONFIG
    try:
        return Config.model_validate(_migrate(read_config(path)))
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {describe_validation_error(error)}") from None


def load_model(folder: Path) -> Model:
    require_files(folder, CONFIG, WEIGHTS)
    config = load_config(folder)
    # The initial weights must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        model = model_from_config(config.recipe, config.vocabulary, config.spelling, folder / ENCODER)
    note = load_weights(model, folder / WEIGHTS)
    model.temperatures = {key: note[key] for key in ("tree_temperature", "label_temperature") if key in note}
    return model.eval()


def load_segmenter(folder: Path) -> Segmenter | None:
    require_files(folder, CONFIG)
    config = load_config(folder)
    if config.recipe.segmenter is None or config.conventions is None:
        return None
    require_files(folder, SEGMENTER)
    with torch.random.fork_rng(devices=[]):
        segmenter = Segmenter(config.recipe.segmenter, config.conventions)
    load_weights(segmenter, folder / SEGMENTER)
    return segmenter.eval()


def load_networks(
    folder: Path, device: str | torch.device | None, segmenter_folder: Path | None = None
) -> Networks:
    """Load a model onto a device, with its own segmenter or the one in `segmenter_folder`."""
    target = usable_device(device)
    model, segmenter = load_model(folder).to(target), load_segmenter(segmenter_folder or folder)
    if segmenter_folder and segmenter is None:
        raise InputError(f"{segmenter_folder} has no segmenter to borrow")
    return Networks(model, segmenter and segmenter.to(target))


def _migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade to the current version. Except for `spelling`, the defaults keep the old behaviour."""
    if stored["format_version"] == 1:
        stored = stored | {"spelling": {"undoes_backslashes": False, "subwords_in_context": False}}
    return stored | {"format_version": 4} if stored["format_version"] in (1, 2, 3) else stored


def save_tensors(path: Path, tensors: Mapping[str, Tensor], note: Mapping[str, Any]) -> None:
    """Atomically write a safetensors file, with a checksum and a JSON note in its header."""
    stored: dict[str, Tensor] = {}
    seen = set()
    for name, tensor in tensors.items():
        tensor = tensor.detach().cpu().contiguous()
        memory = tensor.untyped_storage().data_ptr()
        stored[name] = tensor.clone() if memory in seen else tensor  # Safetensors refuses tied weights.
        seen.add(memory)
    # One entry, because safetensors writes several in an order that changes from run to run.
    header = json.dumps({"sha256": _checksum(stored), "note": note})
    with atomic_write(path) as partial:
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


def is_semiparse_file(path: Path, if_damaged: bool) -> bool:
    """Whether `save_tensors` wrote the file, or `if_damaged` if its header cannot be read."""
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
