"""Temperature scaling (Guo et al., 2017), for trees and for labels."""

from collections.abc import Sequence

import torch

from semiparse_models.network.batching import batches, pad
from semiparse_models.network.model import Model, known_arcs
from semiparse_models.training.examples import Example
from semiparse_models.training.loss import cross_entropy, label_targets

_TEMPERATURES = [round(1.05**power, 3) for power in range(-6, 19)]


@torch.no_grad()
def calibrate(model: Model, examples: Sequence[Example]) -> dict[str, float]:
    """Divide the scorers' weights by the temperatures that make held-out examples most likely.

    The best tree and the best labels stay as they were.
    """
    model.eval()
    losses = torch.zeros(len(_TEMPERATURES), 2, device=model.device)
    for batch in batches([example.sentence for example in examples], model):
        chosen = [examples[index] for index in batch]
        encoding = model.encoder([example.sentence for example in chosen])
        gold = pad([example.heads for example in chosen], model.device)
        scores = {part: factors.dense() for part, factors in model.part_scores(encoding).items()}
        arcs = known_arcs(gold)
        label_scores, labels = model.label_scores(encoding, arcs)[0], label_targets(model, chosen, arcs)[0]
        for loss, temperature in zip(losses, _TEMPERATURES, strict=True):
            cooled = {part: values / temperature for part, values in scores.items()}
            loss[0] -= model.structure(cooled, encoding.lengths).log_prob(gold).sum()
            loss[1] += cross_entropy(label_scores / temperature, labels)
    for_trees, for_labels = (_TEMPERATURES[index] for index in losses.argmin(0).tolist())
    model.cool(for_trees, for_labels)
    return {"tree_temperature": for_trees, "label_temperature": for_labels}
