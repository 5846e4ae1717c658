"""Which table rows each step reads and writes at each width. A plan knows no scores."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from semiparse.arrays import Array, Flags, positions
from semiparse.backends.pytorch.tables import Rows
from semiparse.deduction.indices import LENGTH, ORIGIN
from semiparse.deduction.language import Atom, Item, Symbol
from semiparse.deduction.schedule import Program, Step
from semiparse.deduction.zones import Zone

T = TypeVar("T")
LARGEST_KEPT_PLAN = 2**22  # In size ** time_degree. A larger plan is made as it is used, and not kept.


@dataclass(frozen=True)
class Lengths:
    """For each of some entries, the sentence lengths at which it counts."""

    least: Tensor
    most: Tensor | None

    def admit(self, lengths: Tensor, batch_first: bool = False) -> Tensor:
        """(..., B) or (B, ...) bool."""
        axis = 0 if batch_first else -1
        lengths = lengths.view(-1, *[1] * self.least.ndim) if batch_first else lengths
        admitted = self.least.unsqueeze(axis) <= lengths
        return admitted if self.most is None else admitted & (lengths <= self.most.unsqueeze(axis))


@dataclass(frozen=True)
class Move:
    """One step at one width: K terms are summed into each of C cells."""

    step: Step
    width: int
    conclusion: Rows  # C
    reads: tuple[Rows, ...]  # K, C for each inner premise; C for each outer; the conclusion if it accumulates
    terms: Lengths | None  # K, C; None if every term counts wherever its cell does
    cells: Lengths  # C
    always: bool  # Every cell counts in a sentence of full length.


def _kept_if_small(
    make: Callable[[Program, int, torch.device], Iterator[T]],
) -> Callable[[Program, int, torch.device], Iterable[T]]:
    @lru_cache(maxsize=64)
    def kept(program: Program, size: int, device: torch.device) -> tuple[T, ...]:
        with torch.inference_mode(False):  # Autograd may save these tensors.
            return tuple(make(program, size, device))

    def get(program: Program, size: int, device: torch.device) -> Iterable[T]:
        return (kept if size**program.time_degree <= LARGEST_KEPT_PLAN else make)(program, size, device)

    return get


@_kept_if_small
def usable(program: Program, size: int, device: torch.device) -> Iterator[tuple[Symbol, Lengths]]:
    """For each usable zone of each part, the lengths at which each entry lies in it."""
    for part, zones in program.usable.items():
        for zone in zones:
            yield part, _lengths(zone, *_grid(zone, zone.variables, size), device)


@_kept_if_small
def moves(program: Program, size: int, device: torch.device) -> Iterator[Move]:
    cells = {step: _cells_by_width(step, size) for step in program.all_steps}
    schedule = [(step, width) for width in range(size) for step in program.steps]
    for step, width in schedule + [(step, 0) for step in program.goal_steps]:
        if width in cells[step]:
            yield _move(step, width, cells[step][width], size, device)


def _grid(zone: Zone, variables: tuple[str, ...], size: int) -> tuple[dict[str, Array], Flags]:
    """Every value of the variables, and whether it lies in the zone for some length below `size`."""
    values = dict(zip(variables, np.indices((size,) * len(variables), np.int64, sparse=True), strict=True))
    named = {ORIGIN: np.array(0, np.int64)} | values
    tests = [named[x] - named[y] <= zone.bounds[x, y] for x in named for y in named if x != y]
    tests += [named[x] - (size - 1) <= zone.bounds[x, LENGTH] for x in named]
    return values, reduce(np.logical_and, tests)


def _cells_by_width(step: Step, size: int) -> dict[int, dict[str, Array]]:
    variables = step.conclusion.variables
    cells = dict(zip(variables, np.nonzero(_grid(step.zone, variables, size)[1]), strict=True))
    start, end = step.conclusion.span
    widths = cells[end.name] + end.offset - cells[start.name] - start.offset
    order = np.argsort(widths, kind="stable")
    present, firsts = np.unique(widths[order], return_index=True)
    groups = zip(present.tolist(), np.split(order, firsts[1:]), strict=False)
    return {width: {name: values[rows] for name, values in cells.items()} for width, rows in groups}


def _terms(step: Step, cells: dict[str, Array], size: int) -> tuple[dict[str, Array], Flags]:
    """The value of every variable in each term of each cell, and which terms are real."""
    bounds = step.zone.bounds
    terms = {name: values[None] for name, values in cells.items()}  # K, C or broadcast to it
    inside = np.ones_like(next(iter(terms.values())), dtype=bool)
    for x in step.summed:
        known = {ORIGIN: np.zeros(inside.shape, dtype=np.int64)} | terms
        lowest = reduce(
            np.maximum, [v - int(bounds[y, x]) for y, v in known.items() if bounds[y, x] < math.inf]
        )
        known[LENGTH] = np.array(size - 1, np.int64)
        highest = reduce(
            np.minimum, [v + int(bounds[x, y]) for y, v in known.items() if bounds[x, y] < math.inf]
        )
        choices = int((highest - lowest).max()) + 1
        wanted = (lowest + positions(choices)[:, None, None]).reshape(-1, inside.shape[1])
        if len(inside) > 1:
            terms = {name: np.tile(v, (choices, 1)) if len(v) > 1 else v for name, v in terms.items()}
            inside, highest = (
                np.tile(np.broadcast_to(a, inside.shape), (choices, 1)) for a in (inside, highest)
            )
        # A cell with fewer terms than the others repeats its last, which is then made zero.
        inside, terms[x] = inside & (wanted <= highest), np.minimum(wanted, highest)
    return terms, inside


def _move(step: Step, width: int, cells: dict[str, Array], size: int, device: torch.device) -> Move:
    terms, inside = _terms(step, cells, size)
    everywhere = np.ones(inside.shape[1], dtype=bool)

    def rows(atom: Atom, values: dict[str, Array], wanted: Flags) -> Rows:
        flat = np.zeros(wanted.shape, np.int64)
        for index in atom.indices:
            flat = flat * size + (values[index.name] + index.offset)
        if isinstance(atom.symbol, Item):
            flat[~wanted] = size**atom.symbol.rank  # An extra row, which stays zero.
        return Rows(atom.symbol, torch.as_tensor(flat.ravel(), device=device), wanted.shape)

    inner = [rows(atom, terms, inside) for atom in step.inner]
    conclusion, *outer = [rows(atom, cells, everywhere) for atom in (step.conclusion, *step.outer)]
    tied_to_length = any(
        limit.name == LENGTH for x in step.summed for side in step.limits(x) for limit in side
    )
    no_zero_row = not inside.all() and not any(isinstance(atom.symbol, Item) for atom in step.inner)
    return Move(
        step,
        width,
        conclusion,
        reads=(*inner, *outer, *([conclusion] if step.accumulates else [])),
        terms=_lengths(step.zone, terms, inside, device) if tied_to_length or no_zero_row else None,
        cells=_lengths(step.zone, cells, everywhere, device),
        always=all(step.zone.bounds[LENGTH, x] == math.inf for x in (ORIGIN, *cells)),
    )


def _lengths(zone: Zone, values: dict[str, Array], inside: Flags, device: torch.device) -> Lengths:
    def tensor(array: Array) -> Tensor:
        return torch.tensor(np.broadcast_to(array, inside.shape).astype(np.int32), device=device)

    bounds, named = zone.bounds, {ORIGIN: np.array(0, np.int64)} | values
    least = reduce(np.maximum, [value - int(bounds[x, LENGTH]) for x, value in named.items()])
    most = [value + int(bounds[LENGTH, x]) for x, value in named.items() if bounds[LENGTH, x] < math.inf]
    never = np.iinfo(np.int32).max
    return Lengths(tensor(np.where(inside, least, never)), tensor(reduce(np.minimum, most)) if most else None)
