"""All that a structure holds."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.dispatch import solver_for
from semiparse.backends.precision import PrecisionPolicy, WordPart
from semiparse.backends.problem import ByPart, HammingCost, Problem, Solver, require_bytes
from semiparse.deduction import RuleError
from semiparse.deduction.analysis import program_of
from semiparse.deduction.audit import Audit, audit
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.program import Program
from semiparse.deduction.reading import is_built_in, parts_of, require_rules, without_rules
from semiparse.distribution.answers import Answers
from semiparse.semirings import CountingSemiring, Semiring
from semiparse.semirings.adapter import is_idempotent, neutral_score
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import IntArray
from semiparse.utils.tensors import expand_batch

_SOUND = Audit(ambiguity=None, one_for_each_word=True)


class Known(NamedTuple):
    """It forbids a part's entries whose index on one axis is not the given one, unless that is `UNKNOWN`."""

    part: str
    axis: int  # The batch is axis 0.
    indices: IntArray  # With as many axes as the scores, and broadcast to them.

    def apply_to(self, scores: ByPart) -> ByPart:
        part = scores[self.part]
        known = torch.from_numpy(self.indices).to(part.device)
        own = torch.arange(part.shape[self.axis], device=part.device).view(
            -1, *[1] * (part.ndim - 1 - self.axis)
        )
        return scores | {self.part: part.where((known == UNKNOWN) | (known == own), -math.inf)}


class Batch(NamedTuple):
    """What the given scores have in common."""

    lengths: IntArray
    longest: int
    size: int  # N
    sizes: Sizes
    dtype: torch.dtype  # Of the results.
    device: torch.device


