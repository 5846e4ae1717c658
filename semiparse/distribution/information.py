"""Entropy, cross-entropy and KL divergence, also between structures of different classes."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.sequences import Sequences
from semiparse.backends.solver import Solver, expected_nll
from semiparse.deduction.analysis import program_of
from semiparse.deduction.derivations import example_sentences
from semiparse.deduction.kinds import Kind, Sizes
from semiparse.deduction.reading import parts_of
from semiparse.distribution.cache import ResultCache
from semiparse.distribution.state import Batch, State
from semiparse.utils.tensors import CPU, at_least_zero, flatten_rows

Parts = frozenset[tuple[str, tuple[Kind, ...]]]

_SHORT_LENGTHS = range(2, 6)  # At these lengths, one missing tree measurably changes log Z.


def entropy(state: State) -> Tensor:
    return state.result(at_least_zero(state.policy().entropy(state.problem())))


def cross_entropy(own: State, other: State, relative: bool = False) -> Tensor:
    """H(p, q) or, if `relative`, H(p, q) - H(p). The rules of p read all the parts of q."""
    dtype = torch.promote_types(own.batch.dtype, other.batch.dtype)
    p, q = own.problem().in_float64(), other.problem().in_float64()
    p = p.reserve((5 + 3 * relative) * p.dense_bytes + q.reserved + q.needs_gradient * q.dense_bytes)
    p, log_partition, marginals, _ = own.policy().marginals(p)
    q, log_partition_q, *_ = other.policy().log_partition(q)
    p, q = p.with_costs_added(), q.with_costs_added()
    value = expected_nll(log_partition, marginals, log_partition_q, q)
    if relative:
        value = value - expected_nll(log_partition, marginals, log_partition, p)
    impossible = (log_partition_q == -math.inf) | _forbids_a_tree(own.solver, q, p, marginals)
    value = value.masked_fill(impossible & (log_partition > -math.inf), math.inf)
    return at_least_zero(value).to(dtype).to(own.batch.device)


def _forbids_a_tree(solver: Solver, q: Problem, p: Problem, marginals: ByPart) -> Tensor:
    """(B) whether q forbids an entry of some tree that p allows."""
    forbidden = {name: part == -math.inf for name, part in q.scores.items()}
    if solver.has_exact_zero_marginals:
        used = [flatten_rows((marginals[name] != 0) & each).any(dim=1) for name, each in forbidden.items()]
        return torch.stack(used).any(dim=0)
    hits = {
        name: (torch.zeros_like(part) + forbidden.get(name, 0)).where(part != -math.inf, -math.inf)
        for name, part in p.scores.items()
    }
    return solver.best_scores(p.with_scores(hits), 1)[0] > 0


def with_parts_of(p: State, q: State, p_class: type, q_class: type) -> State:
    """p, under rules that read all of q's parts. It raises if q ranges over other trees."""
    # A structure's rules may read more than its class's, for a query that needs arcs.
    for own, other in [(p_class, q_class), (p.rule_class, q.rule_class)]:
        if not (_parts(own) <= _parts(other) or _parts(other) <= _parts(own)):
            raise ValueError(
                f"q must be of the same class, or one's parts must be among the other's, but "
                f"{own.__name__} has {list(parts_of(own).values())} "
                f"and {other.__name__} has {list(parts_of(other).values())}"
            )
    own_sizes, other_sizes = dict(p.batch.sizes), dict(q.batch.sizes)
    for what, wanted, found in [
        ("root mode", p.multiroot, q.multiroot),
        ("device", p.batch.device, q.batch.device),
        ("lengths", p.batch.sequences.as_lists(), q.batch.sequences.as_lists()),
        ("padded size N", *(" × ".join(map(str, each.batch.sequences.padded)) for each in (p, q))),
        ("numbers of labels", other_sizes | own_sizes, own_sizes | other_sizes),
    ]:
        if wanted != found:
            raise ValueError(f"q must have the same {what}, {wanted}, not {found}")
    own_inputs, other_inputs = p.batch.sequences.inputs, q.batch.sequences.inputs
    for name in sorted(own_inputs | other_inputs):
        if not np.array_equal(own_inputs.get(name, []), other_inputs.get(name, [])):
            raise ValueError(f"q must have the same {name}, as they decide which trees there are")
    if p_class is not q_class and (lengths := _lengths_at_which_trees_differ(p, q)):
        raise ValueError(
            f"q must be of the same class or range over the same trees, but those of {p_class.__name__} "
            f"and {q_class.__name__} differ at {' × '.join(map(str, lengths))} words"
        )
    if _parts(q.rule_class) <= _parts(p.rule_class):
        return p
    return p.replace(rule_class=q.rule_class, batch=p.batch._replace(sizes=q.batch.sizes))


def _parts(rule_class: type) -> Parts:
    return frozenset((name, part.kinds) for name, part in parts_of(rule_class).items())


def _lengths_at_which_trees_differ(p: State, q: State) -> tuple[int, ...] | None:
    """Two sets of trees are taken to be equal if random scores give them the same log Z."""
    common = tuple(sorted(name for name, _ in _parts(p.rule_class) & _parts(q.rule_class)))
    given = [each.tolist() for each in p.batch.sequences.lengths]
    for lengths in sorted({*product(_SHORT_LENGTHS, repeat=len(given)), *zip(*given, strict=True)}):
        own, other = (_random_log_partition(_Rules.of(each), common, lengths) for each in (p, q))
        if not math.isclose(own, other, rel_tol=1e-10, abs_tol=1e-10):
            return lengths
    return None


class _Rules(NamedTuple):
    """A state without its batch, as a cache key."""

    rule_class: type
    sizes: Sizes
    settings: tuple[bool, str, int]

    @staticmethod
    def of(state: State) -> _Rules:
        settings = state.multiroot, state.backend, state.max_bytes
        return _Rules(state.rule_class, state.batch.sizes, settings)


@lru_cache(maxsize=4096)
def _random_log_partition(rules: _Rules, parts: tuple[str, ...], lengths: tuple[int, ...]) -> float:
    sentence = example_sentences(program_of(rules.rule_class, rules.settings[0], rules.sizes), lengths)[-1]
    batch = Batch(Sequences.of(sentence), rules.sizes, torch.float64, CPU)
    state = State(rules.rule_class, {}, batch, *rules.settings, cache=ResultCache())
    problem, generator = state.problem(), torch.Generator().manual_seed(0)
    scores = {name: torch.empty_like(problem.scores[name]).normal_(generator=generator) for name in parts}
    return (
        state.policy()
        .log_partition(problem.with_scores(problem.scores | scores))
        .unshifted(torch.float64)
        .item()
    )
