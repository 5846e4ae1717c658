"""From a recipe's name or file, and the settings given beside it, to a `Recipe`."""

import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from semiparse_models.errors import InputError
from semiparse_models.recipes import BUILT_IN
from semiparse_models.recipes.schema import Recipe, describe
from semiparse_models.storage.lines import read_lines


def load_recipe(name: str, settings: Iterable[str] = ()) -> Recipe:
    """A built-in recipe or a TOML file, changed by settings of the form `training.clip=1.0`."""
    table = _read(name)
    for setting in settings:
        table = _merge(table, _parse_setting(setting))
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"recipe {name}: {describe(error)}") from None


def _read(name: str) -> dict[str, Any]:
    path = BUILT_IN.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"recipe {name} is neither a file nor one of {', '.join(BUILT_IN)}")
    text = "\n".join(read_lines(path))
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"recipe {name} is not valid TOML: {error}") from None
    parent = table.pop("extends", None)
    if parent is None:
        return table
    if str(parent) not in BUILT_IN:
        raise InputError(f"recipe {name}: extends: {parent!r} is not one of {', '.join(BUILT_IN)}")
    return _merge(_read(parent), table)


def _parse_setting(setting: str) -> dict[str, Any]:
    key, equals, text = setting.partition("=")
    if not equals:
        raise InputError(f"the setting {setting!r} is not of the form KEY=VALUE")
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except ValueError:
        value = text  # The shell has eaten a string's quotes.
    for name in reversed(key.strip().split(".")):
        value = {name: value}
    return value


def _merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = _merge(base[key], value)
    return merged
