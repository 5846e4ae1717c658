"""From generated source, and from drivers, to machine code."""

from __future__ import annotations

import math
from pathlib import Path
from typing import Any

import numba
from numba import types

from semiparse.backends.compiled import drivers, lanes, scalars
from semiparse.backends.compiled.source import Source
from semiparse.native import compile_function

# What a kernel is made of, besides its generated text.
RUNTIME = "".join(
    Path(__file__).with_name(f"{name}.py").read_text(encoding="utf-8")
    for name in ("drivers", "lanes", "layout", "operation", "scalars", "vector")
)


def function_address(source: Source, dtype: Any) -> int:
    """Compile a generated function for charts of this dtype."""
    floats, integers = types.CPointer(numba.from_dtype(dtype)), types.CPointer(types.int64)
    kinds = {
        "record": integers,
        "upcoming": integers,
        "children": integers,
        "node": types.int64,
        "size": types.int64,
    }
    kinds |= {"bits": types.CPointer(types.uint8), "terms": types.CPointer(types.float64)}
    signature = tuple(kinds.get(name, floats) for name in source.parameters)
    namespace: dict[str, Any] = vars(scalars) | vars(lanes) | {"inf": math.inf}
    exec(str(source), namespace)
    result = compile_function(
        namespace[source.name], signature, RUNTIME + str(source), no_cpython_wrapper=True
    )
    return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def driver(name: str, settings: tuple[bool, ...], arguments: tuple[Any, ...]) -> drivers.Driver:
    """Compile a driver for arguments of these types."""
    signature = tuple(map(numba.typeof, arguments))
    return compile_function(
        getattr(drivers, name)(*settings), signature, f"{RUNTIME}{name}{settings}"
    ).entry_point
