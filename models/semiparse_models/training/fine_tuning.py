"""Loads the source model of fine-tuning, and extends it with new labels, tags and edit scripts."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from semiparse_models.network.model import Model, model_from_config
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe, SegmenterSettings
from semiparse_models.segmenting.segmenter import Conventions, Segmenter
from semiparse_models.storage.folder import ENCODER, fingerprint
from semiparse_models.storage.serialization import load_config, load_model, load_segmenter
from semiparse_models.training.parser_trainer import describe_scores, dev_scores
from semiparse_models.treebank.sentence import Sentence

logger = logging.getLogger(__name__)

_IDENTITY_BIAS = 3.0

Network = TypeVar("Network", bound=nn.Module)


class SourceModel:
    """The model that `--from` names. Its folder is never written to."""

    def __init__(self, name: str, folder: Path) -> None:
        self.name, self.folder = name, folder
        self.model, self.fingerprint = load_model(folder), fingerprint(folder)
        self.segmenter, self.language = load_segmenter(folder), load_config(folder).language

    def score(self, dev: Sequence[Sentence], recipe: Recipe, device: torch.device) -> dict[str, Any]:
        scores = dev_scores(self.model.to(device), dev, recipe.training)
        self.model.cpu()
        logger.info("before fine-tuning: %s", describe_scores(scores))
        return scores

    def extended_model(self, recipe: Recipe, vocabulary: Vocabulary) -> Model:
        """A copy of the model for a vocabulary that extends its own."""
        old = self.model
        model = model_from_config(recipe, vocabulary, old.encoder.embedder.spelling, self.folder / ENCODER)
        sections = zip(old.labeller.weight.split(old.label_sections, 1), model.label_sections, strict=True)
        labels = torch.cat(
            [_zero_pad(weight, (len(weight), size, len(weight))) for weight, size in sections], dim=1
        )
        _load_padded(model, old.state_dict() | {"labeller.weight": labels})
        if temperatures := self.temperatures_to_undo(recipe):
            model.apply_temperatures(*(1 / value for value in temperatures.values()))
        return model

    def temperatures_to_undo(self, recipe: Recipe) -> dict[str, float]:
        """The margin loss needs uncalibrated scores, which are on the scale of its cost."""
        return self.model.temperatures if recipe.loss == self.model.recipe.loss == "margin" else {}

    def extended_segmenter(self, settings: SegmenterSettings, conventions: Conventions) -> Segmenter:
        """A copy of the segmenter for conventions that extend its own."""
        assert self.segmenter
        segmenter = Segmenter(settings, conventions)
        if segmenter.expander:  # A new expander starts by predicting the identity script.
            nn.init.zeros_(segmenter.expander.weight)
            segmenter.expander.bias.data[0] = _IDENTITY_BIAS
        return _load_padded(segmenter, self.segmenter.state_dict())


def _load_padded(network: Network, old: Mapping[str, Tensor]) -> Network:
    """Load the old weights, with zeros for new classes. Layers that are new keep their random weights."""
    network.load_state_dict(
        {
            name: _zero_pad(old[name], new.shape) if name in old else new
            for name, new in network.state_dict().items()
        }
    )
    return network


def _zero_pad(weight: Tensor, shape: Sequence[int]) -> Tensor:
    if weight.shape == tuple(shape):
        return weight
    result = weight.new_zeros(shape)
    result[tuple(map(slice, weight.shape))] = weight.detach()
    return result
