"""A structure's immutable state, and how it becomes a `Problem` and a solver."""

from __future__ import annotations

import math
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from semiparse.backends.dispatch import runs_on_gpu, solver_for
from semiparse.backends.precision import DevicePolicy, PrecisionPolicy
from semiparse.backends.problem import ByPart, HammingCost, Problem, check_memory
from semiparse.backends.sequences import Sequences
from semiparse.backends.solver import Solver
from semiparse.deduction import RuleError
from semiparse.deduction.analysis import program_of
from semiparse.deduction.derivations import AmbiguityReport, check_ambiguity
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.language import PerWordPart
from semiparse.deduction.program import Program
from semiparse.deduction.reading import is_built_in, parts_of, require_rules, spanning_spec
from semiparse.distribution.cache import ResultCache
from semiparse.distribution.sequences import mark_bad_input
from semiparse.semirings import CountingSemiring, Semiring
from semiparse.semirings.base import is_idempotent, neutral_score
from semiparse.trees import UNKNOWN
from semiparse.utils.arrays import IntArray
from semiparse.utils.tensors import expand_batch

_UNAMBIGUOUS = AmbiguityReport(ambiguity=None, one_for_each_word=True)
_format_of = attrgetter("shape", "dtype")


class Constraint(NamedTuple):
    """Forbids a part's entries whose index on one axis differs from `indices`, unless that is `UNKNOWN`."""

    part: str
    axis: int  # The batch is axis 0.
    indices: IntArray | Tensor  # With as many axes as the scores, and broadcast to them.

    def apply_to(self, scores: ByPart) -> ByPart:
        part = scores[self.part]
        known = torch.as_tensor(self.indices, device=part.device)
        own = torch.arange(part.shape[self.axis], device=part.device).view(
            -1, *[1] * (part.ndim - 1 - self.axis)
        )
        return scores | {self.part: part.where((known == UNKNOWN) | (known == own), -math.inf)}


class Batch(NamedTuple):
    """What the given scores have in common."""

    sequences: Sequences
    sizes: Sizes
    dtype: torch.dtype  # Of the results.
    device: torch.device
    unread: tuple[Any, dict[str, Any]] | None = None  # The lengths and inputs as given, if any is on a GPU.

    @property
    def lengths(self) -> IntArray:
        """(B) of the first sequence."""
        return self.sequences.lengths[0]

    @property
    def size(self) -> int:
        """N, the padded number of its positions."""
        return self.sequences.padded[0]


