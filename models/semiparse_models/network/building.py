"""From a recipe to its embedder."""

from pathlib import Path

from semiparse_models.errors import InputError
from semiparse_models.network.embedder import Embedder
from semiparse_models.network.hashed import HashedEmbedder
from semiparse_models.recipes.schema import Recipe


def build_embedder(recipe: Recipe, assets: Path | None = None) -> Embedder:
    """The recipe's embedder: as training starts from it, or as described by a saved model's assets."""
    if recipe.hashed:
        return HashedEmbedder(recipe.hashed)
    from semiparse_models.network.transformer import TransformerEmbedder  # Importing it takes seconds.

    assert recipe.transformer
    if assets is None:
        return TransformerEmbedder.pretrained(recipe.transformer)
    try:
        return TransformerEmbedder.from_assets(assets)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"{assets} is missing or damaged: {error}") from None
