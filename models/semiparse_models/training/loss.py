"""The parser's loss (section 2.2 of the paper), and temperature scaling of the trained model."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from semiparse_models.network.encoder import EncoderOutput
from semiparse_models.network.layers import pad
from semiparse_models.network.model import Model, known_arcs, make_batches, mask_impossible_heads
from semiparse_models.network.scorers import PartScores
from semiparse_models.training.examples import Example

_TEMPERATURES = [round(1.05**power, 3) for power in range(-6, 19)]
# Margin scores have an arbitrary scale.
_MARGIN_TEMPERATURES = [round(1.07**power, 3) for power in range(-34, 35)]


class ParserLoss(nn.Module):
    """The loss of a batch, summed over its words. This module holds every trainable parameter."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        recipe, tags = model.recipe, model.vocabulary.tags
        learns_tags = recipe.training.tagging_weight > 0 and not recipe.tags and tags
        # The auxiliary tagging layer. It is not saved with the model, but checkpoints use this name.
        self.tagger = nn.Linear(model.encoder.size, len(tags) + 1) if learns_tags else None

    def forward(self, examples: Sequence[Example]) -> Tensor:
        model = self.model
        encoded = model.encoder([example.sentence for example in examples])
        gold = pad([example.heads for example in examples], model.device)
        # Mixed precision stops at the encoder: a tree's score adds up many small differences.
        with torch.autocast(model.device.type, enabled=False):
            scores = model.part_scores(encoded)
            if model.recipe.loss == "crf":
                loss = -model.distribution(scores, encoded.lengths).log_prob(gold).sum()
            else:
                loss = margin_loss(model, scores, encoded.lengths, gold)
                # The loss-augmented spanning tree is too poor to learn from alone.
                if not model.recipe.is_projective:
                    loss = loss + head_loss(
                        mask_impossible_heads(scores["arc"].dense(), encoded.lengths), gold
                    )
            loss = (
                loss + self._label_loss(encoded, examples, gold) + self._auxiliary_tag_loss(encoded, examples)
            )
            if (pointer := model.pointer_scores(encoded)) is not None:
                loss = loss + head_loss(pointer, pad([example.original_heads for example in examples]))
            return loss + self._tagger_loss(encoded, examples)

    def _label_loss(self, encoded: EncoderOutput, examples: Sequence[Example], gold: Tensor) -> Tensor:
        arcs = known_arcs(gold)
        scores, targets = self.model.label_scores(encoded, arcs), label_targets(self.model, examples, arcs)
        return cross_entropy(scores[0], targets[0]) + cross_entropy(scores[1], targets[1])

    def _auxiliary_tag_loss(self, encoded: EncoderOutput, examples: Sequence[Example]) -> Tensor | float:
        if self.tagger is None:
            return 0.0
        ids = self.model.vocabulary.tag_ids
        tags = pad([[-1, *(ids.get(tag, -1) for tag in example.sentence.tags)] for example in examples])
        loss = cross_entropy(self.tagger(encoded.first_layer).flatten(0, 1), tags.flatten())
        return self.model.recipe.training.tagging_weight * loss

    def _tagger_loss(self, encoded: EncoderOutput, examples: Sequence[Example]) -> Tensor | float:
        tagger, settings = self.model.tagger, self.model.recipe.tagger
        if tagger is None or settings is None:
            return 0.0
        targets = [tagger.targets(example.sentence, example.annotated) for example in examples]
        return settings.weight * sum(
            cross_entropy(
                scores, torch.tensor([target for by_column in targets for target in by_column[name]])
            )
            for name, scores in tagger(encoded, [example.sentence for example in examples]).items()
        )


def head_loss(arcs: Tensor, heads: Tensor) -> Tensor:
    """Cross-entropy of each known head, normalised per word with no tree constraint."""
    return cross_entropy(arcs, heads.clamp(min=-1))


