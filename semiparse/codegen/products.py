"""Recognise the steps whose sum is a vector-matrix product. `matmul.py` and `stages.py` emit them."""

from __future__ import annotations

import math
from collections.abc import Collection
from itertools import permutations
from typing import Any, NamedTuple

from semiparse.codegen.sizes import LabelSizes
from semiparse.codegen.storage import MANY_LABELS
from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom, Item, Part, Table
from semiparse.deduction.program import Program, Step

_LEAST_ENTRIES = 100  # A matrix with positions needs these, to repay converting a vector for each.


class MatMul(NamedTuple):
    """The premises of a sum Σₓ vector[..., x] × matrix[..., x, y], where x and y are one or more labels."""

    vector: Atom
    matrix: Atom

    def axes(self, step: Step) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """x and y, in the orders of the vector and of the conclusion."""
        summed = tuple(x for x in self.vector.variables if x in step.summed_labels)
        return summed, tuple(x for x in step.cell_labels if x in self.matrix.variables)

    def view(self, part: Any, step: Step, sizes: LabelSizes) -> Any:
        """The matrix within a tensor of its part, as (B, *x, *y)."""
        atom, (summed, columns) = self.matrix, self.axes(step)
        offsets = zip(atom.at(dict.fromkeys(atom.variables, 0)), sizes.corrections(atom), strict=True)
        for axis, (x, offset) in enumerate(zip(atom.variables, map(sum, offsets), strict=True), start=1):
            if (size := sizes.count(step.labels[x].kind)) < part.shape[axis]:
                part = part.narrow(axis, offset, size)
        return part.permute([0, *(1 + atom.variables.index(x) for x in summed + columns)])


def product_in_kernel(program: Program, step: Step, has_rows: bool) -> MatMul | None:
    """Its matrix is in the chart, and many cells read each one. If the chart `has_rows`, there is one."""
    for vector, matrix in _products(program, step):
        filler = filler_of(program, matrix)
        if matrix.positions:
            known = [index.name for index in matrix.positions]
            is_reused = any(not step.zone.is_pinned(x, known) for x in step.cell_positions)
            pays = is_reused and not has_rows and _count(step, step.labels) >= _LEAST_ENTRIES
        else:
            pays = filler in program.prologue and _count(step, step.summed_labels) >= MANY_LABELS
        has_every_label = step.labels.keys() <= set(matrix.variables)
        if filler and pays and has_every_label and isinstance(vector.symbol, Item):
            return MatMul(vector, matrix)
    return None


def product_in_blas(program: Program, step: Step, parts: Collection[str]) -> MatMul | None:
    """Its matrix is one of these parts and has no position, so that one product serves the whole batch."""
    if step.summed_positions or program.has_two_sequences:
        return None
    products = (each for each in _products(program, step) if not each.matrix.positions)
    return next(
        (x for x in products if isinstance(x.matrix.symbol, Part) and x.matrix.symbol.name in parts), None
    )


def matrices_in_blas(program: Program, parts: Collection[str]) -> frozenset[Atom]:
    return frozenset(x.matrix for step in program.all_steps if (x := product_in_blas(program, step, parts)))


def filler_of(program: Program, matrix: Atom) -> Step | None:
    """The one step that writes an auxiliary item. Only such an item is sure to be filled whole."""
    steps = [step for step in program.all_steps if step.conclusion.symbol is matrix.symbol]
    return steps[0] if len(steps) == 1 and matrix.symbol not in program.items else None


def _products(program: Program, step: Step) -> list[MatMul]:
    """The outside pass lacks the product's value, so outer premises must get the cell's whole adjoint."""

    def is_product(vector: Atom, matrix: Atom) -> bool:
        axes = [index.name for index in matrix.labels if isinstance(index, Index) and index.is_variable]
        summed, columns = set(step.summed_labels), step.labels.keys() - set(vector.variables)
        return (
            isinstance(vector.symbol, Table)
            and not vector.lookups
            and bool(summed and columns)
            and not summed & columns
            and sorted(axes) == sorted(summed | columns)
            and len(axes) == len(matrix.labels)
        )

    is_whole_cell = step.conclusion.symbol not in program.accumulated_items and not step.summed_positions
    if len(step.inner) != 2 or (step.outer and not is_whole_cell):
        return []
    return [MatMul(*pair) for pair in permutations(step.inner) if is_product(*pair)]


def _count(step: Step, labels: Collection[str]) -> int:
    return math.prod(step.labels[x].size for x in labels)
