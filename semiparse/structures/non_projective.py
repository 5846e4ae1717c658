"""Dependency trees whose arcs may cross."""

from __future__ import annotations

from typing import ClassVar

from semiparse.backends.choice import spanning_solver_for
from semiparse.backends.problem import Solver
from semiparse.deduction.reading import WithoutRules
from semiparse.parts import arc
from semiparse.structures.dependency import DependencyStructure
from semiparse.structures.heads import CrossingHeads
from semiparse.structures.state import State


class _SpanningState(State):
    @property
    def solver(self) -> Solver:
        return spanning_solver_for(self.multiroot, self.backend, self.batch.device)


class NonProjective(DependencyStructure, exhaustive=True):
    """Every dependency tree, with crossing arcs or without: the spanning trees of the complete graph.

    It scores `arc`, and has `Eisner`'s conventions. The best tree takes n² steps, and the sums n³.
    No rules derive these trees, so it refuses `evaluate`, `gradient`, `chart` and `rules`.
    """

    _without_rules = WithoutRules(
        (arc,),
        "a subtree with crossing arcs covers no span, so no chart of spans can build its trees, "
        "and their sum needs division, which a semiring lacks",
    )
    _state_type: ClassVar[type[State]] = _SpanningState
    _codec_type = CrossingHeads
