"""Temperature scaling (Guo et al., 2017), for trees and for labels."""

from collections.abc import Sequence

import torch

from semiparse_models.network.batching import batches, pad
from semiparse_models.network.model import Model, known_arcs
from semiparse_models.training.examples import Example
from semiparse_models.training.loss import cross_entropy, label_targets

_FOR_LIKELIHOOD = [round(1.05**power, 3) for power in range(-6, 19)]
_FOR_MARGIN = [round(1.07**power, 3) for power in range(-34, 35)]  # The cost sets the scale of its scores.


@torch.no_grad()
def calibrate(model: Model, examples: Sequence[Example]) -> dict[str, float]:
    """Divide the scorers' weights by the temperatures that make held-out examples most likely.

    The best tree and the best labels stay as they were.
    """
    model.eval()
    for_trees = dict.fromkeys(_FOR_MARGIN if model.recipe.loss == "margin" else _FOR_LIKELIHOOD, 0.0)
    for_labels = dict.fromkeys(_FOR_LIKELIHOOD, 0.0)
    for batch in batches([example.sentence for example in examples], model):
        chosen = [examples[index] for index in batch]
        encoding = model.encoder([example.sentence for example in chosen])
        gold = pad([example.heads for example in chosen], model.device)
        scores = {part: factors.dense() for part, factors in model.part_scores(encoding).items()}
        for temperature in for_trees:
            cooled = {part: values / temperature for part, values in scores.items()}
            for_trees[temperature] -= float(model.structure(cooled, encoding.lengths).log_prob(gold).sum())
        arcs = known_arcs(gold)
        label_scores, labels = model.label_scores(encoding, arcs)[0], label_targets(model, chosen, arcs)[0]
        for temperature in for_labels:
            for_labels[temperature] += float(cross_entropy(label_scores / temperature, labels))
    tree, label = (min(losses, key=losses.__getitem__) for losses in (for_trees, for_labels))
    model.cool(tree, label)
    return {"tree_temperature": tree, "label_temperature": label}
