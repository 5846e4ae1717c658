"""Pass a problem's tensors to a kernel, and run it with a task for each sentence."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.problem import ByPart, Problem
from semiparse.codegen.backward import gradient_name
from semiparse.codegen.context import LENGTH_NAMES, SIZE_NAMES
from semiparse.ir import F32, F64, DType
from semiparse.runtime import scratch
from semiparse.runtime.cost_model import as_words, instructions_for
from semiparse.runtime.cpu import Arguments, CompiledKernel, ExternalArray
from semiparse.runtime.threads import is_brief, run_as_team, run_tasks
from semiparse.utils.arrays import IntArray, arange
from semiparse.utils.tensors import CPU


def kernel_dtype(problem: Problem) -> DType:
    return F64 if problem.like.dtype == torch.float64 else F32


def as_array(tensor: Tensor, contiguous: bool = False) -> ExternalArray:
    """A tensor from any device, for a kernel to read. If `contiguous`, its last axis gets stride 1."""
    address, strides = tensor.is_cpu and tensor.data_ptr(), tensor.stride()
    if not address or tensor.is_neg() or (contiguous and strides[-1] != 1):
        tensor = tensor.detach().to(CPU, copy=True, memory_format=torch.contiguous_format)
        address, strides = tensor.data_ptr(), tensor.stride()
    # Not `Tensor.numpy`, after which the user's tensor could never be resized, as `out=` may need.
    array = ExternalArray.from_address(address)
    array.owner, array.shape = tensor, tensor.shape
    array.dtype, array.ndim, array.strides = _in_numpy_terms(tensor.dtype, strides)
    return array


def sequence_arguments(problem: Problem) -> Arguments:
    """The lengths and the inputs."""
    lengths, _, _, inputs = problem.sequences
    return dict(zip(LENGTH_NAMES, lengths, strict=False)) | {f"integers:{x}": y for x, y in inputs.items()}


def allocate_gradients(problem: Problem, arguments: Arguments, dtype: DType, like_scores: bool) -> ByPart:
    """Add the outputs `gradient:name`, (B, ...), to the arguments. The caller must reserve `dense_bytes`.

    With `like_scores`, the batch is the second axis in memory if it is so in the scores, as in (T, B, C).
    """
    gradients, batch_size = {}, len(problem.lengths)
    for name, part in problem.scores.items():
        # NumPy asks for huge pages, which makes the first write to an n³ array several times faster.
        if like_scores and has_batch_second(part):
            gradient = np.empty((part.shape[1], batch_size, *part.shape[2:]), dtype).swapaxes(0, 1)
        else:
            gradient = np.empty((batch_size, *part.shape[1:]), dtype)
        arguments[gradient_name(0, name)] = gradient
        gradients[name] = torch.from_numpy(gradient)
    return gradients


def has_batch_second(part: Tensor) -> bool:
    return part.ndim > 2 and 0 < part.stride(0) < part.stride(1)


class LaunchPlan:
    """All of a launch that follows from the shapes, so that it can be cached.

    `sizes` are the arguments that size the scratch memory, and `backtraces` the trees for each sentence.
    """

    def __init__(
        self,
        kernel: CompiledKernel,
        sizes: Arguments,
        batch_size: int,
        longest: tuple[int, ...],
        padded: tuple[int, ...],
        backtraces: int,
        group: int = 1,
    ) -> None:
        self.kernel, self._backtraces = kernel, backtraces
        self.group, self._tasks = group, batch_size // group
        self._constants = sizes | dict(zip(SIZE_NAMES, padded, strict=False), sentences=arange(batch_size))
        self._most_work = self._tasks * self._work(as_words(*longest))
        self.scratch_bytes = kernel.scratch_bytes(self._constants)

    @property
    def is_brief(self) -> bool:
        """Whether it runs on the calling thread alone."""
        return is_brief(self._most_work, min(torch.get_num_threads(), self._tasks))

    def with_constants(self, problem: Problem, arguments: Arguments) -> Arguments:
        """Add the lengths, the sizes and the inputs, in place."""
        arguments |= self._constants
        arguments |= sequence_arguments(problem)
        return arguments

    def run(self, problem: Problem, arguments: Arguments, sentences: IntArray | None = None) -> None:
        """Run on these sentences, or else on all."""
        self.with_constants(problem, arguments)
        if sentences is not None:
            arguments["sentences"] = sentences
        problem.check_memory(self.scratch_bytes)
        if self.is_brief:
            self.kernel.run(self._tasks, arguments, buffer := scratch.take(self.scratch_bytes))
            scratch.give_back(buffer)
            return
        longest = arguments["sentences"][:: self.group]
        words = as_words(*(each[longest].astype(float) for each in problem.sequences.lengths))
        work = self._work(words)
        run_tasks(
            self.kernel,
            arguments,
            work,
            min(torch.get_num_threads(), problem.free_bytes // self.scratch_bytes),
        )

    def run_as_team(
        self, problem: Problem, arguments: Arguments, sentence: int, size: int, phases: int
    ) -> None:
        problem.check_memory(self.scratch_bytes)
        own = {"sentences": np.array([sentence], np.int64), "team_size": size}
        work = self._most_work * problem.longest / 3  # The cost model sees no loop over the time.
        run_as_team(self.kernel, self.with_constants(problem, arguments) | own, phases, work)

    def _work(self, words: Any) -> Any:
        """A group counts for less, as another thread would first have to fetch its large chart."""
        return instructions_for(self.kernel.cost, words, self._backtraces) / (4 if self.group > 1 else 1)


@lru_cache(maxsize=4096)
def _in_numpy_terms(dtype: torch.dtype, strides: tuple[int, ...]) -> tuple[DType, int, list[int]]:
    return (
        np.dtype(str(dtype).removeprefix("torch.")),
        len(strides),
        [stride * dtype.itemsize for stride in strides],
    )
