"""Numbers of labels. A small one is a constant of the kernel, and a large one is an argument.

The passes and the schedule need numbers even so, and plan for the next power of two.
"""

from __future__ import annotations

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any, NamedTuple

from semiparse.deduction.indices import Distance, Index
from semiparse.deduction.kinds import Kind, Sizes, count_labels
from semiparse.deduction.language import Atom
from semiparse.deduction.program import Program
from semiparse.deduction.reading import distance_kinds
from semiparse.ir import Builder

MOST_CONSTANT = 128  # Past this, the last partial vector of a loop no longer matters.


def size_arguments(program: Program) -> dict[str, str]:
    """For each kind whose size is an argument, the name of that. One that bounds a distance is in zones."""
    in_zones = {name for kind in distance_kinds(program.rules.values()) for name in kind}
    return {
        x: f"labels:{x}" for x, size in program.sizes.items() if size > MOST_CONSTANT and x not in in_zones
    }


def planned_sizes(program: Program) -> Sizes:
    large = size_arguments(program)
    return tuple(
        (x, 1 << (size - 1).bit_length() if x in large else size) for x, size in sorted(program.sizes.items())
    )


class LabelSizes(NamedTuple):
    planned: Mapping[str, int]
    actual: Mapping[str, Any]  # Integers and IR values.

    @staticmethod
    def declare(b: Builder, program: Program) -> LabelSizes:
        arguments = {kind: b.integer(name) for kind, name in size_arguments(program).items()}
        return LabelSizes(program.sizes, program.sizes | arguments)

    def count(self, kind: Kind) -> Any:
        return count_labels(kind, self.actual)

    def corrections(self, atom: Atom) -> list[Any]:
        """For each axis, the actual offset of its label less the planned one, if it concatenates kinds."""

        def correction(index: Any, kind: Kind) -> Any:
            if (
                len(kind) < 2
                or isinstance(index, Distance)
                or (isinstance(index, Index) and not index.is_variable)
            ):
                return 0
            before = next(
                kind[:at] for at in range(len(kind)) if count_labels(kind[:at], self.planned) == index.offset
            )
            return self.count(before) - index.offset

        return list(map(correction, atom.indices, chain(atom.symbol.kinds, repeat(()))))  # A guard has none.
