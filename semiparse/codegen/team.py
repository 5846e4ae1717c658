"""A kernel with which a team of threads parses one sentence, in scratch memory that they share.

The work is a list of *phases*, and each phase has as many tasks as the argument `team_size` says. A task has
a share of the start positions. `runtime/team.py` starts no task before all those of earlier phases are done.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from semiparse.codegen.cpu_context import CpuContext
from semiparse.codegen.inside import emit_nests, emit_setup
from semiparse.codegen.outside import Outside
from semiparse.codegen.schedule import LoopNest, Schedule, Traversal
from semiparse.deduction.order import max_time_difference
from semiparse.ir import Value


def count_phases(schedule: Schedule, n: int, has_outside: bool) -> int:
    inside = 2 + len(schedule.prologue) + (n + 1) * len(_inside_phases(schedule))
    return inside + has_outside * (2 + len(schedule.prologue) + (n + 1) * len(schedule.wavefront))


def emit_for_team(context: CpuContext, emit_output: Callable[[], None], has_outside: bool) -> None:
    team, schedule = _Team(context), context.schedule
    with team.phase(is_shared=False):
        emit_setup(context)
    for nest in schedule.prologue:
        with team.phase(_has_start(nest)):
            emit_nests(context, [nest])
    phases = _inside_phases(schedule)
    with team.repeated(len(phases)) as time:
        for nests in phases:
            with team.phase(all(map(_has_start, nests))):
                emit_nests(context, nests, time)
    with team.phase(is_shared=False):
        emit_nests(context, schedule.epilogue)
        emit_output()
    if has_outside:
        _emit_outside(team, Outside(context), schedule, context.last_time)


def _emit_outside(team: _Team, outside: Outside, schedule: Schedule, last_time: Value) -> None:
    with team.phase(is_shared=True):
        outside.clear_gradients()
    with team.phase(is_shared=False):
        outside.begin()
        outside.emit_nests(schedule.epilogue)
    with team.repeated(len(schedule.wavefront)) as earlier:
        for nest in schedule.wavefront[::-1]:
            with team.phase(_adds_apart(nest)):
                outside.emit_nests([nest], last_time - earlier)
    for nest in schedule.prologue[::-1]:
        with team.phase(_adds_apart(nest)):
            outside.emit_nests([nest])


class _Team:
    """Emits phases, one after another."""

    def __init__(self, context: CpuContext) -> None:
        b = self._b = context.b
        self._context, self._size = context, b.integer("team_size")
        self._member = b.task % self._size
        self._ahead = b.task // self._size  # How far the task's phase is past the next one to be emitted.

    @contextmanager
    def phase(self, is_shared: bool) -> Iterator[None]:
        """One that is not shared is left to its first task."""
        with self._b.if_(self._ahead == 0, *[] if is_shared else [self._member == 0]):
            self._context.loops.share = (self._member, self._size) if is_shared else None
            yield
        self._ahead -= 1

    @contextmanager
    def repeated(self, phases: int) -> Iterator[Value]:
        """So many phases, once for each time step. It yields the number of earlier repetitions."""
        ahead, count = self._ahead, (self._context.last_time + 1) * phases
        with self._b.if_(ahead >= 0, ahead < count):
            self._ahead = ahead % phases
            yield ahead // phases
        self._ahead = ahead - count


def _inside_phases(schedule: Schedule) -> list[list[LoopNest]]:
    """A whole time step is one, if within it a cell reads only its own span, which is its task's."""

    def is_local(nest: LoopNest) -> bool:
        step, (start, end) = nest.step, nest.step.conclusion.span
        return _has_start(nest) and all(
            max_time_difference(schedule.program.order, step, atom) < 0
            or max(step.zone.max_difference(start, atom.span[0]), step.zone.max_difference(atom.span[1], end))
            <= 0
            for atom in step.premises
            if atom.symbol in timed
        )

    timed = {nest.step.conclusion.symbol for nest in schedule.wavefront}
    is_one = schedule.program.order == (1,) and all(map(is_local, schedule.wavefront))
    return [list(schedule.wavefront)] if is_one else [[nest] for nest in schedule.wavefront]


def _has_start(nest: LoopNest) -> bool:
    return nest.traversal is Traversal.DIAGONALS


def _adds_apart(nest: LoopNest) -> bool:
    """Whether cells with different starts never add to the same adjoint."""
    (start, end), premises = nest.step.conclusion.span, nest.step.premises
    ends = {start.name, end.name} if nest.order else {start.name}  # In a time step, either gives the other.
    return (
        _has_start(nest)
        and len({atom.symbol for atom in premises}) == len(premises)
        and all(ends & {index.name for index in atom.positions} for atom in premises)
    )
