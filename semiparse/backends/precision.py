"""The precision policy. Every query that adds up scores reaches its solver through `PrecisionPolicy`.

Rounding error grows with the magnitude of a sentence's total score, so a query is judged by its totals:

1. It runs on the scores as they are. That result stands if every total is small for its dtype.
2. Otherwise it runs again in float64, with each word's highest score subtracted from that word's scores.
   This shift changes no probability, and it exactly removes a mask that covers a whole word.
3. A total that is still too large raises `PrecisionError`.

A solver that cannot compute a total accurately returns one that is not finite. Parsing with every finite
score set to 0 tells that case apart from a sentence that has no tree, or has a NaN.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.autograd import Outcome, isolate_nans, undefined_where
from semiparse.backends.entries import TreeEntries, total_score
from semiparse.backends.problem import ByPart, Problem, Retries
from semiparse.backends.solver import Solver
from semiparse.deduction.language import PerWordPart
from semiparse.ir import F32, F64
from semiparse.semirings import (
    BooleanSemiring,
    CountingSemiring,
    EntropySemiring,
    ExpectationSemiring,
    KBestSemiring,
    LogSemiring,
    LossAugmentedMaxSemiring,
    MaxSemiring,
    Semiring,
)
from semiparse.semirings.algebra import max_accurate_score
from semiparse.utils.arrays import BoolArray
from semiparse.utils.tensors import expand_batch, to_device

# float64 is shifted long before it would be refused, as its users expect more than three decimals.
FIRST_LIMITS = {torch.float32: max_accurate_score(F32), torch.float64: 2.0**24}
_LAST_LIMIT = max_accurate_score(F64)
# Every addition rounds, so a sum over this many words starts in float64, however small its total.
_LONG = 2**13
# An unknown semiring may compound its rounding error at every word, so this bounds words × total.
_SEMIRING_LIMIT = 2.0**16

_NAMED_QUERY_SEMIRINGS = (MaxSemiring, LossAugmentedMaxSemiring, KBestSemiring, LogSemiring)
_SHIFT_INVARIANT = (ExpectationSemiring, EntropySemiring)

Compute = Callable[[Problem], Outcome]


class PrecisionError(ValueError):
    """A sentence's scores are too large to add up accurately, even in float64."""


class Solution(NamedTuple):
    problem: Problem  # As it was solved: perhaps in float64, shifted, or on the CPU.
    totals: Tensor  # (..., B) of that problem.
    results: dict[str, Any]
    shifts: Tensor | None = None  # (B, words) what was subtracted from the scores of each word.

    def unshifted(self, dtype: torch.dtype) -> Tensor:
        """The totals for the original scores. They must fit the dtype, as -inf would mean "no tree"."""
        if self.shifts is None:
            return self.totals
        totals = self.totals + self.shifts.sum(dim=1)
        overflows = self.totals.isfinite() & ~totals.to(dtype).isfinite()
        if self.problem.retries:
            return undefined_where(overflows, totals)
        _refuse(_rows(overflows)[0])
        return totals

    def minus(self, other: Solution) -> Tensor:
        """The difference of two unshifted totals. Equal shifts cancel word by word, and so exactly."""
        if self.shifts is None or other.shifts is None:
            own, others = (each.unshifted(torch.float64) for each in (self, other))
            return to_device(own, others.device) - others
        return self.totals - other.totals + (self.shifts - other.shifts).sum(dim=1)


