"""The whole parser network, how it is built from a recipe, and how sentences are batched for it."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

import semiparse
from semiparse import DependencyStructure
from semiparse_models import limits
from semiparse_models.errors import InputError, one_line
from semiparse_models.network.embedders import Embedder, HashedEmbedder, Spelling, spelling_of
from semiparse_models.network.encoder import Encoder, EncoderOutput
from semiparse_models.network.scorers import DistanceBiaffine, LabelBiaffine, PartScores, part_scorer
from semiparse_models.network.tagger import Tagger
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes import SYSTEMS
from semiparse_models.recipes.schema import Recipe
from semiparse_models.treebank.sentence import Sentence

_MAX_PADDING = 0.08  # Past this share of the word budget, padding costs more than starting another batch.


class Model(nn.Module):
    """An encoder, a scorer for each part of the system's structure, a labeller, a pointer and a tagger.

    The pointer scores the original heads of lifted arcs. It and the tagger are optional.
    """

    def __init__(self, embedder: Embedder, recipe: Recipe, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.recipe, self.vocabulary = recipe, vocabulary
        self.temperatures: dict[str, float] = {}  # From calibration; already folded into the weights.
        self.structure: type[DependencyStructure] = getattr(semiparse, SYSTEMS[recipe.system])
        self.encoder = Encoder(embedder, recipe, vocabulary)
        size, settings = self.encoder.size, recipe.network
        parts = sorted(self.structure.part_names)
        self.scorers = nn.ModuleDict({part: part_scorer(part, size, recipe) for part in parts})
        self.label_sections = [
            len(vocabulary.labels),
            len(vocabulary.marks) + 1,
            len(vocabulary.other_root_labels),
        ]
        self.labeller = LabelBiaffine(size, settings.label_size, settings.dropout, sum(self.label_sections))
        has_pointer = vocabulary.marks and vocabulary.lowering == "pointer"
        self.pointer = DistanceBiaffine(size, settings.label_size, settings.dropout) if has_pointer else None
        self.tagger = None
        if recipe.tagger and vocabulary.columns:
            features = self.encoder.input_size + 2 * size
            self.tagger = Tagger(features, recipe.tagger.size, settings.dropout, vocabulary)

    @property
    def device(self) -> torch.device:
        return self.labeller.weight.device

    def chart_cells(self, words: int) -> int:
        """The size of the largest score tensor or chart of one sentence."""
        return (words + 1) ** (3 if "sib" in self.scorers or "span" in self.scorers else 2)

    def part_scores(self, encoded: EncoderOutput) -> dict[str, PartScores]:
        return {part: scorer(encoded) for part, scorer in self.scorers.items()}

    def distribution(self, scores: Mapping[str, PartScores], lengths: Tensor) -> DependencyStructure:
        return self.structure({part: factors.dense() for part, factors in scores.items()}, lengths)

    def pointer_scores(self, encoded: EncoderOutput) -> Tensor | None:
        """B, N, N: scores of the original heads, before lifting. No gradient flows to the encoder."""
        if self.pointer is None:
            return None
        detached = encoded._replace(words=encoded.words.detach())
        return mask_impossible_heads(self.pointer(detached).dense(), encoded.lengths)

    def label_scores(self, encoded: EncoderOutput, arcs: Tensor) -> tuple[Tensor, Tensor]:
        """Label scores (arcs, classes) and mark scores (arcs, marks + 1), for arcs in rows `[b, h, d]`."""
        return self.split_label_scores(self.labeller(encoded).at(arcs), arcs[:, 1])

    def split_label_scores(self, scores: Tensor, heads: Tensor) -> tuple[Tensor, Tensor]:
        """Split the labeller's scores for arcs from `heads` into those of labels and those of marks."""
        labels, marks, roots = scores.split(self.label_sections, dim=-1)
        roots = nn.functional.pad(roots, (1, 0))  # The most frequent root label has a fixed score of 0.
        is_root = heads[..., None] == 0
        sides = labels.masked_fill(is_root, -math.inf), roots.masked_fill(~is_root, -math.inf)
        return torch.cat(sides, dim=-1), marks

    @torch.no_grad()
    def apply_temperatures(self, tree_temperature: float, label_temperature: float) -> None:
        """Divide the scorers' weights by the temperatures. Marks and the pointer are left unscaled."""
        for part in self.scorers:
            self.scorers.get_parameter(f"{part}.weight").div_(tree_temperature)
        labels, _, roots = self.labeller.weight.split(self.label_sections, dim=1)
        labels.div_(label_temperature)
        roots.div_(label_temperature)


