"""A dependency tree for the terminal: a line for each word, with the arcs down its left side."""

from __future__ import annotations

import numpy as np

from semiparse.drawing.text import aligned, has_right_to_left

UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
BOX_DRAWING = " ╵╷│╴┘┐┤╶└┌├─┴┬┼"  # By the sum of the directions that meet in a cell.


def tree_as_text(
    head: dict[int, int],
    word: dict[int, str],
    label: dict[int, str],
    levels: dict[int, int],
    remarks: list[dict[int, str]],
) -> str:
    """On each line the arcs, then a word's position, form, head, label and remarks."""
    grid, roots = _lines(head, levels), {d for d, h in head.items() if h == 0}
    # Some terminals reorder such words but ignore isolates. Last on its line, a word takes nothing with it.
    form_goes_last, rows = any(map(has_right_to_left, word.values())), []
    for d, h in head.items():
        tip = ">" if d in levels or d in roots else "─" if grid[d, -1] else " "
        arc = [str(h) if h >= 0 else "_", label[d], *(row[d] for row in remarks)]
        cells = [*arc, word[d]] if form_goes_last else [word[d], *arc]
        rows.append(["".join(BOX_DRAWING[cell] for cell in grid[d]) + tip, str(d), *cells])
    return aligned(rows)


def _lines(head: dict[int, int], levels: dict[int, int]) -> np.ndarray:
    """The directions that meet in each cell. An arc that only passes a word's line does not meet it."""
    width = 2 * max(levels.values(), default=0) + 1
    grid = np.zeros((len(head) + 1, width), dtype=int)
    passing = np.zeros_like(grid, dtype=bool)
    for d, level in levels.items():
        (first, last), column = sorted((d, head[d])), width - 2 * level
        grid[first, column] |= DOWN
        grid[last, column] |= UP
        grid[[first, last], column:] |= RIGHT
        grid[[first, last], column + 1 :] |= LEFT
        passing[first + 1 : last, column] = True
    grid[[d for d, h in head.items() if h == 0]] |= LEFT | RIGHT
    return np.where(passing, UP | DOWN, grid)