class PrecisionPolicy(NamedTuple):
    solver: Solver
    word_part: Callable[[], PerWordPart | None] = lambda: None  # Called only if a shift is needed.

    def solve(self, problem: Problem, compute: Compute) -> Solution:
        """Run `compute`, and run it again in float64 with shifted scores if its totals are inaccurate."""
        if sum(problem.sequences.longest) >= _LONG:
            problem = problem.in_float64()
        totals, results = compute(problem)
        if totals.is_meta or _are_small(totals):
            return Solution(problem, totals, results)
        solution = Solution(problem, totals, results)
        if self._is_inaccurate(problem, _rows(totals), FIRST_LIMITS[totals.dtype]).any():
            del totals, results, solution
            if problem.like.dtype == torch.float32 and _shift_may_harm(problem):
                return self.solve(problem.in_float64(), compute)
            wide, shifts = self._shift_scores(problem.in_float64())
            solution = Solution(wide, *compute(wide), shifts)
            # Only the best tree is judged, as a lower rank may include a mask.
            _refuse(self._is_inaccurate(problem, _rows(solution.totals)[:1], _LAST_LIMIT))
        undefined = ~(_rows(solution.totals)[0] < math.inf)
        totals, results = isolate_nans(
            compute, solution.problem, undefined, solution.totals, solution.results
        )
        return solution._replace(totals=totals, results=results)

    def best_scores(self, problem: Problem, k: int) -> Solution:
        return self.solve(problem, lambda each: (self.solver.best_scores(each, k), {}))

    def best_trees(self, problem: Problem, k: int) -> Solution:
        return self.solve(problem, lambda each: self.solver.best_trees(each, k))

    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Solution:
        def compute(each: Problem) -> Outcome:
            log_partition, entries = self.solver.sample(each, count, seeds)
            return log_partition[0], entries

        return self.solve(problem, compute)

    def log_partition(self, problem: Problem) -> Solution:
        return self.solve(problem, lambda each: (self.solver.log_partition(each), {}))

    def log_probs(self, problem: Problem, trees: TreeEntries, shape: tuple[int, ...]) -> Tensor:
        def compute(each: Problem) -> Outcome:
            log_partition, values = self.solver.log_probs(each, trees, shape)
            return log_partition, {"values": values.movedim(-1, 0) if shape[1:] else values}

        values = self.solve(problem, compute).results["values"]
        return values.movedim(0, -1) if shape[1:] else values

    def marginals(self, problem: Problem) -> Solution:
        return self.solve(problem, self.solver.marginals)

    def entropy(self, problem: Problem) -> Tensor:
        """The entropy is a small difference of two large sums, so it starts in float64."""

        def compute(each: Problem) -> tuple[Tensor, ByPart]:
            log_partition, entropy = self.solver.entropy(each)
            return log_partition, {"entropy": entropy}

        return self.solve(problem.in_float64(), compute).results["entropy"]

    def count_trees(self, problem: Problem) -> Tensor:
        """A cell may overflow and then be multiplied by 0. The count then comes from its logarithm."""
        count = self.solver.count(problem.on_float64_device())
        is_right = count.is_meta or count.isfinite().all()
        return count if is_right else count.where(count.isfinite(), self.log_count(problem).exp())

    def log_count(self, problem: Problem) -> Tensor:
        problem = problem.on_float64_device().reserve(3 * problem.nbytes)
        uniform = {name: part.isfinite().double().log_() for name, part in problem.scores.items()}
        return self.log_partition(problem.with_scores(uniform)).unshifted(torch.float64)

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        if type(semiring) is CountingSemiring:
            return self.count_trees(problem)
        if type(semiring) is ExpectationSemiring and semiring.is_vector:
            return self._expected_vectors(problem, semiring)
        if type(semiring) in _NAMED_QUERY_SEMIRINGS:  # A subclass may have changed the algebra.
            return self._as_named_query(problem, semiring)
        return self._in_semiring(
            problem,
            semiring,
            lambda each: {"value": self.solver.evaluate(each, semiring)},
            may_shift=type(semiring) in _SHIFT_INVARIANT,
        )["value"]

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        return self._in_semiring(problem, semiring, lambda each: self.solver.chart(each, semiring))

    def _expected_vectors(self, problem: Problem, semiring: ExpectationSemiring) -> Tensor:
        """Σ marginals × values: one outside pass, where the semiring would carry each vector everywhere."""
        like, values = problem.like, {x: semiring.values[x] for x in problem.scores if x in semiring.values}
        problem = problem.reserve(problem.dense_bytes + sum(each.nbytes for each in values.values()))
        marginals, total = self.marginals(problem).results, like.new_zeros(())
        for name, value in values.items():
            weights = marginals[name].to(like)[..., None]
            if not value.is_meta and not value.isfinite().all():  # They may be anything where no tree goes.
                value = value.where(weights != 0, 0)
            axes = list(range(weights.ndim))
            with torch.autocast(like.device.type, enabled=False) if not like.is_meta else nullcontext():
                total = total + torch.einsum(weights[..., 0], axes[:-1], value.to(like), axes, [0, axes[-1]])
        return total

    def _as_named_query(self, problem: Problem, semiring: Semiring) -> Tensor:
        def compute(each: Problem) -> tuple[Tensor, ByPart]:
            if not isinstance(semiring, KBestSemiring):
                each = each.lifted(semiring)
            if isinstance(semiring, LogSemiring):
                return self.solver.log_partition(each)[None], {}
            return self.solver.best_scores(each, getattr(semiring, "k", 1)), {}

        solution, like = self.solve(problem, compute), problem.like
        values = solution._replace(totals=semiring.lower(solution.totals)).unshifted(like.dtype)
        return (values.T if isinstance(semiring, KBestSemiring) else values[0]).to(like.dtype).to(like.device)

    def _in_semiring(
        self,
        problem: Problem,
        semiring: Semiring,
        compute: Callable[[Problem], dict[str, Tensor]],
        may_shift: bool = False,
    ) -> dict[str, Tensor]:
        """Run `compute` in a dtype that is chosen in advance, as a semiring's values need not be totals."""
        like, wide, dtype = problem.like, problem, None
        if like.is_meta or type(semiring) in (BooleanSemiring, CountingSemiring):
            return compute(problem)
        bound = _largest_score(problem) * (words := sum(problem.sequences.longest))
        if like.dtype == torch.float32 and bound * words > _SEMIRING_LIMIT:
            dtype, wide = _result_dtype(problem, semiring), problem.in_float64()
        if bound > FIRST_LIMITS[torch.float64]:
            if may_shift and not (
                _shift_may_harm(wide) and _are_small(self.solver.best_trees(wide, 1).scores)
            ):
                wide = self._shift_scores(wide)[0]
            best = _rows(self.solver.best_trees(wide, 1).scores)
            # Huge positive scores are legitimate if they are costs or weights, as in min-plus.
            are_log_weights = isinstance(semiring, (*_NAMED_QUERY_SEMIRINGS, ExpectationSemiring))
            _refuse(self._is_inaccurate(problem, best, _LAST_LIMIT) & (are_log_weights | (best[0] < 0)))
        results = compute(wide)
        if any(each.requires_grad for each in results.values()):
            has_nan = [_rows(each.isnan().unsqueeze(-1).flatten(1).any(dim=1)) for each in results.values()]
            nothing = wide.like.new_zeros(len(problem.lengths))
            undefined = np.concatenate(has_nan).sum(axis=0) > 0
            _, results = isolate_nans(
                lambda each: (nothing, compute(each)), wide, undefined, nothing, results
            )
        return {name: each.to(dtype or each.dtype).to(like.device) for name, each in results.items()}

    def _is_inaccurate(self, problem: Problem, totals: np.ndarray, limit: float) -> BoolArray:
        """(B) from the (k, B) totals of the problem, or of a shifted form of it."""
        finite = np.isfinite(totals)
        too_large = (finite & (abs(totals) >= limit)).any(axis=0)
        if too_large.any() or finite[0].all():
            return too_large
        with torch.no_grad():
            problem = problem.reserve(2 * problem.nbytes)
            zeros = {name: part.masked_fill(part.isfinite(), 0) for name, part in problem.scores.items()}
            on_zeros = _rows(self.solver.best_trees(problem.with_scores(zeros), 1).scores)[0]
        return (~finite[0] & np.isfinite(on_zeros)) | ((totals[0] == math.inf) & (on_zeros == -math.inf))

    def _shift_scores(self, problem: Problem) -> tuple[Problem, Tensor]:
        """The shifted problem, and the shifts. Costs are added afterwards, so that no mask absorbs them."""
        batch_size, problem = len(problem.lengths), problem._replace(is_retry=True)
        if (part := self.word_part()) is None:
            return problem, problem.like.new_zeros(batch_size, 1)
        scores = expand_batch(batch_size, problem.scores[part.name])
        problem = problem.reserve(3 * scores.nbytes)
        counted = self.solver.usable(problem)[part.name] & scores.isfinite()
        others = [axis for axis in range(1, scores.ndim) if axis != part.word_axis + 1]
        peaks = scores.detach().where(counted, -math.inf).amax(others, keepdim=True).nan_to_num(neginf=0)
        # No finite score may overflow, and so become forbidden.
        shifted = (scores - peaks).clamp(min=torch.finfo(scores.dtype).min).where(counted, scores)
        return problem._replace(scores=problem.scores | {part.name: shifted}), peaks.flatten(1)


