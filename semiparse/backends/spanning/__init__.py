"""Solvers for spanning trees, in which arcs may cross. No rules derive those, so they are written out."""

from __future__ import annotations

from functools import cache

from semiparse.backends.problem import Solver
from semiparse.backends.spanning.compiled import CompiledSpanningSolver
from semiparse.backends.spanning.pytorch import TorchSpanningSolver


@cache
def spanning_solver(multiroot: bool, backend: str) -> Solver:
    return (TorchSpanningSolver if backend == "torch" else CompiledSpanningSolver)(multiroot)