def mask_impossible_heads(arcs: Tensor, lengths: Tensor) -> Tensor:
    """Set arc scores [b, h, d] to -inf where h = d or h is padding."""
    heads = torch.arange(arcs.shape[1], device=arcs.device)[:, None]
    return arcs.masked_fill((heads == heads.T) | (heads > lengths[:, None, None]), -math.inf)


def known_arcs(heads: Tensor) -> Tensor:
    """The arcs whose head is known, as rows `[b, h, d]`."""
    b, d = (heads >= 0).nonzero().unbind(1)
    return torch.stack([b, heads[b, d], d], dim=1)


def make_batches(sentences: Sequence[Sentence], model: Model) -> list[list[int]]:
    """Group sentence indices by length, within the recipe's budgets. An oversized sentence goes alone."""
    budget = model.recipe.training
    lengths = [model.encoder.embedder.length(sentence.words) for sentence in sentences]
    result: list[list[int]] = []
    longest = unpadded = 0  # In the last batch: the most words, and the positions that are not padding.
    for index in sorted(range(len(sentences)), key=lengths.__getitem__):
        longest, unpadded = max(longest, len(sentences[index])), unpadded + lengths[index]
        size = len(result[-1]) + 1 if result else 0
        padded = size * lengths[index]
        fits = padded <= budget.batch_words and size * model.chart_cells(longest) <= budget.batch_cells
        if result and fits and padded - unpadded <= _MAX_PADDING * budget.batch_words:
            result[-1].append(index)
        else:
            result.append([index])
            longest, unpadded = len(sentences[index]), lengths[index]
    return result


def untrained_model(recipe: Recipe, vocabulary: Vocabulary, spelling: Spelling | None = None) -> Model:
    """A model at the start of training. Only a transformer has pretrained weights."""
    spelling = spelling or spelling_of(recipe)
    if recipe.hashed:
        with torch.device("meta"):
            check_size(Model(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary))
        return Model(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary)

    from semiparse_models.network.transformer import TransformerEmbedder, load_pretrained  # Slow to import.

    assert recipe.transformer
    embedder = TransformerEmbedder(*load_pretrained(recipe.transformer.name), spelling)
    embedder.freeze(recipe.transformer.freeze)
    with torch.device("meta"):
        check_size(Model(embedder, recipe, vocabulary))
    return Model(embedder, recipe, vocabulary)


def model_from_config(recipe: Recipe, vocabulary: Vocabulary, spelling: Spelling, assets: Path) -> Model:
    """A model with the architecture of a saved one, ready for `load_state_dict`."""
    if recipe.hashed:
        return Model(HashedEmbedder(recipe.hashed, spelling), recipe, vocabulary)

    from semiparse_models.network.transformer import TransformerEmbedder, load_assets  # Slow to import.

    try:
        embedder = TransformerEmbedder(*load_assets(assets), spelling)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise InputError(f"{assets} is missing or damaged: {one_line(error)}") from None
    assert recipe.transformer
    embedder.freeze(recipe.transformer.freeze)
    return Model(embedder, recipe, vocabulary)


def check_size(network: nn.Module) -> None:
    """Raise `InputError` if a network is too large. Build it on the meta device, which allocates nothing."""
    sizes = {name: weight.numel() for name, weight in network.named_parameters() if weight.is_meta}
    if sum(sizes.values()) > limits.WEIGHTS:
        raise InputError(
            f"the network would have {sum(sizes.values()):,} weights, over the limit of {limits.WEIGHTS:,}; "
            f"its largest tensor is {max(sizes, key=sizes.__getitem__)}"
        )
