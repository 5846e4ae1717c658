"""Builds a `Recipe` from a built-in name, a TOML file or a trained model, and `--set` overrides."""

import tomllib
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from semiparse_models.errors import InputError
from semiparse_models.files.reading import read_lines
from semiparse_models.recipes import BUILT_IN
from semiparse_models.recipes.schema import Recipe, describe_validation_error

_FINE_TUNING_DEFAULTS = {
    "epochs": 10,
    "training": {
        "learning_rate": 6e-3,
        "anchor": 56.0,
        "clip": 0.5,  # Below the usual gradient norm, so that outliers do not dominate an update.
        "update_words": 300,
        "warmup": 0.1,
        # The auxiliary tagging layer is not saved, and an untrained one would disturb the encoder.
        "tagging_weight": 0.0,
    },
}
_OPTIONAL_TABLE_DEFAULTS = {
    "transformer": {"learning_rate": 6e-5},
    "segmenter": {"learning_rate": 3e-3, "update_words": 500},
}
_ARCHITECTURE_KEYS = (
    "system",
    "tags",
    "plain_spelling",
    "transformer.name",
    "*size",
    "*.buckets",
    "*.lstm_layers",
)


def load_recipe(name: str, settings: Iterable[str] = ()) -> Recipe:
    """Load a built-in recipe or a TOML file, and apply overrides such as `training.clip=1.0`."""
    return _validate(_read_table(name), settings, f"recipe {name}")


def _validate(table: dict[str, Any], settings: Iterable[str], description: str) -> Recipe:
    for setting in settings:
        table = _merge(table, _parse_setting(setting))
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{description}: {describe_validation_error(error)}") from None


def _read_table(name: str) -> dict[str, Any]:
    path = BUILT_IN.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"recipe {name} is neither a file nor one of {', '.join(BUILT_IN)}")
    text = "\n".join(read_lines(path))
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"recipe {name} is not valid TOML: {error}") from None
    return _resolve_extends(table, name, None)


def _resolve_extends(table: dict[str, Any], name: str, key: str | None) -> dict[str, Any]:
    """Merge a recipe, or its sub-table `key`, over the built-in recipe that it `extends`."""
    parent = table.pop("extends", None)
    if key is None:
        table |= {
            key: _resolve_extends(entry, name, key) for key, entry in table.items() if isinstance(entry, dict)
        }
    if parent is None:
        return table
    if str(parent) not in BUILT_IN:
        raise InputError(f"recipe {name}: extends: {parent!r} is not one of {', '.join(BUILT_IN)}")
    inherited = _read_table(parent) if key is None else _read_table(parent).get(key)
    if not isinstance(inherited, dict):
        raise InputError(f"recipe {name}: {key}.extends: {parent} has no such table")
    return _merge(inherited, table)


def _parse_setting(setting: str) -> dict[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"the setting {setting!r} is not of the form KEY=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text  # A string whose quotes the shell removed.
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
    return merged


def flatten(table: dict[str, Any]) -> dict[str, Any]:
    """Flatten sub-tables into dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{name}": entry for name, entry in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return flat


def fine_tuning_recipe(
    stored: dict[str, Any], name: str | None, settings: Iterable[str], resumed: dict[str, Any] | None = None
) -> Recipe:
    """The recipe for fine-tuning a model whose own recipe is `stored`.

    The fine-tuning defaults are applied first, then the recipe `name`, then the settings. A `resumed` run
    starts from its own recipe instead, because the defaults may have changed since it began.
    """
    source = _validate(stored, (), "the model's recipe")
    own = source.model_dump(exclude_none=True, exclude={"language"})
    table = resumed or _merge(
        own,
        _FINE_TUNING_DEFAULTS | {key: entry for key, entry in _OPTIONAL_TABLE_DEFAULTS.items() if key in own},
    )
    recipe = _validate(_merge(table, _read_table(name) if name else {}), settings, "the fine-tuning recipe")
    before, now = flatten(own), flatten(recipe.model_dump())
    if changed := [
        f"{key} from {value!r} to {now.get(key)!r}"
        for key, value in before.items()
        if value != now.get(key) and any(fnmatchcase(key, pattern) for pattern in _ARCHITECTURE_KEYS)
    ]:
        raise InputError(f"fine-tuning keeps the model's network, so it cannot change {', '.join(changed)}")
    return recipe
