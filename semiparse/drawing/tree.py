"""A dependency tree: in SVG with arcs above its words and spans below, and as text for a terminal."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import TYPE_CHECKING

import numpy as np

from semiparse.drawing.picture import SMALL, Canvas, Picture, width_of
from semiparse.drawing.text import aligned, has_right_to_left, runs_leftward, words_of
from semiparse.trees import trees_from_heads

if TYPE_CHECKING:
    from torch import Tensor

GAP, ARC_STEP, SPAN_STEP, ARC_BASE = 18, 20, 11, -13
REMARK_STEP, WRONG = 16, "✗"


UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
BOX_DRAWING = " ╵╷│╴┘┐┤╶└┌├─┴┬┼"  # By the sum of the directions that meet in a cell.


def draw_tree(
    heads: Tensor | Sequence[int],
    words: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    spans: bool = True,
    *,
    notes: Sequence[str] | None = None,
    corrections: Sequence[str] | None = None,
) -> Picture:
    """One sentence's tree. Arcs may cross, and a word whose head is negative has no arc.

    If most words are written from right to left, so is the sentence.

    Args:
        heads: (N) one row of `argmax`: position 0 is the root, and any padding is ignored.
        words: One for each word; by default their positions.
        labels: The label of each word's arc.
        spans: Draw the headed spans too, if the tree is projective.
        notes: A remark under each word, such as its arc's probability.
        corrections: For each word, what its arc should have been, or `""` if it is right. If any is wrong,
            it is red, and the words are numbered so that a correction can name a head.
    """
    array = np.array(heads.tolist() if hasattr(heads, "tolist") else heads, dtype=np.int64)
    if array.ndim != 1:
        raise ValueError(
            f"draw_tree takes the heads of one sentence, not shape {array.shape}: "
            "pass argmax[0], or argmax.heads[0] if the arcs have labels"
        )
    n = int(np.flatnonzero(array != -1).max(initial=0)) if words is None else len(words)
    if len(array) <= n or array[1 : n + 1].max(initial=0) > n or (array[n + 1 :] > 0).any():
        raise ValueError(
            f"heads must have an entry for the root and then one in 0..{n} for each of {n} words"
        )
    head = dict(enumerate(array[1 : n + 1].tolist(), start=1))
    word = dict(enumerate(words_of(words, n), start=1))
    label, note, correction = (
        dict(enumerate(words_of([""] * n if given is None else given, n, what), start=1))
        for what, given in {"labels": labels, "notes": notes, "corrections": corrections}.items()
    )
    correction = {d: text and f"{WRONG} {text}" for d, text in correction.items()}
    remarks = [row for row in (note, correction) if any(row.values())]
    rows = [{d: str(d) for d in word}, *remarks] if any(correction.values()) else remarks
    widths = {d: max([width_of(word[d]), *(width_of(row[d], SMALL) for row in rows)]) for d in word}
    colours = {d: "red" if correction[d] else "muted" for d in word}
    levels = _levels(head)
    stretches = _clear_stretches(head, levels)
    directions = [runs_leftward(each) for each in word.values()]
    leftward = directions.count(True) > directions.count(False)
    x = {d: -at if leftward else at for d, at in _positions(widths, label, stretches).items()}

    canvas = Canvas(leftward)
    for d in word:
        canvas.text(x[d], 0, word[d], anchor="middle")
        for number, row in enumerate(rows, start=1):
            if row[d]:
                colour = "red" if row is correction else "muted"
                canvas.text(x[d], REMARK_STEP * number, row[d], colour, SMALL, "middle")
    for d, (middle, height) in _draw_arcs(canvas, head, levels, stretches, x, colours).items():
        canvas.arrowhead(x[d], ARC_BASE, colours[d])
        if label[d]:
            width = width_of(label[d], SMALL) + 4
            canvas.box(middle - width / 2, height - 7, width, 14, "paper")
            canvas.text(middle, height, label[d], "red" if correction[d] else "blue", SMALL, "middle")
    if spans and n:
        _draw_spans(canvas, array[: n + 1], word, x, top=16 + REMARK_STEP * len(rows))
    return canvas.finish(_as_text(head, word, label, levels, remarks))


def _levels(head: dict[int, int]) -> dict[int, int]:
    """For each word attached to another, from the shortest arc up: one above every arc that it overlaps."""
    levels, skyline = {}, [0] * (len(head) + 1)  # Over the gap after each word.
    for d in sorted((d for d, h in head.items() if h > 0 and h != d), key=lambda d: abs(head[d] - d)):
        first, last = sorted((d, head[d]))
        levels[d] = max(skyline[first:last]) + 1
        skyline[first:last] = [levels[d]] * (last - first)
    return levels


def _clear_stretches(head: dict[int, int], levels: dict[int, int]) -> dict[int, tuple[int, int]]:
    """For each arc, the two words furthest apart between which no other arc cuts through it."""
    tallest = {d: len(head) if h == 0 else 0 for d, h in head.items()}  # Of the arcs that end at each word.
    for d, level in levels.items():
        for end in (d, head[d]):
            tallest[end] = max(tallest[end], level)
    stretches = {}
    for d, level in levels.items():
        first, last = sorted((d, head[d]))
        cuts = [first, *(each for each in range(first + 1, last) if tallest[each] > level), last]
        stretches[d] = max(pairwise(cuts), key=lambda ends: ends[1] - ends[0])
    return stretches


def _positions(
    widths: dict[int, float], label: dict[int, str], stretches: dict[int, tuple[int, int]]
) -> dict[int, float]:
    """The middle of each word, with room for the words and for the labels between them."""
    gaps = [(widths[d] + widths[d + 1]) / 2 + GAP for d in range(1, len(widths))]
    for d, (first, last) in stretches.items():
        under = slice(first - 1, last - 1)
        shortfall = width_of(label[d], SMALL) + 32 - sum(gaps[under])
        gaps[under] = [gap + max(shortfall, 0) / (last - first) for gap in gaps[under]]
    return dict(enumerate(accumulate(gaps, initial=0.0), start=1))


def _draw_arcs(
    canvas: Canvas,
    head: dict[int, int],
    levels: dict[int, int],
    stretches: dict[int, tuple[int, int]],
    x: dict[int, float],
    colours: dict[int, str],
) -> dict[int, tuple[float, float]]:
    """It gives the place of each arc's label."""
    places: dict[int, tuple[float, float]] = {}
    crossed, top = [], ARC_BASE - ARC_STEP * (max(levels.values(), default=0) + 1)
    for d, h in head.items():
        if d in levels:
            aside, height = math.copysign(7, x[d] - x[h]), ARC_BASE - ARC_STEP * levels[d]
            canvas.bridge(x[h] + aside, x[d], ARC_BASE, height, colours[d])
            places[d] = (sum(x[end] for end in stretches[d]) + aside) / 2, height
            if set(stretches[d]) != {d, h}:
                left, right = sorted((x[h] + 2 * aside, x[d] - aside))
                crossed.append((left, right, height, colours[d]))
        elif h == 0:
            canvas.line(x[d], top, x[d], ARC_BASE - 4, colours[d])
            places[d] = x[d], top
    # What crosses an arc goes under it, so it is not taken for a fork.
    for left, right, y, colour in crossed:
        canvas.box(left, y - 3, right - left, 6, "paper", radius=0)
        canvas.line(left, y, right, y, colour)
    return places


def _draw_spans(
    canvas: Canvas, heads: np.ndarray, word: dict[int, str], x: dict[int, float], top: float
) -> None:
    """A bar under each subtree, with a dot at its head."""
    tree, valid = trees_from_heads(heads[None], np.array([len(word)], np.int64), multiroot=True)
    left, right, level = tree.left[0].tolist(), tree.right[0].tolist(), dict.fromkeys(range(len(heads)), 0)
    for h in sorted(word if valid[0] else [], key=lambda h: right[h] - left[h]):
        level[heads[h]] = max(level[heads[h]], level[h] + 1)
        first, last = sorted((left[h], right[h]), key=x.__getitem__)
        start, end = x[first] - width_of(word[first]) / 2 - 3, x[last] + width_of(word[last]) / 2 + 3
        y = top + SPAN_STEP * level[h]
        canvas.box(start, y, end - start, 7, "blue", opacity=0.22, radius=3.5)
        canvas.box(x[h] - 3.5, y, 7, 7, "blue", radius=3.5)


def _as_text(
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
