"""Run the tasks of one kernel on several threads, phase by phase.

A thread claims a task only once it can start. So if a thread gets no processor, the others do its share,
where a barrier would wait for the operating system in every phase. A thread prefers the tasks with its own
number, whose cells are in its cache.
"""

from __future__ import annotations

import ctypes
import platform
from collections.abc import Callable
from functools import cache

import numpy as np

from semiparse.runtime.cpu import Arguments, CompiledKernel, Launch, load

_PATIENCE = 64  # How often a thread looks in vain for a task of its own, before it tries another's.
_LINE = 16  # Counters are this many apart, in different cache lines.

# `counters` has the number of finished tasks, and then for each member the phase that is next to be claimed.
_CLAIM_TASKS = """
define void @claim_tasks(ptr %run, ptr %args, ptr %counters, i64 %own, i64 %phases, i64 %size) {{
entry:
  br label %look
look:
  %misses = phi i64 [0, %entry], [0, %work], [%more_misses, %wait]
  %finished = load atomic i64, ptr %counters acquire, align 8
  %phase = udiv i64 %finished, %size
  %stop = load volatile i64, ptr %args
  %left = icmp slt i64 %phase, %phases
  %going = icmp eq i64 %stop, 0
  %more = and i1 %left, %going
  br i1 %more, label %choose, label %done
choose:
  %patient = icmp slt i64 %misses, {patience}
  %further = select i1 %patient, i64 0, i64 %misses
  %any = add i64 %own, %further
  %member = urem i64 %any, %size
  %next = getelementptr [{line} x i64], ptr %counters, i64 %member, i64 {line}
  %unclaimed = load atomic i64, ptr %next monotonic, align 8
  %is_free = icmp eq i64 %unclaimed, %phase
  br i1 %is_free, label %claim, label %wait
claim:
  %following = add i64 %phase, 1
  %outcome = cmpxchg ptr %next, i64 %phase, i64 %following monotonic monotonic
  %won = extractvalue {{i64, i1}} %outcome, 1
  br i1 %won, label %work, label %wait
wait:
  {pause}
  %more_misses = add i64 %misses, 1
  br label %look
work:
  %earlier = mul i64 %phase, %size
  %task = add i64 %earlier, %member
  %end = add i64 %task, 1
  call void %run(ptr %args, i64 %task, i64 %end)
  %before = atomicrmw add ptr %counters, i64 1 release
  br label %look
done:
  ret void
}}
"""
_SIGNATURE = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3, *[ctypes.c_int64] * 3)


class TeamLaunch(Launch):
    """Each thread of the team calls `run`, with its own number and the number of phases."""

    def __init__(self, kernel: CompiledKernel, arguments: Arguments, scratch: np.ndarray) -> None:
        super().__init__(kernel, arguments, scratch)
        self._size, self._claim_tasks = arguments["team_size"], _claim_tasks()
        self._counters = (ctypes.c_int64 * (_LINE * (self._size + 1)))()

    def run(self, member: int, phases: int, /) -> None:
        self._claim_tasks(
            self._function, self._packed.buffer_info()[0], self._counters, member, phases, self._size
        )


@cache
def _claim_tasks() -> Callable[..., None]:
    is_x86 = platform.machine().lower() in ("x86_64", "amd64")
    module = _CLAIM_TASKS.format(
        patience=_PATIENCE, line=_LINE, pause="call void @llvm.x86.sse2.pause()" * is_x86
    )
    return _SIGNATURE(load(module + "declare void @llvm.x86.sse2.pause()" * is_x86, "claim_tasks"))
