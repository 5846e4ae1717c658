"""Running kernels on a batch. Nothing here has a gradient."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.arrays import absent
from semiparse.backends import running
from semiparse.backends.compiled.best import best_kernel
from semiparse.backends.compiled.costs import Costs
from semiparse.backends.compiled.drawn import drawn_kernel
from semiparse.backends.compiled.inside import chart_kernel, ends_in_labels, input_names, total_kernel
from semiparse.backends.compiled.layout import chart_size
from semiparse.backends.compiled.outside import gradient_kernel
from semiparse.backends.compiled.ranked import ranked_kernel
from semiparse.backends.compiled.walk import agenda_size
from semiparse.backends.problem import ByPart, Inputs, Parses, Problem, require_bytes
from semiparse.deduction.program import Program
from semiparse.kernels import F64, I64, DType
from semiparse.kernels.native import Function
from semiparse.semirings.algebra import Algebra
from semiparse.semirings.max_plus import MaxPlus
from semiparse.semirings.scaled import Scaled

# A tree with more entries of a part than there is room for is parsed again, and the next call leaves more.
_entries_for_a_word: dict[Program, int] = {}
_MOST_FOR_A_WORD = 4


def totals(program: Program, problem: Problem, algebra: Algebra, inputs: Inputs) -> list[Tensor]:
    """(B) for each of the algebra's results."""
    results, outputs = running.room_for_totals(problem, algebra)
    _run(
        running.compiled(total_kernel, program, algebra), program, problem, _named(program, inputs) | outputs
    )
    return results


def charts(
    program: Program, problem: Problem, algebra: Algebra, inputs: Inputs, components: tuple[int, ...]
) -> list[Tensor]:
    """(B, ..., *components) for each of the program's items."""
    dtype = algebra.results[0]
    shapes = [
        (len(problem.lengths), *program.shape(item, problem.size), *components) for item in program.items
    ]
    require_bytes(sum(map(math.prod, shapes)) * dtype.itemsize, problem.max_bytes, problem.longest)
    tables = [np.full(shape, np.array(algebra.zero, dtype).reshape(components)) for shape in shapes]
    outputs = {
        f"item{number}:{item.name}": table[..., *index]
        for item, table in zip(program.items, tables, strict=True)
        for number, index in enumerate(np.ndindex(components))
    }
    _run(
        running.compiled(chart_kernel, program, algebra), program, problem, _named(program, inputs) | outputs
    )
    return [torch.from_numpy(table) for table in tables]


def gradients(
    program: Program, problem: Problem, algebra: Scaled, inputs: Inputs
) -> tuple[list[Tensor], ByPart]:
    """The totals, and the flow to each part in each sentence."""
    results, outputs = running.room_for_gradients(problem, algebra)
    _run(
        running.compiled(gradient_kernel, program, algebra),
        program,
        problem,
        _named(program, inputs) | outputs,
    )
    return results


def best_trees(program: Program, problem: Problem, algebra: MaxPlus, k: int) -> Parses:
    if problem.costs and not (len(problem.costs) == 1 and problem.costs[0].is_uniform):
        problem = problem.with_costs_added()
    arguments = _named(program, [problem.scores])
    for hamming in problem.costs:
        arguments |= Costs.arguments(program, hamming, problem.longest, algebra.dtype)
    function = running.compiled(
        best_kernel if k == 1 else ranked_kernel, program, algebra, bool(problem.costs)
    )
    return _walked(function, program, problem, arguments, k, algebra.dtype)


def drawn_trees(program: Program, problem: Problem, algebra: Scaled, count: int, seeds: Tensor) -> Parses:
    """Their scores are log Z."""
    arguments = _named(program, [problem.scores]) | {"seeds": seeds.numpy(force=True)}
    return _walked(running.compiled(drawn_kernel, program, algebra), program, problem, arguments, count, F64)


def _named(program: Program, inputs: Inputs) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for number, parts in enumerate(inputs):
        for name, part in parts.items():
            array = part.numpy(force=True)
            if array.strides[-1] != array.itemsize and ends_in_labels(program.parts[name]):
                array = np.ascontiguousarray(array)
            own, rows = input_names(number, name)
            arguments[own], arguments[rows] = array, len(array)
    return arguments


def _walked(
    function: Function,
    program: Program,
    problem: Problem,
    arguments: dict[str, Any],
    trees: int,
    dtype: DType,
    room: int = 0,
) -> Parses:
    batch_size, longest = len(problem.lengths), problem.longest
    if room or trees > 1:
        numbers = trees * batch_size * (len(program.parts) * (room or longest) + 1)
        require_bytes(numbers * I64.itemsize, problem.max_bytes, longest, trees)
    room = room or longest * _entries_for_a_word.get(program, 1)
    scores = arguments["scores"] = np.empty((trees, batch_size), dtype)
    needed = arguments["needed"] = np.empty(batch_size, I64)
    entries = arguments["entries"] = absent(len(program.parts), trees * batch_size, room)
    arguments |= {
        "room": room,
        "trees": trees,
        "batch_size": batch_size,
        "agenda_size": agenda_size(program, longest),
    }
    _run(function, program, problem, arguments, trees)
    if batch_size and (most := max(needed.tolist())) > room:
        _entries_for_a_word[program] = min(math.ceil(most / longest), _MOST_FOR_A_WORD)
        return _walked(function, program, problem, arguments, trees, dtype, most)
    return Parses(torch.from_numpy(scores), {name: entries[k] for k, name in enumerate(program.parts)})


def _run(
    function: Function, program: Program, problem: Problem, arguments: dict[str, Any], walks: int = 0
) -> None:
    arguments["chart_size"] = chart_size(program, problem.longest)
    running.run(function, problem, arguments, walks)