class State(NamedTuple):
    """A structure's checked arguments, and any constraints and costs.

    Those are applied only when a query runs, and so in that query's autograd mode.
    """

    rule_class: Any  # The class whose rules are run.
    scores: ByPart  # As they were given. A part that is not here scores 0.
    batch: Batch
    multiroot: bool
    backend: str
    max_bytes: int
    cache: ResultCache  # For the queries that are `cached`.
    constraints: tuple[Constraint, ...] = ()
    costs: tuple[HammingCost, ...] = ()
    waits: bool = True  # Whether a query may read results back from a GPU.

    def replace(self, **fields: Any) -> State:
        return self._replace(**fields, cache=ResultCache())

    def for_sentence(self, number: int) -> State:
        """A batch of one sentence, with the constraints and costs applied to its scores."""
        scores, rows = self.problem(needs_chart=False).batched_scores(), slice(number, number + 1)
        return self.replace(
            scores={name: part[rows] for name, part in scores.items()},
            batch=self.batch._replace(sequences=self.batch.sequences.take(rows)),
            constraints=(),
            costs=(),
        )

    def with_bad_input(self, is_bad: Any) -> State:
        """On a GPU, the results will be NaN for these sentences."""
        return self.replace(batch=self.batch._replace(sequences=mark_bad_input(self.batch.sequences, is_bad)))

    @property
    def attribute(self) -> str:
        """Where a structure holds it."""
        return "_unread_state" if self.batch.unread else "_state"

    @property
    def batch_size(self) -> int:
        return len(self.batch.sequences.lengths[0])

    @property
    def program(self) -> Program:
        return program_of(self.rule_class, self.multiroot, self.batch.sizes)

    def shape(self, part: str) -> tuple[int, ...]:
        """A part's shape for one sentence."""
        return self.program.part_shape(part, self.batch.sequences.padded)

    @property
    def solver(self) -> Solver:
        return solver_for(self.rule_class, self.multiroot, self.batch.sizes, self.backend, self.batch.device)

    @property
    def runs_on_gpu(self) -> bool:
        return runs_on_gpu(self.rule_class, self.backend, self.batch.device)

    @property
    def inputs(self) -> list[Tensor]:
        """The user's own tensors, which may be modified in place."""
        inputs = list(self.scores.values())
        for hamming in self.costs:
            inputs += [each for each in hamming.cost.values() if isinstance(each, Tensor)]
        return inputs

    def policy(self, needs_unambiguous: bool = True) -> PrecisionPolicy:
        """The solver, behind the precision policy. Sums, samples and k-best lists need unambiguous rules."""
        if needs_unambiguous and (ambiguity := self._ambiguity()):
            raise RuleError(
                f"the rules of {self.rule_class.__name__} are ambiguous, so only `max` and `argmax` would be "
                "right. Drop or restrict a rule, or check that an override has the name of the rule that it "
                "replaces. For hidden labels, subclass Structure. "
                f"With multiroot={self.multiroot}, {ambiguity}"
            )
        return (PrecisionPolicy if self.waits else DevicePolicy)(self.solver, self._shiftable_part)

    def policy_in(self, semiring: Semiring) -> PrecisionPolicy:
        require_rules(self.rule_class)
        return self.policy(
            needs_unambiguous=bool(self._ambiguity()) and not is_idempotent(semiring, self.batch.device)
        )

    def problem(self, needs_chart: bool = True) -> Problem:
        """The scores as a solver takes them. If it `needs_chart`, one that cannot fit is refused first."""
        sequences, sizes, dtype, device, _ = self.batch
        (lengths, *_), longest, padded, _ = sequences
        settings, batch_size = (self.rule_class, self.multiroot, sizes, self.backend, device), len(lengths)
        program, formats, chart_size = _plan(settings, dtype, batch_size, longest, padded)
        charts = chart_size * dtype.itemsize * needs_chart
        if list(map(_format_of, self.scores.values())) == formats and not self.constraints:
            check_memory(charts, self.max_bytes, longest)
            return Problem(dict(self.scores), sequences, self.max_bytes, self.costs)
        scores, copied, converted = {}, 0, []
        for name, part in program.parts.items():
            given, shape = self.scores.get(name), program.part_shape(name, padded)
            if given is None:
                # A CUDA graph would go on reading a cached tensor after it has been evicted.
                given = (_zeros if self.waits else _zeros.__wrapped__)(program, name, padded, dtype, device)
            elif given.shape != (batch_size, *shape):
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
        for constraint in self.constraints:
            copied += 2 * batch_size * scores[constraint.part].shape[1:].numel() * dtype.itemsize
        check_memory(charts + copied, self.max_bytes, longest)
        for name in converted:
            scores[name] = scores[name].to(dtype)
        for constraint in self.constraints:
            scores = constraint.apply_to(scores)
        return Problem(scores, sequences, self.max_bytes, self.costs, copied)

    def result(self, tensor: Tensor) -> Tensor:
        """Convert to the dtype and the device of the results."""
        dtype, device = self.batch.dtype, self.batch.device
        tensor = tensor if tensor.dtype == dtype else tensor.to(dtype)
        return tensor if tensor.device == device else tensor.to(device)

    def problem_in(self, semiring: Semiring) -> Problem:
        """The problem for a semiring. An omitted part gets the score that changes no product."""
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
        """Add the costs' constant terms to a solver's totals (..., B), and convert to a result."""
        for cost in self.costs:
            totals = cost.with_constant(totals, self.problem(needs_chart=False).scores)
        return self.result(totals)

    def as_given(self, by_part: ByPart) -> ByPart:
        """From a problem's shapes to the user's: a shared part has no batch axis, and others have B rows."""
        shaped, parts = {}, self.program.parts
        for name, tensor in by_part.items():
            given = self.scores.get(name)
            shared = not parts[name].position_axes if given is None else given.ndim == parts[name].rank
            tensor = tensor.clone() if given is None else tensor  # The zeros are shared between structures.
            shaped[name] = tensor[0] if shared and len(tensor) == 1 else expand_batch(self.batch_size, tensor)
        return shaped

    def _ambiguity(self) -> str | None:
        return _ambiguity(self.rule_class, self.multiroot, self.batch.sizes)

    def _shiftable_part(self) -> PerWordPart | None:
        given = (each for each in self.rule_class._word_parts if each.name in self.scores)
        settings = self.rule_class, self.multiroot, self.batch.sizes
        return next((each for each in given if _ambiguity_report(*settings, each).one_for_each_word), None)


def _ambiguity_report(rule_class: type, multiroot: bool, sizes: Sizes, part: PerWordPart) -> AmbiguityReport:
    return (
        _UNAMBIGUOUS
        if is_built_in(rule_class) or spanning_spec(rule_class)
        else check_ambiguity(rule_class, multiroot, sizes, *part)
    )


@lru_cache(maxsize=4096)
def _ambiguity(rule_class: Any, multiroot: bool, sizes: Sizes) -> str | None:
    """A tree with two derivations, if any. It can be found only if some part gives a tree's heads or tags."""
    read = (each for each in rule_class._word_parts if each.name in parts_of(rule_class))
    return next((_ambiguity_report(rule_class, multiroot, sizes, each).ambiguity for each in read), None)


@lru_cache(maxsize=4096)
def _plan(
    settings: tuple[Any, bool, Sizes, str, torch.device],
    dtype: torch.dtype,
    batch_size: int,
    longest: tuple[int, ...],
    padded: tuple[int, ...],
) -> tuple[Program, list[tuple[tuple[int, ...], torch.dtype]], int]:
    """The program, the shape and the dtype of each part if it needs no change, and the size of the chart."""
    program = program_of(*settings[:3])
    formats = [((batch_size, *program.shape(part, padded)), dtype) for part in program.parts.values()]
    return program, formats, solver_for(*settings).chart_size(longest, batch_size)


@lru_cache(maxsize=256)
def _zeros(
    program: Program, part: str, padded: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """The scores of an omitted part. Only the last axis takes memory."""
    shape = program.part_shape(part, padded)
    with torch.inference_mode(False):
        return torch.zeros(shape[-1:], dtype=dtype, device=device).expand(1, *shape)
