"""Recipes: the settings of a model and its training, as validated TOML."""

from semiparse_models.recipes.loading import load_recipe
from semiparse_models.recipes.schema import Recipe

__all__ = ["Recipe", "load_recipe"]
