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
    return with_settings(read_table(name), settings, f"recipe {name}")


def with_settings(table: dict[str, Any], settings: Iterable[str], what: str) -> Recipe:
    for setting in settings:
        table = merge(table, _parse_setting(setting))
    try:
        return Recipe.model_validate(table)
    except ValidationError as error:
        raise InputError(f"{what}: {describe(error)}") from None


def read_table(name: str) -> dict[str, Any]:
    path = BUILT_IN.get(name, Path(name))
    if not path.is_file():
        raise InputError(f"recipe {name} is neither a file nor one of {', '.join(BUILT_IN)}")
    text = "\n".join(read_lines(path))
    try:
        table = tomllib.loads(text)
    except ValueError as error:
        raise InputError(f"recipe {name} is not valid TOML: {error}") from None
    return _extended(table, name, None)


def _extended(table: dict[str, Any], name: str, key: str | None) -> dict[str, Any]:
    """A whole recipe, or its table of that `key`, over the same in the built-in recipe that it extends."""
    parent = table.pop("extends", None)
    if key is None:
        table |= {key: _extended(each, name, key) for key, each in table.items() if isinstance(each, dict)}
    if parent is None:
        return table
    if str(parent) not in BUILT_IN:
        raise InputError(f"recipe {name}: extends: {parent!r} is not one of {', '.join(BUILT_IN)}")
    inherited = read_table(parent) if key is None else read_table(parent).get(key)
    if not isinstance(inherited, dict):
        raise InputError(f"recipe {name}: {key}.extends: {parent} has no such table")
    return merge(inherited, table)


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


def merge(base: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    merged = base | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = merge(base[key], value)
    return merged


def dotted(table: dict[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= (
            {f"{key}.{name}": each for name, each in value.items()}
            if isinstance(value, dict)
            else {key: value}
        )
    return flat