class State(NamedTuple):
    """A changed structure has a new state. Masks and costs wait for a query, and so for its autograd mode."""

    rule_class: Any  # The class whose rules are run.
    scores: ByPart  # As they were given. A part that is not here scores 0.
    batch: Batch
    multiroot: bool
    backend: str
    max_bytes: int
    answers: Answers  # Of the queries that are `lazy`.
    masks: tuple[Known, ...] = ()
    costs: tuple[HammingCost, ...] = ()

    def changed(self, **fields: Any) -> State:
        return self._replace(**fields, answers=Answers())

    def of_sentence(self, number: int) -> State:
        """A batch of one, with the masks and the costs of its entries in its scores."""
        scores, lengths = (
            self.problem(parsing=False).batched_scores(),
            self.batch.lengths[number : number + 1],
        )
        return self.changed(
            scores={name: part[number : number + 1] for name, part in scores.items()},
            batch=self.batch._replace(lengths=lengths, longest=int(lengths[0])),
            masks=(),
            costs=(),
        )

    @property
    def batch_size(self) -> int:
        return len(self.batch.lengths)

    @property
    def program(self) -> Program:
        return program_of(self.rule_class, self.multiroot, self.batch.sizes)

    def shape(self, part: str) -> tuple[int, ...]:
        """For one sentence."""
        return _shape(self.program, part, self.batch.size)

    @property
    def solver(self) -> Solver:
        return solver_for(self.program, self.backend, self.batch.device)

    @property
    def inputs(self) -> list[Tensor]:
        """The user's own tensors, which may change in place."""
        inputs = list(self.scores.values())
        for hamming in self.costs:
            inputs += [each for each in hamming.cost.values() if isinstance(each, Tensor)]
        return inputs

    def policy(self, sums: bool = True) -> PrecisionPolicy:
        """What a query asks. One that `sums`, samples or ranks needs each tree to have one derivation."""
        if sums and (ambiguity := self._ambiguity()):
            raise RuleError(
                f"the rules of {self.rule_class.__name__} are ambiguous, so only `max` and `argmax` would be "
                "right. Drop or restrict a rule, or check that an override has the name of the rule that it "
                "replaces. For hidden labels, subclass Structure. "
                f"With multiroot={self.multiroot}, {ambiguity}"
            )
        return PrecisionPolicy(self.solver, self._shiftable_part)

    def policy_in(self, semiring: Semiring) -> PrecisionPolicy:
        require_rules(self.rule_class)
        return self.policy(sums=bool(self._ambiguity()) and not is_idempotent(semiring, self.batch.device))

    def problem(self, parsing: bool = True) -> Problem:
        """If it is for `parsing`, charts that cannot fit are refused before any score is copied."""
        (lengths, longest, size, _, dtype, device), program = self.batch, self.program
        charts = self.solver.chart_entries(longest, len(lengths)) * dtype.itemsize if parsing else 0
        scores, copied, converted = {}, 0, []
        for name, part in program.parts.items():
            given, shape = self.scores.get(name), _shape(program, name, size)
            if given is None:
                given = _zeros(program, name, size, dtype, device)
            elif given.shape != (len(lengths), *shape):
                if given.shape != shape or part.position_axes:
                    raise ValueError(
                        f"part {name!r} has changed its shape in place, to {tuple(given.shape)}, since "
                        f"{self.rule_class.__name__} was given it: make a new structure"
                    )
                given = given.unsqueeze(0)
            if given.dtype != dtype:
                copied += given.numel() * dtype.itemsize
                converted.append(name)
            scores[name] = given
        for mask in self.masks:
            copied += 2 * scores[mask.part].numel() * dtype.itemsize
        require_bytes(charts + copied, self.max_bytes, longest)
        for name in converted:
            scores[name] = scores[name].to(dtype)
        for mask in self.masks:
            scores = mask.apply_to(scores)
        return Problem(scores, lengths, longest, size, self.max_bytes, self.costs, copied)

    def result(self, tensor: Tensor) -> Tensor:
        """In the dtype of the results, and on their device."""
        dtype, device = self.batch.dtype, self.batch.device
        tensor = tensor if tensor.dtype == dtype else tensor.to(dtype)
        return tensor if tensor.device == device else tensor.to(device)

    def problem_in(self, semiring: Semiring) -> Problem:
        """As a semiring needs it. A part that was left out must change no product."""
        problem = self.problem()
        if isinstance(semiring, CountingSemiring):
            problem = problem.on_float64_device()
        absent = problem.scores.keys() - self.scores.keys()
        if absent and (score := neutral_score(semiring)):
            return problem._replace(
                scores=problem.scores | {name: problem.scores[name] + score for name in absent}
            )
        return problem

    def with_constant(self, totals: Tensor) -> Tensor:
        """(..., B) totals from a solver, and the share of the costs that is no entry's, as a result."""
        for cost in self.costs:
            totals = cost.with_constant(totals, self.problem(parsing=False).scores)
        return self.result(totals)

    def as_given(self, by_part: ByPart) -> ByPart:
        """From a problem's shapes to the user's: a shared part has no batch axis, and others have B rows."""
        shaped, parts = {}, self.program.parts
        for name, tensor in by_part.items():
            given = self.scores.get(name)
            shared = not parts[name].position_axes if given is None else given.ndim == parts[name].rank
            tensor = tensor.clone() if given is None else tensor  # The zeros are kept for others.
            shaped[name] = tensor[0] if shared and len(tensor) == 1 else expand_batch(self.batch_size, tensor)
        return shaped

    def _ambiguity(self) -> str | None:
        return _ambiguity(self.rule_class, self.multiroot, self.batch.sizes)

    def _shiftable_part(self) -> WordPart | None:
        given = (each for each in self.rule_class._word_parts if each.name in self.scores)
        settings = self.rule_class, self.multiroot, self.batch.sizes
        return next((each for each in given if _audit(*settings, each).one_for_each_word), None)


def _audit(rule_class: type, multiroot: bool, sizes: Sizes, part: WordPart) -> Audit:
    return (
        _SOUND
        if is_built_in(rule_class) or without_rules(rule_class)
        else audit(rule_class, multiroot, sizes, *part)
    )


@lru_cache(maxsize=4096)
def _ambiguity(rule_class: Any, multiroot: bool, sizes: Sizes) -> str | None:
    """It can be seen only where a part tells a tree's heads or tags."""
    read = (each for each in rule_class._word_parts if each.name in parts_of(rule_class))
    return next((_audit(rule_class, multiroot, sizes, each).ambiguity for each in read), None)


@lru_cache(maxsize=4096)
def _shape(program: Program, part: str, size: int) -> tuple[int, ...]:
    return program.shape(program.parts[part], size)


@lru_cache(maxsize=256)
def _zeros(program: Program, part: str, size: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    """For a part that was left out. Only its last axis takes memory."""
    shape = _shape(program, part, size)
    with torch.inference_mode(False):
        return torch.zeros(shape[-1], dtype=dtype, device=device).expand(1, *shape)
