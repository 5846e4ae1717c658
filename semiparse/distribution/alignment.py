"""Bringing two structures under rules in which they can be compared."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch

from semiparse.deduction.kinds import Kind, Sizes
from semiparse.deduction.reading import parts_of
from semiparse.distribution.answers import Answers
from semiparse.distribution.state import Batch, State
from semiparse.utils.tensors import CPU

Parts = frozenset[tuple[str, tuple[Kind, ...]]]

_SHORT_LENGTHS = range(2, 6)  # Among so few trees, the lack of any one shows.


def aligned(p: State, q: State, p_class: type, q_class: type) -> State:
    """p, under rules that read all of q's parts. It refuses a q that ranges over other trees."""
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
        ("lengths", p.batch.lengths.tolist(), q.batch.lengths.tolist()),
        ("padded size N", p.batch.size, q.batch.size),
        ("numbers of labels", other_sizes | own_sizes, own_sizes | other_sizes),
    ]:
        if wanted != found:
            raise ValueError(f"q must have the same {what}, {wanted}, not {found}")
    if p_class is not q_class and (length := _length_at_which_trees_differ(p, q)):
        raise ValueError(
            f"q must be of the same class or range over the same trees, but those of {p_class.__name__} "
            f"and {q_class.__name__} differ at {length} words"
        )
    if _parts(q.rule_class) <= _parts(p.rule_class):
        return p
    return type(q)(*p.changed(rule_class=q.rule_class, batch=p.batch._replace(sizes=q.batch.sizes)))


def _parts(rule_class: type) -> Parts:
    return frozenset((name, part.kinds) for name, part in parts_of(rule_class).items())


def _length_at_which_trees_differ(p: State, q: State) -> int | None:
    """Two sets of trees are the same if random scores give them the same log Z."""
    common = tuple(sorted(name for name, _ in _parts(p.rule_class) & _parts(q.rule_class)))
    for length in sorted({*_SHORT_LENGTHS, *p.batch.lengths.tolist()}):
        own, other = (_random_log_partition(_Rules.of(each), common, length) for each in (p, q))
        if not math.isclose(own, other, rel_tol=1e-10, abs_tol=1e-10):
            return length
    return None


class _Rules(NamedTuple):
    """A state without its batch, as a key. It is run on the host."""

    state_type: type[State]
    rule_class: type
    sizes: Sizes
    settings: tuple[bool, str, int]

    @staticmethod
    def of(state: State) -> _Rules:
        settings = state.multiroot, state.backend, state.max_bytes
        return _Rules(type(state), state.rule_class, state.batch.sizes, settings)


@lru_cache(maxsize=4096)
def _random_log_partition(rules: _Rules, parts: tuple[str, ...], length: int) -> float:
    batch = Batch(np.array([length], np.int64), length, length + 1, rules.sizes, torch.float64, CPU)
    state = rules.state_type(rules.rule_class, {}, batch, *rules.settings, answers=Answers())
    problem, generator = state.problem(), torch.Generator().manual_seed(0)
    scores = {name: torch.empty_like(problem.scores[name]).normal_(generator=generator) for name in parts}
    return (
        state.policy()
        .log_partition(problem.with_scores(problem.scores | scores))
        .unshifted(torch.float64)
        .item()
    )