class DevicePolicy(PrecisionPolicy):
    """The same policy without a wait for the host. The kernels judge each total, and refuse one with NaN."""

    def solve(self, problem: Problem, compute: Compute) -> Solution:
        if sum(problem.sequences.longest) >= _LONG:
            problem = problem.in_float64()
        attempts: tuple[PerWordPart | None, ...] = (part := self.word_part(),)
        shifts = None
        if part:
            words = problem.scores[part.name].shape[part.word_axis + 1]
            shifts = problem.like.new_zeros(len(problem.lengths), words, dtype=torch.float64)
            if problem.like.dtype == torch.float32 and _shift_may_harm(problem):
                attempts = None, part
        problem = problem._replace(retries=Retries(attempts, shifts))
        return Solution(problem, *compute(problem), shifts)

    def best_scores(self, problem: Problem, k: int) -> Solution:
        solution = self.best_trees(problem, k)
        if not problem.needs_gradient:
            return solution
        is_nan = solution.totals.isnan()
        linear = self.score_trees(solution, solution.results, is_nan[0])
        return solution._replace(totals=undefined_where(is_nan, solution.totals + (linear - linear.detach())))

    def score_trees(self, solution: Solution, trees: TreeEntries, is_undefined: Tensor) -> Tensor:
        """(trees) under the solution's shifts. An undefined tree gets some entry, to carry a NaN gradient."""
        entries: Any = {
            x: torch.as_tensor(flat).masked_fill(is_undefined[:, None], 0) for x, flat in trees.items()
        }
        return total_score(self._shifted_scores(solution), entries, torch.float64)

    def _shifted_scores(self, solution: Solution) -> ByPart:
        scores = solution.problem.scores
        if not (part := self.word_part()) or solution.shifts is None:
            return scores
        shape = [-1 if axis == part.word_axis else 1 for axis in range(scores[part.name].ndim - 1)]
        return scores | {part.name: scores[part.name] - solution.shifts.unflatten(1, shape)}