def margin_loss(model: Model, scores: Mapping[str, PartScores], lengths: Tensor, gold: Tensor) -> Tensor:
    """Equals the structure's summed `margin_loss`, but differentiates only gold and predicted parts."""
    settings = model.recipe.training
    cost = {part: settings.span_cost if part == "span" else settings.cost for part in scores}
    with torch.no_grad():
        distribution = model.distribution(scores, lengths)
        predicted = distribution.loss_augmented(gold, cost, settings.charge).argmax
    # Scores that are not finite leave no best tree. The loss must then not be finite either.
    failed = predicted[:, 1:2] < 0
    loss = torch.where(failed.any(), torch.nan, 0.0)
    predicted_entries, gold_entries = (
        distribution.entries(gold.where(failed, predicted)),
        distribution.entries(gold),
    )
    for part, factors in scores.items():
        entries, signs = _difference(predicted_entries[part], gold_entries[part], size=gold.shape[1])
        mismatches = {"spurious": signs > 0, "missed": signs < 0, "both": signs != 0}[settings.charge]
        loss = loss + factors.at(entries) @ signs + cost[part] * mismatches.sum()
    return loss


def _difference(first: Tensor, second: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The symmetric difference of two sets of rows, with sign 1 for rows of `first` and -1 for `second`."""
    strides = size ** torch.arange(first.shape[1], device=first.device).flip(0)
    first_keys, second_keys = (first * strides).sum(1), (second * strides).sum(1)
    first, second = first[~torch.isin(first_keys, second_keys)], second[~torch.isin(second_keys, first_keys)]
    signs = torch.cat([first.new_ones(len(first)), -second.new_ones(len(second))])
    return torch.cat([first, second]), signs.float()


def label_targets(model: Model, examples: Sequence[Example], arcs: Tensor) -> tuple[Tensor, Tensor]:
    """The gold label class and mark class of each arc, or -1 where there is none."""
    class_ids, mark_ids = model.vocabulary.class_ids, model.vocabulary.mark_ids
    chosen = [(examples[b], head, word) for b, head, word in arcs.tolist()]
    labels = [
        class_ids.get((example.sentence.labels[word - 1], head == 0), -1) for example, head, word in chosen
    ]
    marks = [
        -1 if not head else mark_ids.get(example.marks[word], -1) if word in example.marks else 0
        for example, head, word in chosen
    ]
    return torch.tensor(labels, dtype=torch.long), torch.tensor(marks, dtype=torch.long)


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(scores, targets.to(scores.device), ignore_index=-1, reduction="sum")


@torch.no_grad()
def calibrate(model: Model, examples: Sequence[Example]) -> dict[str, float]:
    """Temperature scaling (Guo et al., 2017) for trees and for labels, by grid search on held-out examples.

    The temperatures are folded into the scorers' weights. Neither changes its own scorer's ranking.
    """
    model.eval()
    tree_losses = dict.fromkeys(_MARGIN_TEMPERATURES if model.recipe.loss == "margin" else _TEMPERATURES, 0.0)
    label_losses = dict.fromkeys(_TEMPERATURES, 0.0)
    for batch in make_batches([example.sentence for example in examples], model):
        chosen = [examples[index] for index in batch]
        encoded = model.encoder([example.sentence for example in chosen])
        gold = pad([example.heads for example in chosen], model.device)
        scores = {part: factors.dense() for part, factors in model.part_scores(encoded).items()}
        for temperature in tree_losses:
            scaled = {part: values / temperature for part, values in scores.items()}
            tree_losses[temperature] -= float(model.structure(scaled, encoded.lengths).log_prob(gold).sum())
        arcs = known_arcs(gold)
        label_scores, labels = model.label_scores(encoded, arcs)[0], label_targets(model, chosen, arcs)[0]
        for temperature in label_losses:
            label_losses[temperature] += float(cross_entropy(label_scores / temperature, labels))
    tree, label = (min(losses, key=losses.__getitem__) for losses in (tree_losses, label_losses))
    model.apply_temperatures(tree, label)
    return {"tree_temperature": tree, "label_temperature": label}
