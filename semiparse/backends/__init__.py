"""Two ways to solve a program's problems, and `spanning` for trees without rules. None names a structure."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from semiparse.backends.compiled import AutoSolver, CompiledSolver
from semiparse.backends.problem import Solver
from semiparse.backends.pytorch import TorchSolver
from semiparse.deduction.program import Program

SOLVERS: dict[str, Callable[[Program], Solver]] = {
    "auto": AutoSolver,
    "compiled": CompiledSolver,
    "torch": TorchSolver,
}


@cache
def solver_for(program: Program, backend: str) -> Solver:
    return SOLVERS[backend](program)
