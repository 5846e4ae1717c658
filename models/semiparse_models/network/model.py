"""The whole network."""

import math
from collections.abc import Mapping

import torch
from torch import Tensor, nn

import semiparse
from semiparse import DependencyStructure
from semiparse_models.network.embedder import Embedder
from semiparse_models.network.encoder import Encoder, Encoding
from semiparse_models.network.scorers import DistanceBiaffine, LabelBiaffine, PartScores, part_scorer
from semiparse_models.network.tagger import Tagger
from semiparse_models.network.vocabulary import Vocabulary
from semiparse_models.recipes.schema import Recipe
from semiparse_models.systems import SYSTEMS


class Model(nn.Module):
    """An encoder, and scorers: for each part that the recipe's system has, labels, lowering and tags."""

    def __init__(self, embedder: Embedder, recipe: Recipe, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.recipe, self.vocabulary = recipe, vocabulary
        self.temperatures: dict[str, float] = {}  # Those of calibration, which its weights have in them.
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
        lowers = vocabulary.marks and vocabulary.lowering == "pointer"
        self.pointer = DistanceBiaffine(size, settings.label_size, settings.dropout) if lowers else None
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

    def part_scores(self, encoding: Encoding) -> dict[str, PartScores]:
        return {part: scorer(encoding) for part, scorer in self.scorers.items()}

    def distribution(self, scores: Mapping[str, PartScores], lengths: Tensor) -> DependencyStructure:
        return self.structure({part: factors.dense() for part, factors in scores.items()}, lengths)

    def pointer_scores(self, encoding: Encoding) -> Tensor | None:
        """B, N, N: the scores of true heads, crossing or not. The encoder learns nothing from them."""
        if self.pointer is None:
            return None
        return among_heads(
            self.pointer(encoding._replace(words=encoding.words.detach())).dense(), encoding.lengths
        )

    def label_scores(self, encoding: Encoding, arcs: Tensor) -> tuple[Tensor, Tensor]:
        """For arcs given as rows `[b, h, d]`, the scores of the vocabulary's `classes` and of each mark."""
        labels, marks, roots = self.labeller(encoding, arcs).split(self.label_sections, dim=1)
        roots = nn.functional.pad(roots, (1, 0))  # The commonest scores 0, so a lone one needs no weights.
        is_root = arcs[:, 1:2] == 0
        sides = labels.masked_fill(is_root, -math.inf), roots.masked_fill(~is_root, -math.inf)
        return torch.cat(sides, dim=1), marks

    @torch.no_grad()
    def cool(self, for_trees: float, for_labels: float) -> None:
        """Divide scores by these temperatures. Marks keep theirs, as they are weighed against the pointer."""
        for part in self.scorers:
            self.scorers.get_parameter(f"{part}.weight").div_(for_trees)
        labels, _, roots = self.labeller.weight.split(self.label_sections, dim=1)
        labels.div_(for_labels)
        roots.div_(for_labels)


def among_heads(arcs: Tensor, lengths: Tensor) -> Tensor:
    """Scores [b, h, d], with -inf where h is d or lies in the padding."""
    heads = torch.arange(arcs.shape[1], device=arcs.device)[:, None]
    return arcs.masked_fill((heads == heads.T) | (heads > lengths[:, None, None]), -math.inf)


def known_arcs(heads: Tensor) -> Tensor:
    """Rows `[b, h, d]`."""
    b, d = (heads >= 0).nonzero().unbind(1)
    return torch.stack([b, heads[b, d], d], dim=1)
