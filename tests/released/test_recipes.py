"""The release's recipes mean what they did, with all that they inherit."""

import json
from pathlib import Path

import pytest

from tests.released.artefacts import PARENTS, settings, train


def dotted(table, prefix=""):
    for key, value in table.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value


@pytest.mark.usefixtures("in_a_copy")
@pytest.mark.parametrize("parent", PARENTS)
def test_a_recipe_gives_the_recorded_settings(parent):
    recipe = Path(f"recipes/extends-{parent}.toml")
    train(recipe, "model")
    found = dict(dotted(settings("model")))
    expected = dict(dotted(json.loads(recipe.with_suffix(".json").read_bytes())))
    del expected["version"]  # A later release may store the same settings in a later format.
    assert {key: found.get(key) for key in expected} == expected
