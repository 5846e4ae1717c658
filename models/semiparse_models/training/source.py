"""The model that fine-tuning starts from, and its networks with room for new labels, tags and edits."""

import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from semiparse_models.errors import InputError
from semiparse_models.network.building import saved_model
from semiparse_models.network.model import Model
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe, SegmenterSettings
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.folder import language_of, load_model, load_segmenter
from semiparse_models.storage.layout import ENCODER, fingerprint
from semiparse_models.training.dev_scores import describe_scores, dev_scores
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_UNEXPANDED_ODDS = 3.0

Network = TypeVar("Network", bound=nn.Module)


class Source:
    """Its folder is only read."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.model, self.fingerprint = load_model(folder), fingerprint(folder)
        self.segmenter, self.language = load_segmenter(folder), language_of(folder)

    def refuse_as_output(self, output: Path) -> None:
        output = output.resolve()
        if any(each.exists() and os.path.samefile(each, self.folder) for each in (output, *output.parents)):
            raise InputError(f"fine-tuning never changes {self.folder}: choose an --output outside it")

    def score(self, dev: Sequence[Sentence], recipe: Recipe, device: torch.device) -> dict[str, Any]:
        scores = dev_scores(self.model.to(device), dev, recipe.training)
        self.model.cpu()
        logger.info("before fine-tuning: %s", describe_scores(scores))
        return scores

    def grown_model(self, recipe: Recipe, vocabulary: Vocabulary) -> Model:
        """The vocabulary must begin as this model's does."""
        old = self.model
        model = saved_model(recipe, vocabulary, old.encoder.embedder.spelling, self.folder / ENCODER)
        sections = zip(old.labeller.weight.split(old.label_sections, 1), model.label_sections, strict=True)
        labels = torch.cat([_padded(each, (len(each), size, len(each))) for each, size in sections], dim=1)
        _filled(model, old.state_dict() | {"labeller.weight": labels})
        if temperatures := self.undone_temperatures(recipe):
            model.cool(*(1 / each for each in temperatures.values()))
        return model

    def undone_temperatures(self, recipe: Recipe) -> dict[str, float]:
        """The margin loss needs the scores on the scale of its cost, as they were before calibration."""
        return self.model.temperatures if recipe.loss == self.model.recipe.loss == "margin" else {}

    def grown_segmenter(self, settings: SegmenterSettings, conventions: Conventions) -> Segmenter:
        """The conventions must go on from this model's."""
        assert self.segmenter
        segmenter = Segmenter(settings, conventions)
        if segmenter.expander:  # If it is new, it starts by leaving each token as it is.
            nn.init.zeros_(segmenter.expander.weight)
            segmenter.expander.bias.data[0] = _UNEXPANDED_ODDS
        return _filled(segmenter, self.segmenter.state_dict())


def _filled(network: Network, old: Mapping[str, Tensor]) -> Network:
    """A layer that is new keeps its random start. In an old one, each new class starts from zero."""
    network.load_state_dict(
        {
            name: _padded(old[name], new.shape) if name in old else new
            for name, new in network.state_dict().items()
        }
    )
    return network


def _padded(weight: Tensor, shape: Sequence[int]) -> Tensor:
    if weight.shape == tuple(shape):
        return weight
    result = weight.new_zeros(shape)
    result[tuple(map(slice, weight.shape))] = weight.detach()
    return result
