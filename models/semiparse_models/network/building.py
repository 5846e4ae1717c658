"""From a recipe to its network."""

from pathlib import Path

import torch
from torch import nn

from semiparse_models import limits
from semiparse_models.errors import InputError, one_line
from semiparse_models.network.embedder import Embedder
from semiparse_models.network.hashed import HashedEmbedder
from semiparse_models.network.model import Model
from semiparse_models.network.spelling import Spelling, spelling_of
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe, SegmenterSettings
from semiparse_models.segmenting.segmenter import Conventions, Segmenter


def untrained_model(recipe: Recipe, vocabulary: Vocabulary, spelling: Spelling | None = None) -> Model:
    """The network as training starts from it."""
    spelling = spelling or spelling_of(recipe)
    if recipe.hashed:
        with torch.device("meta"):
            _check_size(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary)
        return Model(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary)
    # Importing transformers takes seconds.
    from semiparse_models.network.pretrained import load_pretrained
    from semiparse_models.network.transformer import TransformerEmbedder

    assert recipe.transformer
    embedder = TransformerEmbedder(*load_pretrained(recipe.transformer.name), spelling)
    embedder.freeze(recipe.transformer.freeze)
    _check_size(embedder, recipe, vocabulary)
    return Model(embedder, recipe, vocabulary)


def untrained_segmenter(settings: SegmenterSettings, conventions: Conventions) -> Segmenter:
    with torch.device("meta"):
        _check_outline(nn.ModuleDict({"segmenter": Segmenter(settings, conventions)}))
    return Segmenter(settings, conventions)


def saved_model(recipe: Recipe, vocabulary: Vocabulary, spelling: Spelling, assets: Path) -> Model:
    """The network that a model folder describes, ready to be given its weights."""
    if recipe.hashed:
        return Model(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary)
    from semiparse_models.network.pretrained import load_assets
    from semiparse_models.network.transformer import TransformerEmbedder

    try:
        embedder = TransformerEmbedder(*load_assets(assets), spelling)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"{assets} is missing or damaged: {one_line(error)}") from None
    assert recipe.transformer
    embedder.freeze(recipe.transformer.freeze)
    return Model(embedder, recipe, vocabulary)


def _check_size(embedder: Embedder, recipe: Recipe, vocabulary: Vocabulary) -> None:
    with torch.device("meta"):  # Shapes alone: no memory, and no random numbers.
        outline = Model(embedder, recipe, vocabulary)
    _check_outline(outline)


def _check_outline(outline: nn.Module) -> None:
    sizes = {name: weight.numel() for name, weight in outline.named_parameters() if weight.is_meta}
    if sum(sizes.values()) > limits.WEIGHTS:
        raise InputError(
            f"the network would have {sum(sizes.values()):,} weights, over the limit of {limits.WEIGHTS:,}; "
            f"its largest tensor is {max(sizes, key=sizes.__getitem__)}"
        )
