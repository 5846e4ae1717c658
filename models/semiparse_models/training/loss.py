"""The paper's section 2.2: a loss on the tree, plus cross-entropy on the labels."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn

from semiparse_models.network.batching import pad
from semiparse_models.network.encoder import Encoding
from semiparse_models.network.model import Model, among_heads, known_arcs
from semiparse_models.network.scorers import PartScores
from semiparse_models.training.examples import Example


class Loss(nn.Module):
    """The loss of a batch, summed over its words. It holds every weight that training updates."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        recipe, tags = model.recipe, model.vocabulary.tags
        learns_tags = recipe.training.tagging_weight > 0 and not recipe.tags and tags
        # A side loss, which is not saved with the model. Checkpoints know it by this name.
        self.tagger = nn.Linear(model.encoder.size, len(tags) + 1) if learns_tags else None

    def forward(self, examples: Sequence[Example]) -> Tensor:
        model = self.model
        encoding = model.encoder([example.sentence for example in examples])
        gold = pad([example.heads for example in examples], model.device)
        # Mixed precision stops at the encoder: a tree's score adds up many small differences.
        with torch.autocast(model.device.type, enabled=False):
            scores = model.part_scores(encoding)
            if model.recipe.loss == "crf":
                loss = -model.distribution(scores, encoding.lengths).log_prob(gold).sum()
            else:
                loss = margin_loss(model, scores, encoding.lengths, gold)
                # Among all trees the rival is so poor that it teaches little.
                if not model.recipe.is_projective:
                    loss = loss + head_loss(among_heads(scores["arc"].dense(), encoding.lengths), gold)
            loss = loss + self._label_loss(encoding, examples, gold) + self._tagging_loss(encoding, examples)
            if (pointer := model.pointer_scores(encoding)) is not None:
                loss = loss + head_loss(pointer, pad([example.true_heads for example in examples]))
            return loss + self._columns_loss(encoding, examples)

    def _label_loss(self, encoding: Encoding, examples: Sequence[Example], gold: Tensor) -> Tensor:
        arcs = known_arcs(gold)
        scores, targets = self.model.label_scores(encoding, arcs), label_targets(self.model, examples, arcs)
        return cross_entropy(scores[0], targets[0]) + cross_entropy(scores[1], targets[1])

    def _tagging_loss(self, encoding: Encoding, examples: Sequence[Example]) -> Tensor | float:
        if self.tagger is None:
            return 0.0
        ids = self.model.vocabulary.tag_ids
        tags = pad([[-1, *(ids.get(tag, -1) for tag in example.sentence.tags)] for example in examples])
        loss = cross_entropy(self.tagger(encoding.first_layer).flatten(0, 1), tags.flatten())
        return self.model.recipe.training.tagging_weight * loss

    def _columns_loss(self, encoding: Encoding, examples: Sequence[Example]) -> Tensor | float:
        tagger, settings = self.model.tagger, self.model.recipe.tagger
        if tagger is None or settings is None:
            return 0.0
        targets = [tagger.targets(example.sentence, example.annotated) for example in examples]
        return settings.weight * sum(
            cross_entropy(scores, torch.tensor([target for each in targets for target in each[name]]))
            for name, scores in tagger(encoding, [example.sentence for example in examples]).items()
        )


def head_loss(arcs: Tensor, heads: Tensor) -> Tensor:
    """Cross-entropy on each known head, as if every word chose its own."""
    return cross_entropy(arcs, heads.clamp(min=-1))


def margin_loss(model: Model, scores: Mapping[str, PartScores], lengths: Tensor, gold: Tensor) -> Tensor:
    """The sum of the library's `margin_loss`, with gradients through the gold and rival parts only."""
    settings = model.recipe.training
    cost = {part: settings.span_cost if part == "span" else settings.cost for part in scores}
    with torch.no_grad():
        distribution = model.distribution(scores, lengths)
        rival = distribution.loss_augmented(gold, cost, settings.charge).argmax
    # Scores that are not finite leave no best tree. The loss must then not be finite either.
    failed = rival[:, 1:2] < 0
    loss = torch.where(failed.any(), torch.nan, 0.0)
    rival_entries, gold_entries = distribution.entries(gold.where(failed, rival)), distribution.entries(gold)
    for part, factors in scores.items():
        entries, signs = _difference(rival_entries[part], gold_entries[part], size=gold.shape[1])
        mismatches = {"spurious": signs > 0, "missed": signs < 0, "both": signs != 0}[settings.charge]
        loss = loss + factors.at(entries) @ signs + cost[part] * mismatches.sum()
    return loss


def _difference(first: Tensor, second: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """The rows that only one of two sets has, with 1 for those of the first and -1 for the second."""
    strides = size ** torch.arange(first.shape[1], device=first.device).flip(0)
    first_keys, second_keys = (first * strides).sum(1), (second * strides).sum(1)
    first, second = first[~torch.isin(first_keys, second_keys)], second[~torch.isin(second_keys, first_keys)]
    signs = torch.cat([first.new_ones(len(first)), -second.new_ones(len(second))])
    return torch.cat([first, second]), signs.float()


def label_targets(model: Model, examples: Sequence[Example], arcs: Tensor) -> tuple[Tensor, Tensor]:
    """The classes of the gold label and mark of each arc, or -1 where there is nothing to learn."""
    class_ids, mark_ids = model.vocabulary.class_ids, model.vocabulary.mark_ids
    chosen = [(examples[b], head, word) for b, head, word in arcs.tolist()]
    labels = [class_ids.get((each.sentence.labels[word - 1], head == 0), -1) for each, head, word in chosen]
    marks = [mark_ids.get(each.marks.get(word, ""), 0) if head else -1 for each, head, word in chosen]
    return torch.tensor(labels, dtype=torch.long), torch.tensor(marks, dtype=torch.long)


def cross_entropy(scores: Tensor, targets: Tensor) -> Tensor:
    return nn.functional.cross_entropy(scores, targets.to(scores.device), ignore_index=-1, reduction="sum")
