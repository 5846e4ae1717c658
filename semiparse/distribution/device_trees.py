"""Score trees that are on a GPU without reading them back. Codecs would do that on the host.

A parse in which only a tree's own entries are allowed checks the tree, and finds its entries in every part.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.autograd import undefined_where
from semiparse.backends.entries import TreeEntries, concatenate, same_trees, to_indicators
from semiparse.backends.gpu.launch import upload
from semiparse.backends.precision import DevicePolicy
from semiparse.backends.problem import ByPart, Retries
from semiparse.backends.solver import as_log_prob
from semiparse.deduction.reading import is_built_in
from semiparse.distribution import losses
from semiparse.distribution.codecs.base import Codec
from semiparse.distribution.codecs.columns import ColumnCodec
from semiparse.distribution.state import State
from semiparse.semirings.costs import Charge, Cost
from semiparse.trees import UNKNOWN
from semiparse.utils.tensors import flatten_rows, is_integer, is_on


class DeviceTrees(NamedTuple):
    """One tree for each sentence, as constraints or as counts."""

    allowed: State  # It derives only what agrees with the trees. A malformed one is marked as bad input.
    is_partial: Tensor | None = None  # (B)
    counts: ByPart | None = None

    def parse(self) -> tuple[TreeEntries, Tensor, Tensor]:
        """The entries, (B) whether the rules derive each tree, and (B) whether it is malformed."""
        state = self.allowed if self.counts else self.allowed.replace(scores={})
        problem = state.problem()._replace(retries=Retries())
        (score,), entries = state.solver.best_trees(problem, 1)
        is_derived = score.isfinite()
        if self.counts:
            for name, found in to_indicators(entries, problem.scores).items():
                is_derived &= flatten_rows(found == self.counts[name]).all(dim=1)
        if self.is_partial is not None:
            is_derived &= ~self.is_partial
        return entries, is_derived, score.isnan()


def read_columns(codec: ColumnCodec, trees: Any, restricted: Callable[[Any], State]) -> DeviceTrees | None:
    """None if the host must read them, if only to say what is wrong."""
    state, first, columns = codec.state, codec.first_word, codec.split(trees)
    shape, device = (state.batch_size, state.batch.size - 1 + first), state.batch.device
    if not all(is_on(device, each) and is_integer(each) and each.shape == shape for each in columns):
        return None
    if codec.columns[0].part not in state.program.parts and not is_built_in(codec.structure):
        return None
    lengths = upload(state.batch.lengths, device)[:, None]
    word = torch.arange(-first, shape[1] - first, device=device)
    is_word = (word >= 0) & (word < lengths)
    constraints, is_open, is_bad = [], False, False
    for column, given in zip(codec.columns, columns, strict=True):
        values = given.to(torch.int64, copy=True)
        highest = state.shape(column.part)[column.axis] - 1 if column.is_label else lengths
        is_unknown = values == UNKNOWN
        is_open = is_unknown | is_open
        is_bad = (((values < 0) | (values > highest)) & ~is_unknown) | is_bad
        constraints.append(codec.constraint(column, values))
    is_a_tree = ((columns[0] != -1) & is_word).any(dim=1)
    allowed = restricted(tuple(constraints)).with_bad_input((is_bad & is_word).any(dim=1) & is_a_tree)
    return DeviceTrees(allowed, is_partial=(is_open & is_word).any(dim=1))


def read_counts(codec: Codec, trees: Any) -> DeviceTrees | None:
    """The same for counts. Only the library's rules are known to have no larger tree in a tree's entries."""
    state, parts = codec.state, codec.state.program.parts
    counts = {next(iter(parts)): trees} if isinstance(trees, Tensor) else trees
    if not (is_built_in(codec.structure) and isinstance(counts, Mapping) and counts.keys() == parts.keys()):
        return None
    shapes = ((counts[name], (state.batch_size, *state.shape(name))) for name in parts)
    if not all(is_on(state.batch.device, each) and each.shape == shape for each, shape in shapes):
        return None
    problem = state.problem()
    problem.check_memory(5 * problem.dense_bytes)
    counts, weights = {name: counts[name].detach().to(state.batch.dtype) for name in parts}, {}
    is_bad: Any = False
    for name, part in counts.items():
        weight = bool(parts[name].position_axes)  # As in `derivability.py`.
        weights[name] = torch.full_like(part, weight).masked_fill_(part == 0, -math.inf)
        is_bad = flatten_rows((part < 0) | (part.frac() != 0)).any(dim=1) | is_bad
    return DeviceTrees(state.replace(scores=weights, constraints=()).with_bad_input(is_bad), counts=counts)


def log_prob(state: State, trees: DeviceTrees) -> Tensor:
    policy, problem = _policy(state), state.problem()
    whole = policy.log_partition(problem.reserve(problem.needs_gradient * problem.nbytes))
    if not trees.counts:  # They may be partial, so their weight is a log Z too.
        known = trees.allowed.policy().log_partition(trees.allowed.problem())
        return state.result(as_log_prob(known.minus(whole), known.totals))
    entries, is_derived, is_bad = trees.parse()
    scores = policy.score_trees(whole, entries, is_bad).where(is_derived, -math.inf)
    return state.result(undefined_where(is_bad, as_log_prob(scores - whole.totals, scores)))


def margin_loss(codec: Codec, trees: DeviceTrees, cost: Cost, charge: Charge) -> Tensor:
    state, (gold, is_derived, _) = codec.state, trees.parse()
    delta, policy = losses.hamming(codec, gold, cost, charge), _policy(state, needs_unambiguous=False)
    problem = state.problem()
    problem = problem.reserve((2 + 3 * problem.needs_gradient) * problem.dense_bytes)
    solution = policy.best_trees(problem._replace(costs=(delta,)), 1)
    best, pairs = solution.totals[0], concatenate(solution.results, gold)
    best_score, gold_score = policy.score_trees(solution, pairs, best.isnan().repeat(2)).view(2, len(best))
    loss = delta.with_constant(best + (best_score - best_score.detach()) - gold_score, problem.scores)
    is_undefined = ~(is_derived & loss.isfinite())
    # If gold is the best tree, its two scores differ only by rounding, which must not leave a loss.
    loss = loss.where(is_undefined, loss.masked_fill(same_trees(pairs), 0).relu())
    return state.result(undefined_where(is_undefined, loss))


def _policy(state: State, needs_unambiguous: bool = True) -> DevicePolicy:
    policy = state.policy(needs_unambiguous)
    assert isinstance(policy, DevicePolicy)
    return policy
