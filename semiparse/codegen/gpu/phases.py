"""Two ways to put a kernel's phases in order: barriers within one launch, or a launch for each."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from itertools import count

from semiparse.codegen.gpu.context import GpuContext
from semiparse.codegen.gpu.schedule import Pass, Phase
from semiparse.ir import Value


class Barriers:
    def __init__(self, context: GpuContext) -> None:
        self._b, self._last_time = context.b, context.last_time

    def emit(self, phases: Pass, emit_phase: Callable[[Phase, Value | None], None], is_forward: bool) -> None:
        def each(some: list[Phase], time: Value | None = None) -> None:
            for phase in some:
                with self.phase():
                    emit_phase(phase, time)

        each(phases.before)
        with self._time_steps(is_forward) as time:
            each(phases.wavefront, time)
        each(phases.after)

    @contextmanager
    def phase(self) -> Iterator[None]:
        yield
        self._b.barrier()

    def _time_steps(self, is_forward: bool) -> AbstractContextManager[Value]:
        return (
            self._b.loop("time", 0, self._last_time)
            if is_forward
            else self._b.loop("time", self._last_time, 0, -1)
        )


class Stages(Barriers):
    """A launch runs the phase whose number is the argument `stage`, in the time step `time`."""

    def __init__(self, context: GpuContext) -> None:
        super().__init__(context)
        self._numbers = count()

    @contextmanager
    def phase(self) -> Iterator[None]:
        with self._b.if_(self._b.integer("stage") == next(self._numbers)):
            yield

    @contextmanager
    def _time_steps(self, is_forward: bool) -> Iterator[Value]:
        with self._b.if_(self._b.integer("time") <= self._last_time):
            yield self._b.integer("time")
