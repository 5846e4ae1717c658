"""The model folder. `docs/model-format.md` describes it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import torch
from pydantic import ValidationError

from semiparse_models.errors import InputError
from semiparse_models.network.building import saved_model
from semiparse_models.network.model import Model
from semiparse_models.network.spelling import Spelling
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe, Table, describe
from semiparse_models.storage.output import replacing
from semiparse_models.storage.tensor_files import load_tensors, save_tensors

FORMAT_VERSION = 2
CONFIG, WEIGHTS, ENCODER = "config.json", "model.safetensors", "encoder"
DEFAULT_MODEL = Path(__file__).parents[1] / "default_model"


class Config(Table):
    format_version: Literal[2]
    recipe: Recipe
    spelling: Spelling
    vocabulary: Vocabulary


def save_description(model: Model, folder: Path) -> None:
    """Everything but the weights. It does not change in training, so one file is all a save replaces."""
    folder.mkdir(parents=True, exist_ok=True)
    spelling = model.encoder.embedder.spelling
    config = Config(format_version=2, recipe=model.recipe, spelling=spelling, vocabulary=model.vocabulary)
    with replacing(folder / CONFIG) as partial:
        partial.write_text(config.model_dump_json(indent=2, exclude_none=True) + "\n", "utf-8")
    model.encoder.embedder.save_assets(folder / ENCODER)


def save_weights(model: Model, folder: Path, note: Mapping[str, Any]) -> None:
    dtype = getattr(torch, model.recipe.save_as)
    weights = {
        name: tensor.to(dtype) if tensor.is_floating_point() else tensor
        for name, tensor in model.state_dict().items()
    }
    save_tensors(folder / WEIGHTS, weights, note)


def load_weights(model: Model, folder: Path) -> dict[str, Any]:
    """Fill the model from the folder, and return the note that was saved with the weights."""
    weights, note = load_tensors(folder / WEIGHTS)
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        detail = str(error).splitlines()[1].strip()[:200]
        raise InputError(f"{folder} is damaged: {WEIGHTS} does not fit {CONFIG} ({detail})") from None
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
        return Config.model_validate(_from_version_1(stored) if version == 1 else stored)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)}") from None


def load_model(folder: Path) -> Model:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a model folder: there is no such folder")
    for name in (CONFIG, WEIGHTS):
        if not (folder / name).is_file():
            raise InputError(f"{folder} is not a complete model folder: it has no {name}")
    config = load_config(folder)
    # The initial weights must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        model = saved_model(config.recipe, config.vocabulary, config.spelling, folder / ENCODER)
    load_weights(model, folder)
    return model.eval()


def _from_version_1(stored: dict[str, Any]) -> dict[str, Any]:
    """It had one way to spell. Its other missing keys have defaults that do as it did."""
    spelling = {"undoes_backslashes": False, "subwords_in_context": False}
    return stored | {"format_version": 2, "spelling": spelling}
