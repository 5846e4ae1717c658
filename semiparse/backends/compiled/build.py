"""From generated source to machine code."""

from __future__ import annotations

import math
from typing import Any

import numba
from numba import types
from numba.core.compiler import CompileResult

from semiparse.backends.compiled import cache, drivers, lanes, scalars
from semiparse.backends.compiled.source import Source

_loaded: dict[str, CompileResult] = {}  # Keeps alive the code whose addresses are handed out.


def function_address(source: Source, dtype: Any) -> int:
    """Compile a generated function for charts of this dtype."""
    floats, integers = types.CPointer(numba.from_dtype(dtype)), types.CPointer(types.int64)
    kinds = {"record": integers, "children": integers, "node": types.int64, "size": types.int64}
    kinds |= {"bits": types.CPointer(types.uint8), "terms": types.CPointer(types.float64)}
    namespace = vars(scalars) | vars(lanes) | {"inf": math.inf}
    exec(str(source), namespace)
    signature = tuple(kinds.get(name, floats) for name in source.parameters)
    result = _compile(namespace[source.name], signature, str(source), types.int64, no_cpython_wrapper=True)
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def driver(name: str, options: tuple[bool, ...], arguments: tuple[Any, ...]) -> drivers.Driver:
    """Compile a driver for arguments of these types."""
    signature = tuple(map(numba.typeof, arguments))
    return _compile(getattr(drivers, name)(*options), signature, f"{name}{options}", types.boolean, nogil=True).entry_point


def _compile(function: Any, signature: tuple[Any, ...], text: str, returns: Any, **flags: bool) -> CompileResult:
    key = cache.key_of(text, str(signature))
    # Machine code is linked by name, and functions compiled in different processes meet in one.
    function.__qualname__ = f"{function.__name__}_{key}"

    def compile_now() -> CompileResult:
        dispatcher = numba.njit(function, error_model="numpy", no_cfunc_wrapper=True, **flags)
        dispatcher.compile(returns(*signature))
        return dispatcher.overloads[signature]

    if key not in _loaded:
        _loaded.setdefault(key, cache.load_or_compile(key, compile_now))
    return _loaded[key]
