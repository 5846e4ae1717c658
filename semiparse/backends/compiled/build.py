"""From a layout to a callable kernel."""

from __future__ import annotations

import math
from types import FunctionType
from typing import Any, Literal

import numba

from semiparse.backends.compiled import cache, drivers, lanes, sweeps
from semiparse.backends.compiled.drivers import Function
from semiparse.backends.compiled.layout import Layout
from semiparse.backends.compiled.options import options

Task = Literal["best", "sample", "count", "log_partition", "marginals"]
ALGEBRAS = {"best": sweeps.MAX, "count": sweeps.REAL}


def sources(layout: Layout, task: Task) -> dict[str, str]:
    """The generated functions that a task needs, by name."""
    functions = {"inside": sweeps.inside(layout, ALGEBRAS.get(task, sweeps.LOG))}
    if task == "marginals":
        functions["outside"] = sweeps.outside(layout)
    if task in ("best", "sample"):
        functions["options"] = options(layout)
    return functions


def build(layout: Layout, task: Task, arguments: tuple[Any, ...]) -> Function:
    """The kernel for arguments of these types, from the cache if it is there."""
    texts, signature = sources(layout, task), tuple(map(numba.typeof, arguments))
    ranks = tuple(part.rank for part in layout.parts)
    key = cache.key_of(task, str(signature), str(ranks), *texts.values())

    def jit(function: Any, **flags: Any) -> Function:
        # Machine code is linked by name, and kernels compiled in different processes meet in one.
        twin = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        twin.__qualname__ = f"{function.__name__}_{key}"
        internal = {"no_cpython_wrapper": True, "_nrt": False}
        return numba.njit(twin, error_model="numpy", no_cfunc_wrapper=True, **(flags or internal))

    namespace = vars(lanes) | {"inf": math.inf}
    exec("\n".join(texts.values()), namespace)
    generated = {name: jit(namespace[name]) for name in texts}
    if "options" in generated:
        run = drivers.trees(jit, generated["inside"], generated["options"], ranks, sampling=task == "sample")
    else:
        run = drivers.totals(
            jit, generated["inside"], generated.get("outside"), ALGEBRAS.get(task, sweeps.LOG).zero
        )
    kernel = jit(run, nogil=True)
    with numba.core.compiler_lock.global_compiler_lock:
        cache.load_or_compile(kernel, signature, key)
    return kernel
