"""How a structure shows itself in a notebook."""

from __future__ import annotations

from contextlib import suppress

import torch

from semiparse.drawing.canvas import SMALL, Canvas
from semiparse.drawing.heat_map import draw_marginals
from semiparse.drawing.picture import Picture
from semiparse.drawing.tree import draw_tree
from semiparse.structures import DependencyStructure, Structure
from semiparse.trees import LabelledTrees

# Past these, a picture would be too large to take in.
MOST_WORDS = 30
MOST_LABELS = 60


@torch.no_grad()
def draw_overview(dist: Structure) -> Picture:
    """Its `repr`. Then, of its first short sentence, the best dependency tree and the marginals."""
    caption, pictures = repr(dist), []
    batch = dist._state.batch
    short = [number for number, words in enumerate(batch.lengths.tolist()) if words <= MOST_WORDS]
    if short and batch.device.type != "meta":
        # Showing a value must not fail. What cannot be drawn is left out.
        with suppress(MemoryError, ValueError):
            alone = dist._twin(_state=dist._state.of_sentence(short[0]))
            if isinstance(alone, DependencyStructure) and alone.max.isfinite():
                best = alone.argmax
                pictures.append(_tree(best, int(alone.lengths)))
            if isinstance(alone, DependencyStructure) or all(size <= MOST_LABELS for _, size in batch.sizes):
                pictures.append(draw_marginals(alone))
    lines = [caption, *[f"sentence {number}:" for number in short[:1] if pictures]]
    canvas = Canvas()
    for row, line in enumerate(lines):
        canvas.text(0, 18 * row, line, "muted" if row else "ink", SMALL)
    return Picture.stack([canvas.finish("\n".join(lines)), *pictures])


def _tree(best: torch.Tensor | LabelledTrees, words: int) -> Picture:
    if isinstance(best, LabelledTrees):
        return draw_tree(best.heads[0], labels=list(map(str, best.labels[0, 1 : words + 1].tolist())))
    return draw_tree(best[0])
