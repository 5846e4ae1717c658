"""The scores of given trees, and the losses against gold trees."""

from __future__ import annotations

import math

import torch
from torch import Tensor

from semiparse.backends.entries import TreeEntries, concatenate, same_trees
from semiparse.backends.problem import HammingCost
from semiparse.deduction.derivations import repeatable_parts
from semiparse.deduction.reading import parts_of, spanning_spec
from semiparse.distribution.codecs.base import Codec, GivenTrees
from semiparse.distribution.state import State
from semiparse.semirings.costs import Charge, Cost, cost_by_part, rates_of
from semiparse.utils.tensors import flatten_rows


def score(state: State, trees: GivenTrees) -> Tensor:
    problem = state.problem(needs_chart=False).with_costs_added()
    if problem.needs_gradient:
        problem.check_memory(problem.nbytes)
    scores = state.solver.score_trees(problem.scores, trees.entries)
    return state.with_constant(where_valid(trees, scores.view(trees.shape)))


def where_valid(trees: GivenTrees, scores: Tensor) -> Tensor:
    """Scores or log-probabilities, with -inf for each tree that the rules do not derive."""
    if trees.valid.all():
        return scores
    return scores.where(torch.as_tensor(trees.valid, device=scores.device).view(trees.shape), -math.inf)


def hamming(codec: Codec, gold: TreeEntries, cost: Cost, charge: Charge) -> HammingCost:
    state = codec.state
    shapes = {name: (state.batch_size, *state.shape(name)) for name in parts_of(codec.structure)}
    weights, rates = cost_by_part(cost, shapes, state.waits), rates_of(charge)
    if rates.in_gold and not spanning_spec(codec.structure):
        repeatable = repeatable_parts(codec.structure, state.multiroot, state.batch.sizes)
        if charged := [
            name for name in shapes if name in repeatable and torch.as_tensor(weights[name]).any()
        ]:
            raise ValueError(
                f"charge={charge!r} cannot count what a tree misses of {' and '.join(map(repr, charged))}, "
                f"as a tree may use one entry many times: pass cost={dict.fromkeys(charged, 0)}, "
                "or charge 'spurious'"
            )
    return HammingCost({name: gold[name] for name in shapes}, weights, rates)


def margin_loss(codec: Codec, gold: GivenTrees, cost: Cost, charge: Charge) -> Tensor:
    state, delta = codec.state, hamming(codec, gold.entries, cost, charge)
    problem = state.problem()
    if problem.needs_gradient:
        problem = problem.reserve(3 * problem.nbytes)
    solution = state.policy(needs_unambiguous=False).best_trees(
        problem._replace(costs=(*state.costs, delta)), 1
    )
    scores = solution.problem._replace(costs=state.costs).with_costs_added().scores
    # Both trees are read at once, so that the backward pass fills one gradient and not two.
    best, pairs = solution.totals[0], concatenate(solution.results, gold.entries)
    best_score, gold_score = state.solver.score_trees(scores, pairs).to(best.dtype).view(2, len(best))
    codec.reject(gold_score.numpy(force=True) == -math.inf, "is given as gold, but its score is -inf")
    loss = state.result(delta.with_constant(best + (best_score - best_score.detach()) - gold_score, scores))
    # If gold is the best tree, its two scores differ only by rounding, which must not leave a loss.
    return loss.masked_fill(codec.tensor(same_trees(pairs)), 0).relu()


def expected_cost(codec: Codec, gold: GivenTrees, cost: Cost, charge: Charge) -> Tensor:
    state, delta = codec.state, hamming(codec, gold.entries, cost, charge)
    problem = state.problem()
    problem, log_partition, marginals, _ = state.policy().marginals(problem.reserve(6 * problem.dense_bytes))
    costs = delta.add_to({name: torch.zeros_like(part) for name, part in marginals.items()})
    by_part = [flatten_rows(costs[name] * part).sum(dim=1) for name, part in marginals.items()]
    expected = delta.with_constant(torch.stack(by_part).sum(dim=0), marginals)
    return state.result(expected.masked_fill(log_partition == -math.inf, 0))
