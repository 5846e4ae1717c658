"""Which table rows each step reads and writes at each width. A plan knows no scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from itertools import product
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from semiparse.backends.entries import ravel_index
from semiparse.backends.pytorch.points import Points, lengths_at, limits, points
from semiparse.backends.pytorch.tables import Rows
from semiparse.deduction.indices import LENGTH, ORIGIN
from semiparse.deduction.language import Atom, Item, Symbol
from semiparse.deduction.program import Program, Step
from semiparse.utils.arrays import BoolArray, IntArray, arange

T = TypeVar("T")
LARGEST_KEPT_PLAN = 2**22  # In terms of its largest step. A larger plan is made as it is used, and not kept.
KEPT_BYTES = 2**27  # Of all plans together.
_BYTES_FOR_A_TENSOR = 600  # Beside its numbers. A plan has thousands of small tensors.
_NEVER = np.iinfo(np.int32).max


class Lengths(NamedTuple):
    """For each of some entries, the sentence lengths at which it counts."""

    least: Tensor
    most: Tensor | None

    @staticmethod
    def on(device: torch.device, least: IntArray, most: IntArray | None) -> Lengths:
        def tensor(array: IntArray) -> Tensor:
            return torch.tensor(array.astype(np.int32), device=device)

        return Lengths(tensor(least), None if most is None else tensor(most))

    def admit(self, lengths: Tensor, batch_first: bool = False) -> Tensor:
        """(..., B) or (B, ...) bool."""
        axis = 0 if batch_first else -1
        lengths = lengths.view(-1, *[1] * self.least.ndim) if batch_first else lengths
        admitted = self.least.unsqueeze(axis) <= lengths
        return admitted if self.most is None else admitted & (lengths <= self.most.unsqueeze(axis))


class Move(NamedTuple):
    """One step at one width: K terms are summed into each of C cells."""

    step: Step
    width: int
    conclusion: Rows  # C
    reads: tuple[Rows, ...]  # K, C for each inner premise; C for each outer; the conclusion if it accumulates
    terms: Lengths | None  # K, C; None if every term counts wherever its cell does
    cells: Lengths  # C
    always: bool  # Every cell counts in a sentence of full length.


class _Kept(NamedTuple):
    plan: tuple[Any, ...]
    nbytes: int


# The most recently used is last. Each access is one atomic operation, so no lock can be held at a fork.
_kept: dict[object, _Kept] = {}


def _kept_if_small(
    make: Callable[[Program, int, torch.device], Iterator[T]],
) -> Callable[[Program, int, torch.device], Iterable[T]]:
    def get(program: Program, size: int, device: torch.device) -> Iterable[T]:
        if any(factor * size**degree > LARGEST_KEPT_PLAN for degree, factor in program.growth.items()):
            return make(program, size, device)
        key = make, program, size, device
        if (kept := _kept.pop(key, None)) is None:
            with torch.inference_mode(False):  # Autograd may save these tensors.
                plan = tuple(make(program, size, device))
            kept = _Kept(plan, sum(each.nbytes + _BYTES_FOR_A_TENSOR for each in set(_tensors(plan))))
        if kept.nbytes <= KEPT_BYTES:
            _kept[key] = kept
            _drop_the_oldest()
        return kept.plan

    return get


def _drop_the_oldest() -> None:
    room = KEPT_BYTES
    for key, kept in reversed(_kept.copy().items()):
        room -= kept.nbytes
        if room < 0:
            _kept.pop(key, None)


def _tensors(plan: object) -> Iterator[Tensor]:
    if isinstance(plan, Tensor):
        yield plan
    elif isinstance(plan, tuple):
        for each in plan:
            yield from _tensors(each)


@_kept_if_small
def usable(program: Program, size: int, device: torch.device) -> Iterator[tuple[Symbol, Lengths]]:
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
        yield atom.symbol, Lengths.on(device, least, most)


@_kept_if_small
def moves(program: Program, size: int, device: torch.device) -> Iterator[Move]:
    def once(steps: Iterable[Step]) -> Iterator[Move]:
        listed = ((step, _cells(step, size)) for step in steps)
        return (_move(program, step, 0, cells, size, device) for step, cells in listed if len(cells[ORIGIN]))

    yield from once(program.first_steps)
    cells = {step: _by_width(step, _cells(step, size)) for step in program.steps}
    for width, step in product(range(size), program.steps):
        if width in cells[step]:
            yield _move(program, step, width, cells[step][width], size, device)
    yield from once(program.goal_steps)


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
    """The value of every variable in each term of each cell, and which terms are real."""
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


def _move(program: Program, step: Step, width: int, cells: Points, size: int, device: torch.device) -> Move:
    terms, inside = _terms(step, cells, size)
    everywhere = np.ones(inside.shape[1], dtype=bool)

    def rows(atom: Atom, values: Points, wanted: BoolArray) -> Rows:
        shape = program.shape(atom.symbol, size)
        flat = np.zeros(wanted.shape, np.int64) + ravel_index(atom.at(values), shape)
        if isinstance(atom.symbol, Item):
            flat[~wanted] = math.prod(shape)  # An extra row, which stays zero.
        return Rows(atom.symbol, torch.as_tensor(flat.ravel(), device=device), wanted.shape)

    def lengths(values: Points, wanted: BoolArray) -> Lengths:
        least, most = lengths_at(step.zone, values)
        return Lengths.on(device, np.where(wanted, least, _NEVER), most)

    inner = [rows(atom, terms, inside) for atom in step.inner]
    conclusion, *outer = [rows(atom, cells, everywhere) for atom in (step.conclusion, *step.outer)]
    tied_to_length = any(
        limit.name == LENGTH for x in step.summed_positions for side in step.limits(x) for limit in side
    )
    no_zero_row = not inside.all() and not any(isinstance(atom.symbol, Item) for atom in step.inner)
    return Move(
        step,
        width,
        conclusion,
        reads=(*inner, *outer, *([conclusion] if step.accumulates else [])),
        terms=lengths(terms, inside) if tied_to_length or no_zero_row else None,
        cells=lengths(cells, everywhere),
        always=all(step.zone.bounds[LENGTH, x] == math.inf for x in (ORIGIN, *step.cell_positions)),
    )
