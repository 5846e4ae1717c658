"""The model folder. `docs/model-format.md` describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import torch
from pydantic import ValidationError, model_validator
from torch import nn

from semiparse_models.errors import InputError
from semiparse_models.network.building import saved_model
from semiparse_models.network.model import Model
from semiparse_models.network.spelling import Spelling
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe, Table, describe
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.output import replacing
from semiparse_models.storage.tensor_files import load_tensors, save_tensors

FORMAT_VERSION = 3
CONFIG, WEIGHTS, ENCODER = "config.json", "model.safetensors", "encoder"
SEGMENTER = "segmenter.safetensors"
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"


class Config(Table):
    format_version: Literal[3]
    recipe: Recipe
    spelling: Spelling
    vocabulary: Vocabulary
    conventions: Conventions | None = None

    @model_validator(mode="after")
    def _describes_its_segmenter(self) -> Self:
        if (self.recipe.segmenter is None) != (self.conventions is None):
            raise ValueError("recipe.segmenter and conventions go together")
        return self


def save_description(model: Model, folder: Path, segmenter: Segmenter | None = None) -> None:
    """Everything but the weights. It does not change in training, so one file is all a save replaces."""
    folder.mkdir(parents=True, exist_ok=True)
    config = Config(
        format_version=3,
        recipe=model.recipe,
        spelling=model.encoder.embedder.spelling,
        vocabulary=model.vocabulary,
        conventions=segmenter.conventions if segmenter else None,
    )
    with replacing(folder / CONFIG) as partial:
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
    """Fill the network from the file, and return the note that was saved with the weights."""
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
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}") from None
    version = stored.get("format_version") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise InputError(f"{path} is damaged, or was not written by semiparse: it has no format_version")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{folder} has format version {version}, newer than the version {FORMAT_VERSION} "
            "that this semiparse reads: upgrade semiparse"
        )
    try:
        return Config.model_validate(_migrated(stored))
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)}") from None


def load_model(folder: Path) -> Model:
    _require_files(folder, CONFIG, WEIGHTS)
    config = load_config(folder)
    # The initial weights must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        model = saved_model(config.recipe, config.vocabulary, config.spelling, folder / ENCODER)
    load_weights(model, folder / WEIGHTS)
    return model.eval()


def load_segmenter(folder: Path) -> Segmenter:
    """The folder's own, or the built-in model's if it has none."""
    _require_files(folder, CONFIG)
    config = load_config(folder)
    if config.recipe.segmenter is None or config.conventions is None:
        return load_segmenter(DEFAULT_MODEL)
    _require_files(folder, SEGMENTER)
    with torch.random.fork_rng(devices=[]):
        segmenter = Segmenter(config.recipe.segmenter, config.conventions)
    load_weights(segmenter, folder / SEGMENTER)
    return segmenter.eval()


def _require_files(folder: Path, *names: str) -> None:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a model folder: there is no such folder")
    for name in names:
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a complete model folder: it has no {name}")


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one way to spell. All other keys that a version lacks have defaults that do as it did."""
    if stored["format_version"] == 1:
        stored = stored | {"spelling": {"undoes_backslashes": False, "subwords_in_context": False}}
    return stored | {"format_version": 3} if stored["format_version"] in (1, 2) else stored
