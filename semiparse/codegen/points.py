"""A point inside a kernel's loops, and the entries that a rule's atoms denote there."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from operator import add

from semiparse.codegen.sizes import LabelSizes
from semiparse.deduction.indices import Distance, Index
from semiparse.deduction.language import Atom, Input, Lookup
from semiparse.ir import Lanes, Operand, Value


@dataclass(frozen=True, eq=False)
class LoopPoint:
    """The values of the loops' variables, and what the lanes hold."""

    values: Mapping[str, Operand]  # Of 0, the lengths and each loop variable, in lane 0.
    sizes: LabelSizes
    sentence: Operand = 0  # Its row in the batch.
    slot: Operand = 0  # Its place in the task's group of sentences.
    inputs: Mapping[Input, Callable[..., Value]] = field(default_factory=dict)  # They load an entry.
    vectors: tuple[Lanes, ...] = ()  # Empty in scalar code, and several in an unrolled loop.
    shifts: Mapping[str, int] = field(default_factory=dict)  # What a variable gains from lane to lane.
    fused: tuple[Lanes, ...] = ()  # The lanes of each fused step, which may be none. Empty if all have all.
    across_sentences: bool = False  # Each lane has one of the group's, and `shifts` is empty.
    copies: int = 1  # In a loop that is unrolled over cells: how many, each with the variables `moving` + 1.
    moving: tuple[str, ...] = ()

    def at(self, index: Index) -> Operand:
        return index.at(self.values)

    def bind(self, name: str, value: Operand) -> LoopPoint:
        return replace(self, values={**self.values, name: value})

    def each_vector(self) -> list[LoopPoint]:
        if self.copies > 1:
            moved = (
                {x: self.values[x] + by for x in self.moving if x in self.values} for by in range(self.copies)
            )
            return [replace(self, values={**self.values, **each}, copies=1) for each in moved]
        return [replace(self, vectors=(lanes,)) for lanes in self.vectors] or [self]

    def shift(self, index: Index | Distance) -> int:
        if isinstance(index, Distance):
            return self.shift(index.end) - self.shift(index.start)
        return self.shifts.get(index.name, 0)

    def varies(self, atom: Atom) -> bool:
        """Whether the lanes may hold different entries."""
        indices = (
            x for index in atom.indices for x in (index.ends if isinstance(index, Lookup) else [index])
        )
        return self.across_sentences or any(map(self.shift, indices))

    def subscripts(self, atom: Atom) -> list[Operand | Lanes]:
        """The index of each lane's entry in a dense array, such as a part's scores."""
        return list(map(add, map(self._subscript, atom.indices), self.sizes.corrections(atom)))

    def indices(self, atom: Atom) -> list[Operand]:
        """The indices as values. Only a lookup may vary from lane to lane."""
        planned = (self._lookup(x) if isinstance(x, Lookup) else x.at(self.values) for x in atom.indices)
        return list(map(add, planned, self.sizes.corrections(atom)))

    def masked(self, value: Value, otherwise: Operand, within: LoopPoint | None = None) -> Value:
        """`otherwise` in the inactive lanes. It is skipped if the outer point `within` has the same ones."""
        if not self.vectors or self.vectors[0].all_active or (within and self.vectors == within.vectors):
            return value
        return value.where(self.vectors[0].mask(), otherwise)

    def _subscript(self, index: Index | Distance | Lookup) -> Operand | Lanes:
        if isinstance(index, Lookup):
            label = self._lookup(index)
            return replace(self.vectors[0], offset=0, stride=0, indices=label) if label.node.vector else label
        if not (shift := self.shift(index)):
            return index.at(self.values)
        lanes = self.vectors[0]
        return replace(lanes, offset=index.at(self.values) + lanes.offset * shift, stride=shift)

    def _lookup(self, lookup: Lookup) -> Value:
        return self.inputs[lookup.input](self.sentence, *map(self._subscript, lookup.ends)) + lookup.offset
