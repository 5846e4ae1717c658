"""Recipes: the settings of a model and its training, as validated TOML."""

from pathlib import Path

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).parent.glob("*.toml"))}
