"""Running kernels on a batch. Nothing here has a gradient."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from semiparse.backends import running
from semiparse.backends.compiled.best import best_kernel
from semiparse.backends.compiled.costs import Costs
from semiparse.backends.compiled.drawn import drawn_kernel
from semiparse.backends.compiled.inside import chart_kernel, ends_in_labels, input_names, total_kernel
from semiparse.backends.compiled.layout import chart_size
from semiparse.backends.compiled.outside import gradient_kernel
from semiparse.backends.compiled.ranked import ranked_kernel
from semiparse.backends.compiled.walk import agenda_size
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem
from semiparse.backends.targets import Compiled, Target
from semiparse.deduction.program import Program
from semiparse.ir import F64, I64, DType
from semiparse.semirings.algebra import Algebra
from semiparse.semirings.log_algebra import ExtendedFloat
from semiparse.semirings.max_plus import MaxPlus

# A tree with more entries of a part than there is room for is parsed again, and the next call leaves more.
_entries_for_a_word: dict[Program, int] = {}
_MOST_FOR_A_WORD = 4


@dataclass(frozen=True)
class Launcher:
    """The results are on the target's device."""

    program: Program
    target: Target

    def totals(self, problem: Problem, algebra: Algebra, inputs: Inputs) -> list[Tensor]:
        """(B) for each of the algebra's results."""
        results, outputs = running.room_for_totals(self.target, problem, algebra)
        self._run(
            self.target.compiled(total_kernel, self.program, algebra),
            problem,
            self._named(problem, inputs) | outputs,
        )
        return results

    def charts(
        self, problem: Problem, algebra: Algebra, inputs: Inputs, components: tuple[int, ...]
    ) -> list[Tensor]:
        """(B, ..., *components) for each of the program's items."""
        program, target, dtype = self.program, self.target, algebra.results[0]
        shapes = [
            (len(problem.lengths), *program.shape(item, problem.size), *components) for item in program.items
        ]
        problem = problem.reserve(2 * sum(map(math.prod, shapes)) * dtype.itemsize)  # `lower` may copy them.
        tables = [target.full(shape, np.array(algebra.zero, dtype).reshape(components)) for shape in shapes]
        outputs = {
            f"item{number}:{item.name}": table[..., *index]
            for item, table in zip(program.items, tables, strict=True)
            for number, index in enumerate(np.ndindex(components))
        }
        self._run(
            target.compiled(chart_kernel, program, algebra), problem, self._named(problem, inputs) | outputs
        )
        return [target.tensor(table) for table in tables]

    def gradients(
        self, problem: Problem, algebra: ExtendedFloat, inputs: Inputs
    ) -> tuple[list[Tensor], ByPart]:
        """The totals, and the flow to each part in each sentence."""
        problem = problem.reserve(problem.dense_bytes)
        results, outputs = running.room_for_gradients(self.target, problem, algebra)
        function = self.target.compiled(gradient_kernel, self.program, algebra)
        self._run(function, problem, self._named(problem, inputs) | outputs)
        return results

    def best_trees(self, problem: Problem, algebra: MaxPlus, k: int) -> Parses:
        if problem.costs and not (len(problem.costs) == 1 and problem.costs[0].is_uniform):
            problem = problem.with_costs_added()
        arguments = self._named(problem, [problem.scores])
        for hamming in problem.costs:
            arguments |= Costs.arguments(self.program, hamming, problem.longest, algebra.dtype)
        build = best_kernel if k == 1 else ranked_kernel
        function = self.target.compiled(build, self.program, algebra, bool(problem.costs))
        return self._walked(function, problem, arguments, k, algebra.dtype)

    def drawn_trees(self, problem: Problem, algebra: ExtendedFloat, count: int, seeds: Tensor) -> Parses:
        """Their scores are log Z."""
        arguments = self._named(problem, [problem.scores]) | {"seeds": self.target.buffer(seeds)}
        function = self.target.compiled(drawn_kernel, self.program, algebra)
        return self._walked(function, problem, arguments, count, F64)

    def _named(self, problem: Problem, inputs: Inputs) -> dict[str, Any]:
        arguments: dict[str, Any] = {}
        for number, parts in enumerate(inputs):
            for name, part in parts.items():
                shape, contiguous = _form(self.program, name, problem.size)
                buffer = running.input_buffer(self.target, problem, part, shape, contiguous)
                own, rows = input_names(number, name)
                arguments[own], arguments[rows] = buffer, buffer.shape[0]
        return arguments

    def _walked(
        self,
        function: Compiled,
        problem: Problem,
        arguments: dict[str, Any],
        trees: int,
        dtype: DType,
        room: int = 0,
    ) -> Parses:
        program, target = self.program, self.target
        batch_size, longest = len(problem.lengths), problem.longest
        room = room or longest * _entries_for_a_word.get(program, 1)
        # The entries, and the columns that are made of them.
        problem = problem.reserve(
            trees * batch_size * ((len(program.parts) + 2) * room + 1) * I64.itemsize, trees
        )
        scores = arguments["scores"] = target.empty((trees, batch_size), dtype)
        needed = arguments["needed"] = target.empty((batch_size,), I64)
        entries = arguments["entries"] = target.minus_ones(len(program.parts), trees * batch_size, room)
        arguments |= {
            "room": room,
            "trees": trees,
            "batch_size": batch_size,
            "agenda_size": agenda_size(program, longest),
        }
        self._run(function, problem, arguments, trees)
        if batch_size and (most := max(needed.tolist())) > room:
            _entries_for_a_word[program] = min(math.ceil(most / longest), _MOST_FOR_A_WORD)
            return self._walked(function, problem, arguments, trees, dtype, most)
        return Parses(target.tensor(scores), {name: entries[k] for k, name in enumerate(program.parts)})

    def _run(self, function: Compiled, problem: Problem, arguments: dict[str, Any], walks: int = 0) -> None:
        arguments["chart_size"] = chart_size(self.program, problem.longest)
        running.run(self.target, function, problem, arguments, walks)


@lru_cache(maxsize=4096)
def _form(program: Program, name: str, size: int) -> tuple[tuple[int, ...], bool]:
    """A part's shape for one sentence, and whether its last axis must have no gaps."""
    part = program.parts[name]
    return program.shape(part, size), ends_in_labels(part)
