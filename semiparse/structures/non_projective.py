"""Dependency trees whose arcs may cross."""

from __future__ import annotations

from typing import ClassVar

from semiparse.backends.dispatch import spanning_solver_for
from semiparse.backends.problem import Solver
from semiparse.deduction.reading import WithoutRules
from semiparse.distribution.codecs.heads import CrossingHeads
from semiparse.distribution.dependency import DependencyStructure
from semiparse.distribution.state import State
from semiparse.parts import arc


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
