"""Timing calls side by side, and measuring their memory."""

from __future__ import annotations

import ctypes
import multiprocessing
import re
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from semiparse.runtime import scratch

Key = TypeVar("Key")
TURN_SECONDS = 0.04  # A fast call is repeated for this long before the next has its turn.


def interleaved(calls: Mapping[Key, Callable[[], Any]], rounds: int) -> dict[Key, float]:
    """The seconds of each call in its best turn. They take turns, so that all meet the same quiet spells."""
    samples: dict[Key, list[float]] = {key: [] for key in calls}
    for _ in range(rounds):
        for key, call in calls.items():
            turn: list[float] = []
            while sum(turn) < TURN_SECONDS:
                start = time.perf_counter()
                call()
                turn.append(time.perf_counter() - start)
            samples[key].append(statistics.median(turn))
    return {key: min(seconds) for key, seconds in samples.items()}


def peak_megabytes(call: Callable[[], Any]) -> float:
    """How far one call raises the resident memory of a forked copy of this process. Linux only."""

    def status(field: str) -> float:
        return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024

    def measure() -> None:
        call()  # Pages in the code.
        scratch.release()  # Otherwise a kernel's chart would not count.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # Resets the peak.
        before = status("VmRSS")
        result = call()
        peak.value = status("VmHWM") - before
        del result

    fork = multiprocessing.get_context("fork")
    peak = fork.Value("d", float("nan"))
    child = fork.Process(target=measure)
    child.start()
    child.join()
    return peak.value


def print_table(title: str, header: Iterable[str], rows: Iterable[Iterable[str]]) -> None:
    lines = [list(header), *map(list, rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    print(f"\n### {title}\n", *(f"| {' | '.join(line)} |" for line in lines), sep="\n", flush=True)


def rounded(number: float) -> str:
    return f"{number:,.0f}" if number >= 10 else f"{number:.1f}" if number >= 1 else f"{number:.2f}"


def ratio(peer: float, own: float) -> str:
    return f"{rounded(peer / own)}× ({rounded(own * 1e3)})"
