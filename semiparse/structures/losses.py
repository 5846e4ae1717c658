"""The scores of given trees, and the losses against gold ones."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.problem import Hamming, Problem
from semiparse.deduction.reading import parts_of
from semiparse.entries import same_trees, total_score
from semiparse.semirings.costs import Charge, Cost, cost_by_part, rates_of
from semiparse.structures.codec import Codec, GivenTrees


def score(codec: Codec, trees: GivenTrees, problem: Problem, dtype: torch.dtype | None = None) -> Tensor:
    scores = total_score(problem.with_costs_added().scores, trees.entries, dtype)
    if not trees.valid.all():
        scores = scores.where(codec.tensor(trees.valid), -math.inf)
    return scores.view(trees.shape)


def hamming(codec: Codec, gold: GivenTrees, cost: Cost, charge: Charge) -> Hamming:
    shapes = {name: (*gold.shape, *codec.state.shape(name)) for name in parts_of(codec.structure)}
    return Hamming(
        {name: gold.entries[name] for name in shapes}, cost_by_part(cost, shapes), rates_of(charge)
    )


def margin_loss(codec: Codec, gold: GivenTrees, cost: Cost, charge: Charge) -> Tensor:
    state, delta = codec.state, hamming(codec, gold, cost, charge)
    problem = state.problem()
    rival = state.solver.best_trees(problem._replace(costs=(*problem.costs, delta)), 1)
    gold_score = score(codec, gold, problem, rival.scores.dtype)
    codec.refuse(gold_score.numpy(force=True) == -math.inf, "is gold, but scores -inf")
    loss = delta.with_constant(rival.scores_with_gradient(problem)[0] - gold_score, problem.scores)
    loss = loss if loss.dtype == state.batch.dtype else loss.float()
    # Two ways of adding up the gold score round differently, and must not leave a loss.
    return loss.masked_fill(codec.tensor(same_trees(rival.entries, gold.entries)), 0).relu()


def expected_cost(codec: Codec, gold: GivenTrees, cost: Cost, charge: Charge) -> Tensor:
    state, delta = codec.state, hamming(codec, gold, cost, charge)
    log_partition, marginals = state.solver.marginals(state.problem())
    costs = delta.add_to({name: torch.zeros_like(part) for name, part in marginals.items()})
    by_part = [(costs[name] * part).flatten(1).sum(dim=1) for name, part in marginals.items()]
    expected = delta.with_constant(torch.stack(by_part).sum(dim=0), marginals)
    return expected.masked_fill(log_partition == -math.inf, 0)