def _shift_may_harm(problem: Problem) -> bool:
    """With inputs or two sequences, a word's highest score may be at an entry that no tree has."""
    return bool(problem.sequences.inputs) or len(problem.sequences.padded) > 1


def _are_small(totals: Tensor) -> bool:
    """Whether the totals' norm is small. Python computes it several times faster than PyTorch."""
    rows = totals.tolist()
    return math.hypot(*(chain.from_iterable(rows) if totals.ndim > 1 else rows)) < FIRST_LIMITS[totals.dtype]


def _rows(totals: Tensor) -> np.ndarray:
    return np.atleast_2d(totals.numpy(force=True))


@torch.no_grad()
def _largest_score(problem: Problem) -> float:
    """The largest magnitude among the finite scores."""
    largest = 0.0
    for part in problem.with_costs_added().scores.values():
        if part.numel():
            extremes = _extremes(part)
            if not math.isfinite(sum(extremes)):
                problem.check_memory(part.nbytes)
                extremes = _extremes(part.nan_to_num(0, 0, 0))
            largest = max(largest, *map(abs, extremes))
    return largest


def _extremes(part: Tensor) -> list[float]:
    return [part.amin().item(), part.amax().item()]  # `aminmax` would copy an expanded tensor.


@torch.no_grad()
def _result_dtype(problem: Problem, semiring: Semiring) -> torch.dtype:
    name, part = min(problem.scores.items(), key=lambda named: named[1].shape[1:].numel() or math.inf)
    lifted = semiring.lift(expand_batch(len(problem.lengths), part), name)
    for _ in part.shape[1:]:
        lifted = lifted[:, 0]
    return semiring.lower(lifted).dtype


def _refuse(faulty: BoolArray) -> None:
    if faulty.any():
        raise PrecisionError(
            f"the scores of sentence {faulty.argmax()} are too large to add up accurately, even in float64. "
            "The usual cause is a mask, such as torch.finfo().min, that no tree can avoid: hide padding "
            f"with `lengths`, forbid a part with -inf, and keep a tree's score within ±{_LAST_LIMIT:.0e}"
        )
