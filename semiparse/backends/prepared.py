"""Repeat a launch for new scores of the same format, without checking and packing its arguments again.

For a short sentence, those steps take many times as long as the kernel.
"""

from __future__ import annotations

from operator import attrgetter
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.launch import LaunchPlan
from semiparse.backends.problem import Problem
from semiparse.backends.tasks import Grouping
from semiparse.codegen.context import LENGTH_NAMES, input_names
from semiparse.runtime import scratch
from semiparse.runtime.cpu import Arguments, Template, addresses_of
from semiparse.utils.arrays import arange

_format_of = attrgetter("shape", "dtype", "is_cpu")


def signature(problem: Problem) -> tuple[Any, ...]:
    """All that a launch depends on, apart from addresses and the lengths of the shorter sentences."""
    (lengths, longest, padded, _), parts = problem.sequences, problem.scores.values()
    formats = *map(_format_of, parts), *map(Tensor.stride, parts), *map(Tensor.is_neg, parts)
    return *problem.scores, *formats, len(lengths[0]), longest, padded, torch.get_num_threads()


class PreparedLaunch:
    """Its `outputs` are like those of a launch that has run. Any of integers start as -1."""

    def __init__(self, problem: Problem, outputs: dict[str, np.ndarray], grouping: Grouping | None) -> None:
        lengths, _, _, inputs = problem.sequences
        given = [*LENGTH_NAMES[: len(lengths)], *(f"integers:{name}" for name in inputs)]
        self._varying = [*(input_names(0, name)[0] for name in problem.scores), *given, *outputs, "sentences"]
        self.shapes, self._dtypes = [x.shape for x in outputs.values()], [x.dtype for x in outputs.values()]
        self._integers = [number for number, dtype in enumerate(self._dtypes) if dtype.kind == "i"]
        self._nbytes = 3 * sum(each.nbytes for each in outputs.values())  # With what is made from them.
        self._grouping, self._ungrouped = grouping, (arange(0), arange(len(problem.lengths)))
        self._kernels: dict[bool, tuple[Template, LaunchPlan]] = {}  # By whether it is for groups.

    def add(self, plan: LaunchPlan, problem: Problem, arguments: Arguments) -> None:
        """The plan must be for the whole batch."""
        template = Template(plan.kernel, plan.with_constants(problem, arguments), self._varying)
        self._kernels[plan.group > 1] = template, plan

    def run(self, problem: Problem) -> list[np.ndarray] | None:
        """The outputs. None if it needs a kernel that has not been added, or may need too much memory."""
        (lengths, _, _, inputs), free_bytes = problem.sequences, problem.free_bytes - self._nbytes
        scores = list(map(Tensor.data_ptr, problem.scores.values()))
        if free_bytes < 0 or not all(scores):
            return None
        outputs = list(map(np.empty, self.shapes, self._dtypes))
        for number in self._integers:
            outputs[number].fill(-1)
        divided = (self._grouping and self._grouping(lengths[0])) or self._ungrouped
        for in_groups, sentences in zip((True, False), divided, strict=True):
            if not len(sentences):
                continue
            if in_groups not in self._kernels or self._kernels[in_groups][1].scratch_bytes > free_bytes:
                return None
            template, plan = self._kernels[in_groups]
            buffer = scratch.take(plan.scratch_bytes)
            start, *others = addresses_of([buffer, *lengths, *inputs.values(), *outputs, sentences])
            template.run(len(sentences) // plan.group, [start, *scores, *others])
            scratch.give_back(buffer)
        return outputs
