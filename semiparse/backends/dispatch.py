"""Choose the solver for a query, from `backend` and the scores' device.

"auto" and "compiled" run the CPU's kernels, and copy scores that are on another device to the CPU and back.
On an NVIDIA GPU, "compiled" runs kernels there instead, if the structure has rules. "torch" runs PyTorch on
the scores' device, and so does "auto" if the process may not execute compiled code.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import torch
from torch import Tensor

from semiparse.backends.compiled import CompiledSolver
from semiparse.backends.entries import TreeEntries
from semiparse.backends.gpu.launch import is_gpu
from semiparse.backends.gpu.solver import GpuSolver
from semiparse.backends.problem import ByPart, Problem
from semiparse.backends.pytorch.solver import TorchSolver
from semiparse.backends.solver import ScoredTrees, Solver
from semiparse.backends.spanning.compiled import CompiledSpanningSolver
from semiparse.backends.spanning.pytorch import TorchSpanningSolver
from semiparse.deduction.analysis import program_of
from semiparse.deduction.kinds import Sizes
from semiparse.deduction.reading import spanning_spec
from semiparse.runtime.cpu import jit_is_allowed
from semiparse.semirings import Semiring
from semiparse.utils.tensors import CPU, to_device
from semiparse.utils.torch_private import pytree

BACKENDS = ("auto", "compiled", "torch")


@cache
def solver_for(rule_class: type, multiroot: bool, sizes: Sizes, backend: str, device: torch.device) -> Solver:
    if runs_on_gpu(rule_class, backend, device):
        return GpuSolver(rule_class, multiroot, sizes, device)
    is_spanning = spanning_spec(rule_class) is not None
    if not _uses_kernels(backend, device):
        if is_spanning:
            return TorchSpanningSolver(multiroot)
        return TorchSolver(program_of(rule_class, multiroot, sizes))
    kernels = (
        CompiledSpanningSolver(multiroot)
        if is_spanning
        else CompiledSolver(rule_class, multiroot, sizes, always_compile=backend == "compiled")
    )
    return kernels if device == CPU else HostSolver(kernels)


def uses_gpu_kernels(backend: str, device: torch.device) -> bool:
    return backend == "compiled" and is_gpu(device)


def runs_on_gpu(rule_class: type, backend: str, device: torch.device) -> bool:
    return uses_gpu_kernels(backend, device) and spanning_spec(rule_class) is None


def _uses_kernels(backend: str, device: torch.device) -> bool:
    if backend == "torch" or device.type == "meta":  # Meta tensors have no values to copy.
        return False
    if backend == "compiled" and not jit_is_allowed():
        raise RuntimeError(
            "backend='compiled' needs executable memory, which this system denies, as SELinux or "
            "systemd's MemoryDenyWriteExecute may: allow it, or use backend='auto', which then runs PyTorch"
        )
    return jit_is_allowed()


class HostSolver(Solver):
    """Runs a CPU solver on scores from another device. Autograd follows the copies."""

    def __init__(self, kernels: Solver) -> None:
        self._kernels, self.has_exact_zero_marginals = kernels, kernels.has_exact_zero_marginals

    def chart_size(self, longest: tuple[int, ...], batch_size: int) -> int:
        return self._kernels.chart_size(longest, batch_size)

    def usable(self, problem: Problem) -> ByPart:
        return self._kernels.usable(problem)

    @torch.no_grad()
    def best_trees(self, problem: Problem, k: int) -> ScoredTrees:
        return _on_host(self._kernels.best_trees, problem, k)

    @torch.no_grad()
    def sample(self, problem: Problem, count: int, seeds: Tensor) -> ScoredTrees:
        return _on_host(self._kernels.sample, problem, count, seeds)

    def count(self, problem: Problem) -> Tensor:
        return _on_host(self._kernels.count, problem)

    def log_partition(self, problem: Problem) -> Tensor:
        return _on_host(self._kernels.log_partition, problem)

    def log_probs(
        self, problem: Problem, trees: TreeEntries, shape: tuple[int, ...]
    ) -> tuple[Tensor, Tensor]:
        return _on_host(self._kernels.log_probs, problem, trees, shape)

    def marginals(self, problem: Problem) -> tuple[Tensor, ByPart]:
        return _on_host(self._kernels.marginals, problem)

    def entropy(self, problem: Problem) -> tuple[Tensor, Tensor]:
        return _on_host(self._kernels.entropy, problem)

    # A semiring may hold tensors on the device, so `lift` and `lower` run there, and only values are copied.

    def evaluate(self, problem: Problem, semiring: Semiring) -> Tensor:
        return self._kernels.evaluate(problem, semiring)

    def chart(self, problem: Problem, semiring: Semiring) -> dict[str, Tensor]:
        return self._kernels.chart(problem, semiring)


def _on_host(query: Callable[..., Any], problem: Problem, *arguments: Any) -> Any:
    results = query(problem.to(CPU), *arguments)
    return pytree.tree_map_only(Tensor, lambda result: to_device(result, problem.like.device), results)
