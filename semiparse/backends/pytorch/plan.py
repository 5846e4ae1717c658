"""Index plans: which rows of which tables each step reads and writes at each width.

A plan depends only on the program and the padded length, so it is computed in NumPy, and cached.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import reduce
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.pytorch.tables import Rows
from semiparse.deduction.indices import LENGTH, ORIGIN
from semiparse.deduction.kinds import Label
from semiparse.deduction.language import Atom, Item, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.deduction.zones import Zone
from semiparse.utils.arrays import BoolArray, IntArray, arange, ravel_index

T = TypeVar("T")
Points = dict[str, IntArray]  # For each variable, and for 0, its value at each point.

LARGEST_CACHED_PLAN = 2**22  # In terms of its largest step. A larger plan is generated as it is used.
CACHE_BYTES = 2**27  # For all plans together.
_BYTES_FOR_A_TENSOR = 600  # Overhead. A plan has thousands of small tensors.
_NEVER = np.iinfo(np.int32).max


class LengthRange(NamedTuple):
    """For each of some entries, the sentence lengths at which it exists."""

    least: Tensor
    most: Tensor | None

    @staticmethod
    def on(device: torch.device, least: IntArray, most: IntArray | None) -> LengthRange:
        def tensor(array: IntArray) -> Tensor:
            return torch.tensor(array.astype(np.int32), device=device)

        return LengthRange(tensor(least), None if most is None else tensor(most))

    def contains(self, lengths: Tensor, batch_first: bool = False) -> Tensor:
        """(..., B) or (B, ...) bool."""
        axis = 0 if batch_first else -1
        lengths = lengths.view(-1, *[1] * self.least.ndim) if batch_first else lengths
        is_active = self.least.unsqueeze(axis) <= lengths
        return is_active if self.most is None else is_active & (lengths <= self.most.unsqueeze(axis))


class StepPlan(NamedTuple):
    """One step at one width, in which K terms are summed into each of C cells."""

    step: Step
    width: int
    conclusion: Rows  # C
    reads: tuple[Rows, ...]  # K, C for each inner premise; C for each outer; the conclusion if it accumulates
    terms: LengthRange | None  # K, C; None if every term counts wherever its cell does
    cells: LengthRange  # C
    always: bool  # Every cell counts in a sentence of full length.


class _Cached(NamedTuple):
    plan: tuple[Any, ...]
    nbytes: int


# The most recently used is last. Each access is one atomic operation, so no lock can be held at a fork.
_cache: dict[object, _Cached] = {}


def _cached_if_small(
    make: Callable[[Program, int, torch.device], Iterator[T]],
) -> Callable[[Program, int, torch.device], Iterable[T]]:
    def get(program: Program, size: int, device: torch.device) -> Iterable[T]:
        if any(factor * size**degree > LARGEST_CACHED_PLAN for degree, factor in program.growth.items()):
            return make(program, size, device)
        key = make, program, size, device
        if (cached := _cache.pop(key, None)) is None:
            with torch.inference_mode(False):  # Autograd may save these tensors.
                plan = tuple(make(program, size, device))
            cached = _Cached(plan, sum(each.nbytes + _BYTES_FOR_A_TENSOR for each in set(_tensors(plan))))
        if cached.nbytes <= CACHE_BYTES:
            _cache[key] = cached
            _evict()
        return cached.plan

    return get


def _evict() -> None:
    free_bytes = CACHE_BYTES
    for key, cached in reversed(_cache.copy().items()):
        free_bytes -= cached.nbytes
        if free_bytes < 0:
            _cache.pop(key, None)


def _tensors(plan: object) -> Iterator[Tensor]:
    if isinstance(plan, Tensor):
        yield plan
    elif isinstance(plan, tuple):
        for each in plan:
            yield from _tensors(each)


@_cached_if_small
def usable(program: Program, size: int, device: torch.device) -> Iterator[tuple[Symbol, LengthRange]]:
    """For each set of usable entries, the lengths at which each entry of the part lies in it."""
    for entries in program.usable:
        atom, labels, shape = entries.atom, dict(entries.labels), [*program.shape(entries.atom.symbol, size)]
        names = [index.ends[0].name for index in atom.indices]
        for axis, name in enumerate(names):  # Labels that are all alike need only one entry between them.
            if name in labels and labels[name].size == shape[axis] and names.count(name) == 1:
                labels[name], shape[axis] = labels[name]._replace(size=1), 1
        found = points(entries.zone, entries.zone.variables, labels, size)
        flat = ravel_index(atom.at(found), shape) + found[ORIGIN]
        shortest, longest = lengths_at(entries.zone, found)
        least, most = np.full(shape, _NEVER, np.int64), None
        np.minimum.at(least.ravel(), flat, shortest)
        if longest is not None:
            np.maximum.at((most := np.zeros(shape, np.int64)).ravel(), flat, longest)
        yield atom.symbol, LengthRange.on(device, least, most)


@_cached_if_small
def step_plans(program: Program, size: int, device: torch.device) -> Iterator[StepPlan]:
    def once(steps: Iterable[Step]) -> Iterator[StepPlan]:
        listed = ((step, _cells(step, size)) for step in steps)
        return (
            _plan_step(program, step, 0, cells, size, device) for step, cells in listed if len(cells[ORIGIN])
        )

    yield from once(program.prologue)
    cells = {step: _by_width(step, _cells(step, size)) for step in program.steps}
    for width, step in product(range(size), program.steps):
        if width in cells[step]:
            yield _plan_step(program, step, width, cells[step][width], size, device)
    yield from once(program.epilogue)


def _cells(step: Step, size: int) -> Points:
    return points(step.zone, step.cell_positions, {x: step.labels[x] for x in step.cell_labels}, size)


def _by_width(step: Step, cells: Points) -> dict[int, Points]:
    start, end = step.conclusion.span
    widths = end.at(cells) - start.at(cells) + cells[ORIGIN]
    order = np.argsort(widths, kind="stable")
    present, firsts = np.unique(widths[order], return_index=True)
    groups = zip(present.tolist(), np.split(order, firsts[1:]), strict=False)
    return {width: {name: values[rows] for name, values in cells.items()} for width, rows in groups}


def _terms(step: Step, cells: Points, size: int) -> tuple[Points, BoolArray]:
    """The value of each variable in each term of each cell, and which terms are not padding."""
    terms = {name: values[None] for name, values in cells.items()}  # K, C or broadcast to it
    inside = np.ones_like(terms[ORIGIN], dtype=bool)
    for x in step.summed:
        known = terms | {ORIGIN: np.zeros(inside.shape, dtype=np.int64)}
        lowest, highest = limits(step.zone, step.labels, x, known, size)
        choices = int((highest - lowest).max()) + 1
        wanted = (lowest + arange(choices)[:, None, None]).reshape(-1, inside.shape[1])
        if len(inside) > 1:
            terms = {name: np.tile(v, (choices, 1)) if len(v) > 1 else v for name, v in terms.items()}
            inside, highest = (np.tile(each, (choices, 1)) for each in (inside, highest))
        # A cell with fewer terms than the others repeats its last, which is then made zero.
        inside, terms[x] = inside & (wanted <= highest), np.minimum(wanted, highest)
    return terms, inside


def _plan_step(
    program: Program, step: Step, width: int, cells: Points, size: int, device: torch.device
) -> StepPlan:
    terms, inside = _terms(step, cells, size)
    everywhere = np.ones(inside.shape[1], dtype=bool)

    def rows(atom: Atom, values: Points, wanted: BoolArray) -> Rows:
        shape = program.shape(atom.symbol, size)
        flat = np.zeros(wanted.shape, np.int64) + ravel_index(atom.at(values), shape)
        if isinstance(atom.symbol, Item):
            flat[~wanted] = math.prod(shape)  # An extra row, which stays zero.
        return Rows(atom.symbol, torch.as_tensor(flat.ravel(), device=device), wanted.shape)

    def lengths(values: Points, wanted: BoolArray) -> LengthRange:
        least, most = lengths_at(step.zone, values)
        return LengthRange.on(device, np.where(wanted, least, _NEVER), most)

    inner = [rows(atom, terms, inside) for atom in step.inner]
    conclusion, *outer = [rows(atom, cells, everywhere) for atom in (step.conclusion, *step.outer)]
    tied_to_length = any(
        limit.name == LENGTH for x in step.summed_positions for side in step.limits(x) for limit in side
    )
    no_zero_row = not inside.all() and not any(isinstance(atom.symbol, Item) for atom in step.inner)
    return StepPlan(
        step,
        width,
        conclusion,
        reads=(*inner, *outer, *([conclusion] if step.accumulates else [])),
        terms=lengths(terms, inside) if tied_to_length or no_zero_row else None,
        cells=lengths(cells, everywhere),
        always=all(step.zone.bounds[LENGTH, x] == math.inf for x in (ORIGIN, *step.cell_positions)),
    )


def points(zone: Zone, variables: Iterable[str], labels: Mapping[str, Label], size: int) -> Points:
    """Every value of these variables, for any length below `size`, with the labels varying fastest."""
    found = {ORIGIN: np.zeros(int(size - 1 >= -zone.bounds[ORIGIN, LENGTH]), np.int64)}
    for x in (*variables, *labels):
        lowest, highest = limits(zone, labels, x, found, size)
        counts = np.maximum(highest - lowest + 1, 0)
        found = {name: values.repeat(counts) for name, values in found.items()}
        found[x] = arange(counts.sum()) + (lowest + counts - counts.cumsum()).repeat(counts)
    return found


def limits(
    zone: Zone, labels: Mapping[str, Label], x: str, known: Points, size: int
) -> tuple[IntArray, IntArray]:
    """The least and the greatest value of one more variable, shaped like `known[ORIGIN]`."""
    if x in labels:
        return known[ORIGIN], known[ORIGIN] + (labels[x].size - 1)
    bounds, places = zone.bounds, in_zone(zone, known)
    lower = [value - int(bounds[y, x]) for y, value in places.items() if bounds[y, x] < math.inf]
    places[LENGTH] = known[ORIGIN] + (size - 1)
    upper = [value + int(bounds[x, y]) for y, value in places.items() if bounds[x, y] < math.inf]
    return reduce(np.maximum, lower), reduce(np.minimum, upper)


def lengths_at(zone: Zone, known: Points) -> tuple[IntArray, IntArray | None]:
    """The shortest sentence in which each point lies in the zone, and the longest if there is one."""
    bounds, places = zone.bounds, in_zone(zone, known)
    least = reduce(np.maximum, [value - int(bounds[x, LENGTH]) for x, value in places.items()])
    most = [value + int(bounds[LENGTH, x]) for x, value in places.items() if bounds[LENGTH, x] < math.inf]
    return least, reduce(np.minimum, most) if most else None


def in_zone(zone: Zone, known: Points) -> Points:
    return {name: values for name, values in known.items() if name == ORIGIN or name in zone.variables}
