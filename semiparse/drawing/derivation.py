"""The best derivation, step by step."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from semiparse.deduction.analysis import unfactored_program
from semiparse.deduction.derivations import GOAL_ENTRY, Derivation, Entry, hyperedges
from semiparse.deduction.language import Item
from semiparse.deduction.reading import kinds_of, parts_of
from semiparse.drawing.picture import SMALL, Canvas, Picture, width_of
from semiparse.drawing.protocol import StructureLike
from semiparse.drawing.rules import rule_label
from semiparse.drawing.text import aligned, words_of
from semiparse.semirings import MaxSemiring

ROW_HEIGHT, TRACK, FONT = 19, 22, SMALL + 1


@torch.no_grad()
def draw_derivation(dist: StructureLike, words: Sequence[str] | None = None, sentence: int = 0) -> Picture:
    """How the rules derive `argmax`: each step's span, rule, conclusion, premises and score so far."""
    n = int(dist.lengths[sentence])
    derivation, values = _best_derivation(dist, sentence, n)
    steps = list(derivation.steps())
    rows = [["rule", "score", "conclusion", "from"]]
    rows += [
        [
            rule_label(s.rule),
            f"{values[s.conclusion]:.2f}",
            str(s.conclusion),
            " × ".join(map(str, s.premises)),
        ]
        for s in steps
    ]

    canvas = Canvas()
    for position, name in enumerate(["", *words_of(words, n)]):
        canvas.slanted_text(
            position * TRACK, -14, f"{position} {name}" if words else str(position), size=FONT
        )
        canvas.line(
            position * TRACK, ROW_HEIGHT / 2, position * TRACK, (len(steps) + 0.5) * ROW_HEIGHT, "faint"
        )
    for row, step in enumerate(steps, start=1):
        item, indices = step.conclusion
        assert isinstance(item, Item)
        ends = [0, 0, *(indices[axis] for axis in item.span_axes)]
        start, end = (0, n) if step.conclusion == GOAL_ENTRY else ends[-2:]
        canvas.box(
            start * TRACK - 4, row * ROW_HEIGHT - 4, (end - start) * TRACK + 8, 8, "blue", 0.7, radius=4
        )
    x = n * TRACK + 24.0
    for column, colour in zip(zip(*rows, strict=True), ("blue", "ink", "ink", "muted"), strict=True):
        width, numeric = max(width_of(cell, FONT) for cell in column), column[0] == "score"
        for row, cell in enumerate(column):
            canvas.text(
                x + width * numeric,
                row * ROW_HEIGHT,
                cell,
                colour if row else "muted",
                FONT,
                "end" if numeric else "start",
            )
        x += width + 16
    return canvas.finish(aligned(rows))


def _best_derivation(dist: StructureLike, sentence: int, n: int) -> tuple[Derivation, dict[Entry, float]]:
    if not dist.max[sentence].isfinite():
        raise ValueError(f"sentence {sentence} has no best tree: its best score is {dist.max[sentence]}")
    # With only the best tree's parts left, a tie cannot lead to another tree.
    used = dist.parts(dist.argmax)
    scores = {
        name: part.where(used[name] > 0, -math.inf)[sentence][None] for name, part in dist.scores.items()
    }
    cls: Any = type(dist)
    tables = scores | cls(scores, [n], dist.multiroot).chart(MaxSemiring)
    sizes = {
        kind[0]: size
        for name, part in parts_of(cls).items()
        for kind, size in zip(part.kinds, scores[name].shape[1:], strict=True)
        if len(kind) == 1 and kind[0] in kinds_of(cls)
    }
    program, values = unfactored_program(cls, dist.multiroot, tuple(sorted(sizes.items()))), {}
    allowed = {
        Entry(part, tuple(at))
        for name, part in program.parts.items()
        for at in used[name][sentence].nonzero().tolist()
    }

    def total(way: tuple[str, tuple[Entry, ...]]) -> float:
        return sum(tables[symbol.name][0][indices].item() for symbol, indices in way[1])

    def ways(entry: Entry) -> Iterator[tuple[str, tuple[Entry, ...]]]:
        """Without the premises that only tie a distance to a label. They hold where the two are equal."""
        for rule, premises in hyperedges(program, entry, n, allowed):
            if all(symbol.name in tables or len(set(indices)) == 1 for symbol, indices in premises):
                yield rule, tuple(each for each in premises if each.symbol.name in tables)

    def derive(entry: Entry) -> Derivation:
        rule, premises = best = max(ways(entry), key=total)
        values[entry] = total(best)
        return Derivation(
            rule, entry, premises, tuple(derive(p) for p in premises if isinstance(p.symbol, Item))
        )

    return derive(GOAL_ENTRY), values
