"""A dependency tree: labelled arcs above its words, and headed spans below."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate
from typing import TYPE_CHECKING

import numpy as np

from semiparse.drawing.canvas import SMALL, Canvas, width_of
from semiparse.drawing.picture import Picture
from semiparse.drawing.text import aligned, words_of
from semiparse.projective import analyse

if TYPE_CHECKING:
    from torch import Tensor

GAP, ARC_STEP, SPAN_STEP, ARC_BASE = 18, 20, 11, -13
UP, DOWN, LEFT, RIGHT = 1, 2, 4, 8
BOX_DRAWING = " ╵╷│╴┘┐┤╶└┌├─┴┬┼"  # By the sum of the directions that meet in a cell.


def draw_tree(
    heads: Tensor | Sequence[int],
    words: Sequence[str] | None = None,
    labels: Sequence[str] | None = None,
    spans: bool = True,
) -> Picture:
    """One sentence's tree. Arcs may cross, and a word whose head is negative has no arc.

    Args:
        heads: (N) one row of `argmax`: position 0 is the root, and any padding is ignored.
        words: One for each word; by default their positions.
        labels: The label of each word's arc.
        spans: Draw the headed spans too, if the tree is projective.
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
    label = dict(enumerate(words_of([""] * n if labels is None else labels, n, "labels"), start=1))
    levels = _levels(head)
    x = _positions(head, word, label, levels)

    canvas, top = Canvas(), ARC_BASE - ARC_STEP * (max(levels.values(), default=0) + 1)
    summits = {}
    for d, h in head.items():
        canvas.text(x[d], 0, word[d], anchor="middle")
        if d in levels:
            start, height = x[h] + (7 if d > h else -7), ARC_BASE - ARC_STEP * levels[d]
            canvas.bridge(start, x[d], ARC_BASE, height, "muted")
            summits[d] = (start + x[d]) / 2, height
        elif h == 0:
            canvas.line(x[d], top, x[d], ARC_BASE - 4, "muted")
            summits[d] = x[d], top
    for d, (middle, height) in summits.items():
        canvas.arrowhead(x[d], ARC_BASE, "muted")
        if label[d]:
            width = width_of(label[d], SMALL) + 4
            canvas.box(middle - width / 2, height - 7, width, 14, "paper")
            canvas.text(middle, height, label[d], "blue", SMALL, "middle")
    if spans and n:
        _draw_spans(canvas, array[: n + 1], word, x)
    return canvas.finish(_as_text(head, word, label, levels))


def _levels(head: dict[int, int]) -> dict[int, int]:
    """For each word attached to another, from the shortest arc up: one above every arc that it overlaps."""
    levels, skyline = {}, [0] * (len(head) + 1)  # Over the gap after each word.
    for d in sorted((d for d, h in head.items() if h > 0 and h != d), key=lambda d: abs(head[d] - d)):
        first, last = sorted((d, head[d]))
        levels[d] = max(skyline[first:last]) + 1
        skyline[first:last] = [levels[d]] * (last - first)
    return levels


def _positions(
    head: dict[int, int], word: dict[int, str], label: dict[int, str], levels: dict[int, int]
) -> dict[int, float]:
    """The middle of each word, with room for the words and for the labels between them."""
    gaps = [(width_of(word[d]) + width_of(word[d + 1])) / 2 + GAP for d in range(1, len(word))]
    for d in levels:
        first, last = sorted((d - 1, head[d] - 1))
        shortfall = width_of(label[d], SMALL) + 32 - sum(gaps[first:last])
        gaps[first:last] = [gap + max(shortfall, 0) / (last - first) for gap in gaps[first:last]]
    return dict(enumerate(accumulate(gaps, initial=0.0), start=1))


def _draw_spans(canvas: Canvas, heads: np.ndarray, word: dict[int, str], x: dict[int, float]) -> None:
    """A bar under each subtree, with a dot at its head."""
    tree, valid = analyse(heads[None], np.array([len(word)], np.int64), multiroot=True)
    left, right, level = tree.left[0].tolist(), tree.right[0].tolist(), dict.fromkeys(range(len(heads)), 0)
    for h in sorted(word if valid[0] else [], key=lambda h: right[h] - left[h]):
        level[heads[h]] = max(level[heads[h]], level[h] + 1)
        start, end = (
            x[left[h]] - width_of(word[left[h]]) / 2 - 3,
            x[right[h]] + width_of(word[right[h]]) / 2 + 3,
        )
        y = 16 + SPAN_STEP * level[h]
        canvas.box(start, y, end - start, 7, "blue", opacity=0.22, radius=3.5)
        canvas.box(x[h] - 3.5, y, 7, 7, "blue", radius=3.5)


def _as_text(
    head: dict[int, int], word: dict[int, str], label: dict[int, str], levels: dict[int, int]
) -> str:
    """On each line the arcs, then a word's position, form, head and label."""
    width = 2 * max(levels.values(), default=0) + 1
    grid = np.zeros((len(head) + 1, width), dtype=int)
    for d, level in levels.items():
        (first, last), column = sorted((d, head[d])), width - 2 * level
        grid[first:last, column] |= DOWN
        grid[first + 1 : last + 1, column] |= UP
        grid[[first, last], column:] |= RIGHT
        grid[[first, last], column + 1 :] |= LEFT
    roots = [d for d, h in head.items() if h == 0]
    grid[roots] |= LEFT | RIGHT
    arcs = {d: "".join(BOX_DRAWING[cell] for cell in grid[d]) for d in head}
    tips = {d: ">" if d in levels or d in roots else "─" if grid[d, -1] else " " for d in head}
    return aligned(
        [[arcs[d] + tips[d], str(d), word[d], str(h) if h >= 0 else "_", label[d]] for d, h in head.items()]
    )
