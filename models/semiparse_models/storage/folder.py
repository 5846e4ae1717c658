"""The model folder. `docs/parser/model-format.md` describes it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

import torch
from pydantic import ValidationError, model_validator
from torch import nn

from semiparse_models.errors import InputError
from semiparse_models.network.building import saved_model
from semiparse_models.network.devices import usable_device
from semiparse_models.network.model import Model
from semiparse_models.network.spelling import Spelling
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Language, Recipe, Table, describe
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.hub import BUILT_IN_MODEL
from semiparse_models.storage.layout import (
    CONFIG,
    DEFAULT_MODEL,
    ENCODER,
    SEGMENTER,
    WEIGHTS,
    read_config,
    require_files,
)
from semiparse_models.storage.output import replacing
from semiparse_models.storage.tensor_files import load_tensors, save_tensors


class Config(Table):
    format_version: Literal[4]
    recipe: Recipe
    language: Language | None = None
    spelling: Spelling
    vocabulary: Vocabulary
    conventions: Conventions | None = None

    @model_validator(mode="after")
    def _describes_its_segmenter(self) -> Self:
        if (self.recipe.segmenter is None) != (self.conventions is None):
            raise ValueError("recipe.segmenter and conventions go together")
        return self


class Networks(NamedTuple):
    model: Model
    segmenter: Segmenter | None

    def require_segmenter(self, option: str) -> Segmenter:
        """`option` is how the caller's user names one to borrow."""
        if self.segmenter is None:
            raise InputError(
                f"this model has no segmenter, so it cannot split raw text: borrow one with {option}, where "
                f"MODEL is of the same language (for English, {BUILT_IN_MODEL}), or give it words"
            )
        return self.segmenter


def save_description(
    model: Model, folder: Path, segmenter: Segmenter | None = None, language: str | None = None
) -> None:
    """Everything but the weights. It does not change in training, so one file is all a save replaces."""
    folder.mkdir(parents=True, exist_ok=True)
    config = Config(
        format_version=4,
        recipe=model.recipe,
        language=language,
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
        return Config.model_validate(_migrated(read_config(path)))
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {describe(error)}") from None


def load_model(folder: Path) -> Model:
    require_files(folder, CONFIG, WEIGHTS)
    config = load_config(folder)
    # The initial weights must not use up the caller's random numbers.
    with torch.random.fork_rng(devices=[]):
        model = saved_model(config.recipe, config.vocabulary, config.spelling, folder / ENCODER)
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


def load_networks(folder: Path, device: str | torch.device | None, lender: Path | None = None) -> Networks:
    """With the segmenter of the model in `lender`, if that is given."""
    chosen = usable_device(device)
    model, segmenter = load_model(folder).to(chosen), load_segmenter(lender or folder)
    if lender and segmenter is None:
        raise InputError(f"{lender} has no segmenter to borrow")
    return Networks(model, segmenter and segmenter.to(chosen))


def language_of(folder: Path) -> str | None:
    # The built-in model's files are part of stored ledgers' digests, so its language is not written there.
    return "en" if folder == DEFAULT_MODEL else load_config(folder).language


def _migrated(stored: dict[str, Any]) -> dict[str, Any]:
    """Version 1 had one way to spell. All other keys that a version lacks have defaults that do as it did."""
    if stored["format_version"] == 1:
        stored = stored | {"spelling": {"undoes_backslashes": False, "subwords_in_context": False}}
    return stored | {"format_version": 4} if stored["format_version"] in (1, 2, 3) else stored
