"""Trees as `Scores` that count how often each entry of each part is used."""

from __future__ import annotations

from typing import Any

import numpy as np

from semiparse.deduction.reading import parts_of
from semiparse.entries import Entries, from_indicators, to_indicators
from semiparse.scores import Scores
from semiparse.structures import inputs
from semiparse.structures.codec import Codec, GivenTrees


class Indicators(Codec):
    def write(self, entries: Entries, shape: tuple[int, ...]) -> Scores:
        public = {name: entries[name] for name in parts_of(self.structure)}
        dense = to_indicators(public, self.state.problem(parsing=False).scores)
        return Scores({name: part.view(*shape, *part.shape[1:]) for name, part in dense.items()})

    def _decode(self, trees: Any) -> GivenTrees:
        parts, entries, shapes = self.state.program.parts, {}, set()
        for name, tensor in inputs.by_part(
            f"a tree of {self.structure.__name__}", parts, trees, whole=True
        ).items():
            wanted = self.state.batch_size, *self.state.shape(name)
            if tensor.shape[-len(wanted) :] != wanted:
                raise ValueError(
                    f"the tree's part {name!r} has shape {tuple(tensor.shape)}, but must end in {wanted}"
                )
            if ((tensor < 0) | (tensor != tensor.long())).any():
                raise ValueError(f"the tree's part {name!r} must hold indicators, 0 or 1, or whole counts")
            shapes.add(tuple(tensor.shape[: -parts[name].rank]))
            entries[name] = from_indicators(tensor.flatten(0, -parts[name].rank - 1))
        if len(shapes) > 1:
            raise ValueError(f"the tree's parts differ in their leading axes: {sorted(shapes)}")
        blank = np.all([(flat < 0).all(axis=1) for flat in entries.values()], axis=0)
        return GivenTrees(shapes.pop(), entries, ~blank, blank)
