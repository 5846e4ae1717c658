"""The margin loss, and temperature scaling."""

import pytest
import torch

from semiparse_models.network.layers import pad
from semiparse_models.recipes import SYSTEMS
from semiparse_models.training.loss import calibrate, margin_loss
from tests.models.support import random_model


def score(model, examples):
    encoding = model.encoder([example.sentence for example in examples])
    return model.part_scores(encoding), encoding.lengths, pad([example.heads for example in examples])


@pytest.mark.parametrize("system", SYSTEMS)
@pytest.mark.parametrize("charge", ["spurious", "missed", "both"])
def test_the_sparse_margin_loss_equals_the_librarys_with_its_gradient(system, charge):
    model, examples = random_model(f"system={system}", f"training.charge={charge}")
    scores, lengths, gold = score(model.train(), examples)
    cost = {part: 1.5 if part == "span" else 1.0 for part in scores}
    losses = [
        margin_loss(model, scores, lengths, gold),
        model.distribution(scores, lengths).margin_loss(gold, cost, charge).sum(),
    ]
    weights = [*model.scorers.parameters(), *model.encoder.parameters()]
    sparse, dense = ((loss, *torch.autograd.grad(loss, weights, retain_graph=True)) for loss in losses)
    assert losses[0] > 0
    torch.testing.assert_close(sparse, dense, atol=1e-3, rtol=1e-3)


def test_calibration_cools_an_overconfident_model_and_keeps_its_trees():
    model, examples = random_model("loss=crf")
    scores, lengths, gold = score(model, examples)
    before = model.distribution(scores, lengths)
    trees, likelihood, best = before.argmax, before.log_prob(gold).sum(), before.max
    temperature = calibrate(model, examples)["tree_temperature"]
    after = model.distribution(*score(model, examples)[:2])
    assert temperature > 1
    assert after.log_prob(gold).sum() > likelihood
    assert torch.equal(after.argmax, trees)
    torch.testing.assert_close(after.max * temperature, best)
