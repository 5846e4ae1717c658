"""Offering a function that emits LLVM instructions to Numba, as an operation that kernels can call."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from semiparse.backends.compiled.vector import Vector, vector_of


class Lanes(types.Type):
    """Numba's type for a `Vector`."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, vector_of(manager.lookup(lanes.dtype).get_value_type()))


def operation(result: Callable[[Any], Any]) -> Callable[[Callable[..., Any]], Any]:
    """Decorate `emit(builder, *arguments)`. `result` maps the first argument's Numba type to the result's.

    A tuple comes and goes as a list, and lanes as a `Vector`.
    """

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(signature.args, arguments, strict=True)
            value = emit(builder, *(_argument(context, builder, kind, value) for kind, value in pairs))
            if isinstance(value, list):
                return cgutils.pack_array(builder, [each.value for each in value])
            return context.get_dummy_value() if value is None else getattr(value, "value", value)

        @wraps(emit)
        def resolve(typing_context: Any, *kinds: Any) -> Any:
            return result(kinds[0] if kinds else None)(*kinds), generate

        return intrinsic(resolve)

    return define


def _argument(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, Lanes):
        return Vector(builder, value)
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value)
    if isinstance(kind, types.BaseTuple):
        members = cgutils.unpack_tuple(builder, value, len(kind))
        return [_argument(context, builder, *pair) for pair in zip(kind, members, strict=True)]
    return context.cast(builder, value, kind, types.int64) if isinstance(kind, types.Integer) else value


gives_same = operation(lambda first: first)
gives_integer = operation(lambda first: types.int64)
gives_nothing = operation(lambda first: types.none)
