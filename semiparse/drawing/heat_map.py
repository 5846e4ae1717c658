"""Marginals and charts, as grids of shaded numbers."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import product

import torch
from torch import Tensor

from semiparse.deduction.schedule import program_of
from semiparse.drawing.canvas import SMALL, Canvas, width_of
from semiparse.drawing.picture import Picture
from semiparse.drawing.text import aligned, words_of
from semiparse.semirings import MaxSemiring, Semiring
from semiparse.semirings.adapter import as_semiring
from semiparse.structures import DependencyStructure, Structure

CELL_HEIGHT = 24

Cell = tuple[str, float]  # What it says, and its shade from 0 to 1.


@torch.no_grad()
def draw_marginals(
    dist: DependencyStructure, words: Sequence[str] | None = None, sentence: int = 0
) -> Picture:
    """The probability of each arc, with heads in rows and dependents in columns."""
    n = int(dist.lengths[sentence])
    names = ["root", *words_of(words, n)]
    rows = dist.arc_marginals[sentence, : n + 1, 1 : n + 1].tolist()
    cells = [[("" if p < 0.005 else f"{p:.2f}", p) for p in row] for row in rows]
    return _grid("P(head → dependent): heads in rows", names, names[1:], cells)


@torch.no_grad()
def draw_chart(
    dist: Structure,
    item: str,
    semiring: Semiring | type = MaxSemiring,
    words: Sequence[str] | None = None,
    sentence: int = 0,
) -> Picture:
    """The values of one item, blank where they are the semiring's zero.

    Its first index is in rows and its second in columns. Each value of any further index gets a grid.
    """
    chart, n, instance = dist.chart(semiring), int(dist.lengths[sentence]), as_semiring(semiring)
    symbols = {symbol.name: symbol for symbol in program_of(type(dist), dist.multiroot).regions}
    if item not in chart:
        raise ValueError(f"there is no item {item!r} among {list(chart)}")
    symbol = symbols[item]
    values = chart[item][sentence][(slice(n + 1),) * symbol.rank]
    if values.ndim > symbol.rank:
        raise ValueError(
            f"a chart is drawn from one number an entry, but {type(instance).__name__} gives several"
        )
    present = values != instance.lower(values.new_tensor(instance.zero))
    shades = _ranks(values.double(), present)
    names = [
        "0",
        *(
            map(str, range(1, n + 1))
            if words is None
            else (f"{d} {word}" for d, word in enumerate(words_of(words, n), 1))
        ),
    ]
    grids = []
    for rest in product(range(n + 1), repeat=symbol.rank - 2):
        layers = (each.movedim((0, 1), (-2, -1))[rest].tolist() for each in (values, shades, present))
        cells = [
            [(_number(v), s) if shown else ("", 0.0) for v, s, shown in zip(*row, strict=True)]
            for row in zip(*layers, strict=True)
        ]
        if not rest or any(text for row in cells for text, _ in row):
            title = f"{item}[{','.join([*symbol.axes[:2], *map(str, rest)])}]: {symbol.axes[0]} in rows"
            grids.append(_grid(title, names, names, cells))
    return Picture.stack(grids)


def _ranks(values: Tensor, present: Tensor) -> Tensor:
    """Shades by rank, since a chart's values may span many orders of magnitude."""
    distinct = values[present].unique()
    return 0.15 + 0.85 * torch.searchsorted(distinct, values.contiguous()) / max(len(distinct) - 1, 1)


def _number(value: float) -> str:
    if not math.isfinite(value) or abs(value) >= 1e6 or 0 < abs(value) < 0.05:
        return f"{value:.2g}"
    return f"{value:.0f}" if value == int(value) else f"{value:.1f}"


def _grid(title: str, rows: list[str], columns: list[str], cells: list[list[Cell]]) -> Picture:
    canvas = Canvas()
    width = max(30, *(width_of(text, SMALL) + 10 for row in cells for text, _ in row))
    upright = all(width_of(name, SMALL + 1) < width - 4 for name in columns)
    for column, name in enumerate(columns):
        if upright:
            canvas.text((column + 0.5) * width, -12, name, size=SMALL + 1, anchor="middle")
        else:
            canvas.slanted_text((column + 0.5) * width, -8, name, size=SMALL + 1)
    for row, name in enumerate(rows):
        y = row * CELL_HEIGHT
        canvas.text(-8, y + CELL_HEIGHT / 2, name, size=SMALL + 1, anchor="end")
        for column, (text, shade) in enumerate(cells[row]):
            area = column * width + 1, y + 1, width - 2, CELL_HEIGHT - 2
            # At most half strength, so that the ink stays legible on either paper.
            canvas.box(*area, "blue" if text else "faint", opacity=0.1 + 0.42 * shade if text else 0.4)
            if text:
                canvas.text((column + 0.5) * width, y + CELL_HEIGHT / 2, text, size=SMALL, anchor="middle")
    canvas.text(0, len(rows) * CELL_HEIGHT + 14, title, "muted", SMALL)
    table = [
        ["", *columns],
        *([name, *(text or "." for text, _ in row)] for name, row in zip(rows, cells, strict=True)),
    ]
    return canvas.finish(f"{title}\n{aligned(table, right=True)}")
