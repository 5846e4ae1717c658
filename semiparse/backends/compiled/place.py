"""Where in a step's loops a kernel is, and what its lanes hold.

Lanes either slide or run along a label. Sliding a rule along the sentence adds 1 to all of its
positions, so lane m holds the same rule m words to the right of lane 0. Along a label, lane m holds
the same rule with that label greater by m.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from semiparse.deduction.indices import Index
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Step
from semiparse.ir import Lanes, Operand, Value

MANY_LABELS = 5  # They fill over half a vector.


def can_slide(step: Step) -> bool:
    start = step.conclusion.span[0]
    return start.is_variable and not step.zone.is_pinned(start.name)


def label_in_lanes(step: Step, may_be_summed: bool) -> str | None:
    """The conclusion's last label is the best, as each lane then has a sum of its own."""
    last_axes = {atom.indices[-1].ends[0].name for atom in step.inner}
    summed = sorted(step.summed_labels, key=lambda x: (x not in last_axes, -step.labels[x].size))
    candidates = [*step.cell_labels[-1:], *summed * may_be_summed]
    wide = [x for x in candidates if step.labels[x].size >= MANY_LABELS]
    return next(iter(wide if wide or can_slide(step) else candidates), None)


@dataclass(frozen=True, eq=False)
class LoopPoint:
    values: Mapping[str, Operand]  # Of 0, n and each variable so far, in lane 0.
    vectors: tuple[Lanes, ...] = ()  # None in scalar code. Along a label, several may go side by side.
    along: str | None = None  # The label that has the lanes, or will in a loop further in.

    def at(self, index: Index) -> Operand:
        return index.at(self.values)

    def indices(self, atom: Atom) -> tuple[Operand, ...]:
        return atom.at(self.values)

    def binding(self, name: str, value: Operand) -> LoopPoint:
        return replace(self, values={**self.values, name: value})

    def each_vector(self) -> list[LoopPoint]:
        return [replace(self, vectors=(lanes,)) for lanes in self.vectors] or [self]

    def moving_axes(self, atom: Atom) -> tuple[int, ...]:
        """Those whose index grows by 1 from lane to lane."""
        if not self.vectors:
            return ()
        if self.along is None:
            return atom.symbol.position_axes
        return tuple(axis for axis in atom.symbol.label_axes if atom.indices[axis].ends[0].name == self.along)

    def subscripts(self, atom: Atom) -> list[Operand | Lanes]:
        """Of each lane's entry, in an array that is indexed as in the rules."""
        moving = self.moving_axes(atom)
        return [self.vectors[0] + at if axis in moving else at for axis, at in enumerate(self.indices(atom))]

    def masked(self, value: Value, otherwise: Operand, among: LoopPoint | None = None) -> Value:
        """`otherwise` in the lanes that are idle here, unless they already were in an outer place."""
        if not self.vectors or self.vectors[0].all_active or (among and self.vectors == among.vectors):
            return value
        return value.where(self.vectors[0].mask(), otherwise)
