"""Which solver answers a query: the one place where `backend` and the scores' device decide that.

On the CPU, "auto" takes the kernels. It never takes Triton's, as those have not passed on a card yet.
Where the system denies the process executable memory, it takes PyTorch on every device.

On any other device, it either runs PyTorch there, or copies the scores to the host's kernels and the
results back. PyTorch pays for every operation that it launches, and their number grows with the length
whatever the batch. The host pays for every byte and every term, and those grow with the batch too.
So the host wins until a batch is large enough to keep the device busy.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from semiparse.backends.compiled import AutoSolver, CompiledSolver
from semiparse.backends.problem import ByPart, Parses, Problem, Solver
from semiparse.backends.pytorch import TorchSolver
from semiparse.backends.spanning.compiled import CompiledSpanningSolver
from semiparse.backends.spanning.pytorch import TorchSpanningSolver
from semiparse.backends.targets import HOST
from semiparse.deduction.program import Program
from semiparse.runtime.cpu import jit_is_allowed
from semiparse.semirings import Semiring
from semiparse.utils.tensors import CPU, to_device

BACKENDS = ("auto", "compiled", "torch")

# In seconds. These are typical of a card, and were not measured on one.
_COPIED_BYTE = 1 / 8e9  # Over PCIe, to memory that is not pinned.
_LAUNCH = 8e-6  # Of one of PyTorch's operations.
_DEVICE_TERM = 40 / 500e9  # In a pass, PyTorch reads and writes about 40 bytes for each.


class Effort(NamedTuple):
    host_term: float  # Seconds on one thread, from the benchmark, to within a factor of two or so.
    passes: int  # Of PyTorch over its charts, and of the scores between the devices.


BEST, SUMS = Effort(0.3e-9, passes=1), Effort(1.5e-9, passes=2)  # A sum is mostly wanted with its gradient.


@cache
def solver_for(program: Program, backend: str, device: torch.device) -> Solver:
    kernels = CompiledSolver if backend == "compiled" else AutoSolver
    return _chosen(backend, device, lambda: kernels(program, HOST), TorchSolver(program))


@cache
def spanning_solver_for(multiroot: bool, backend: str, device: torch.device) -> Solver:
    return _chosen(backend, device, lambda: CompiledSpanningSolver(multiroot), TorchSpanningSolver(multiroot))


def _chosen(
    backend: str,
    device: torch.device,
    kernels: Callable[[], Solver],
    pytorch: TorchSolver | TorchSpanningSolver,
) -> Solver:
    if backend == "torch" or device.type == "meta":  # Meta tensors have no values to copy.
        return pytorch
    if jit_is_allowed():
        return kernels() if device == CPU else HereOrOnTheHost(pytorch, kernels())
    if backend == "compiled":
        raise RuntimeError(
            "backend='compiled' needs executable memory, which the system denies this process, as SELinux or "
            "systemd's MemoryDenyWriteExecute may: allow it, or use backend='auto', which then runs PyTorch"
        )
    return pytorch


@dataclass(frozen=True)
class HereOrOnTheHost:
    """Results come back to the problem's device, and autograd follows the copies."""

    pytorch: TorchSolver | TorchSpanningSolver
    kernels: Solver

    def host_is_faster(self, problem: Problem, effort: Effort = SUMS, trees: int = 1) -> bool:
        return True

    @property
    def keeps_small_marginals(self) -> bool:
        return self.kernels.keeps_small_marginals and self.pytorch.keeps_small_marginals

    def chart_entries(self, longest: int, batch_size: int) -> int:
        return self.kernels.chart_entries(longest, batch_size)

    def usable(self, problem: Problem) -> ByPart:
        return self.pytorch.usable(problem)

    def best_scores(self, problem: Problem, k: int) -> Tensor:
        if not self.host_is_faster(problem, BEST, k):
            return self.pytorch.best_scores(problem, k)
        return self.best_trees(problem, k).scores_with_gradient(problem).to(problem.like.dtype)

    @torch.no_grad()
    def best_trees(self, problem: Problem, k: int) -> Parses:
        solver, there = self._side(problem, BEST, k)
        scores, entries = solver.best_trees(there, k)
        return Parses(to_device(scores, problem.like.device), entries)

    @torch.no_grad()
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> Parses:
        solver, there = self._side(problem, SUMS, count)
        scores, entries = solver.sample(there, count, seeds)
        return Parses(to_device(scores, problem.like.device), entries)

    def count(self, problem: Problem) -> Tensor:
        solver, there = self._side(problem)
        return to_device(solver.count(there), problem.like.device)

    def log_partition(self, problem: Problem) -> Tensor:
        solver, there = self._side(problem)
        return to_device(solver.log_partition(there), problem.like.device)

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        (solver, there), device = self._side(problem), problem.like.device
        log_partition, parts = solver.marginals(there)
        return to_device(log_partition, device), {
            name: to_device(part, device) for name, part in parts.items()
        }

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        (solver, there), device = self._side(problem), problem.like.device
        log_partition, entropy = solver.entropy(there)
        return to_device(log_partition, device), to_device(entropy, device)

    # A semiring may hold tensors of the device, so the kernels' solver copies only what has been lifted.

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        return (self.kernels if self.host_is_faster(problem) else self.pytorch).evaluate(problem, semiring)

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        return (self.kernels if self.host_is_faster(problem) else self.pytorch).chart(problem, semiring)

    def _side(self, problem: Problem, effort: Effort = SUMS, trees: int = 1) -> tuple[Solver, Problem]:
        return (
            (self.kernels, problem.to(CPU))
            if self.host_is_faster(problem, effort, trees)
            else (self.pytorch, problem)
        )
