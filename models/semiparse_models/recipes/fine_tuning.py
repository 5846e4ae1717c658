"""The recipe for going on from a trained model: its network, with settings for a few hundred sentences."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from semiparse_models.errors import InputError
from semiparse_models.recipes.loading import dotted, merge, read_table, with_settings
from semiparse_models.recipes.schema import Recipe

_DEFAULTS = {
    "epochs": 10,
    "training": {
        "learning_rate": 6e-3,
        "anchor": 56.0,
        "clip": 0.5,  # Below most gradients' norm, so that a few odd sentences weigh no more than others.
        "update_words": 300,
        "warmup": 0.1,
        # The side loss's layer is not saved with a model, and a new one would only disturb the encoder.
        "tagging_weight": 0.0,
    },
}
_IF_IT_HAS_ONE = {
    "transformer": {"learning_rate": 6e-5},
    "segmenter": {"learning_rate": 3e-3, "update_words": 500},
}
_FIXED = ("system", "tags", "plain_spelling", "transformer.name", "*size", "*.buckets", "*.lstm_layers")


def fine_tuning_recipe(
    stored: dict[str, Any], name: str | None, settings: Iterable[str], begun: dict[str, Any] | None = None
) -> Recipe:
    """From the one that a model has `stored`. A recipe of that `name`, then the settings, may change it.

    A run that has `begun` goes on from its own recipe, as the defaults may have changed since.
    """
    source = with_settings(stored, (), "the model's recipe")
    own = source.model_dump(exclude_none=True, exclude={"language"})
    table = begun or merge(own, _DEFAULTS | {key: each for key, each in _IF_IT_HAS_ONE.items() if key in own})
    recipe = with_settings(merge(table, read_table(name) if name else {}), settings, "the fine-tuning recipe")
    before, now = dotted(own), dotted(recipe.model_dump())
    if changed := [
        f"{key} from {value!r} to {now.get(key)!r}"
        for key, value in before.items()
        if value != now.get(key) and any(fnmatchcase(key, pattern) for pattern in _FIXED)
    ]:
        raise InputError(f"fine-tuning keeps the model's network, so it cannot change {', '.join(changed)}")
    return recipe
