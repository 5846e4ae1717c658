"""The operations of which kernels are made: each works on several neighbouring spans at once.

They are explicit because LLVM's own vectoriser gains little on loops as short as a sentence. Memory
is reached through plain pointers, which cost no reference count and no wrap-around check.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from semiparse.backends.compiled.layout import LANES
from semiparse.backends.compiled.vector import Vector, broadcast, vector_of

INT32, INT64 = ir.IntType(32), ir.IntType(64)


class Lanes(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(name=f"Lanes({dtype})")


@register_model(Lanes)
class LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        super().__init__(manager, lanes, vector_of(manager.lookup(lanes.dtype).get_value_type()))


def operation(result: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Offer `emit(builder, *arguments)` to Numba. `result` maps the first argument's type to the result's."""

    def define(emit: Callable[..., Any]) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pairs = zip(signature.args, arguments, strict=True)
            value = emit(builder, *(_argument(context, builder, kind, value) for kind, value in pairs))
            if isinstance(value, list):
                return cgutils.pack_array(builder, [getattr(each, "value", each) for each in value])
            return context.get_dummy_value() if value is None else getattr(value, "value", value)

        @wraps(emit)
        def resolve(typing_context: Any, *kinds: Any) -> Any:
            return result(kinds[0])(*kinds), generate

        return intrinsic(resolve)

    return define


def _argument(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if isinstance(kind, Lanes):
        return Vector(builder, value)
    if isinstance(kind, types.Array):
        return context.make_array(kind)(context, builder, value)
    if isinstance(kind, types.UniTuple):
        return [
            _argument(context, builder, kind.dtype, each) for each in cgutils.unpack_tuple(builder, value)
        ]
    return context.cast(builder, value, kind, types.int64) if isinstance(kind, types.Integer) else value


gives_lanes = operation(lambda first: Lanes(first.dtype))
gives_mask = operation(lambda first: Lanes(types.boolean))
gives_nothing = operation(lambda first: types.none)


# Memory


@operation(lambda array: types.CPointer(array.dtype))
def pointer(builder: Any, array: Any) -> Any:
    return array.data


@operation(lambda arrays: types.UniTuple(types.CPointer(arrays.dtype.dtype), len(arrays)))
def rows(builder: Any, arrays: list[Any], row: Any) -> list[Any]:
    """A pointer to the same row of each matrix."""
    return [
        builder.gep(each.data, [builder.mul(row, builder.extract_value(each.shape, 1))]) for each in arrays
    ]


@operation(lambda queue: types.int64)
def take_ticket(builder: Any, queue: Any) -> Any:
    """Count up by one, atomically, and return the old count."""
    return builder.atomic_rmw("add", queue.data, INT64(1), "monotonic")


def _address(builder: Any, base: Any, offset: Any) -> Any:
    return builder.bitcast(builder.gep(base, [offset]), vector_of(base.type.pointee).as_pointer())


def _load(builder: Any, base: Any, offset: Any) -> Vector:
    return Vector(builder, builder.load(_address(builder, base, offset), align=4))


def _strided(builder: Any, base: Any, offset: Any, stride: Any, first: Any, last: Any) -> list[Any]:
    """An address for each lane. Lanes outside first..last repeat the nearest one inside."""
    start, addresses = builder.gep(base, [offset]), []
    for lane in map(INT64, range(LANES)):
        lane = builder.select(builder.icmp_signed("<", lane, first), first, lane)
        lane = builder.select(builder.icmp_signed(">", lane, last), last, lane)
        addresses.append(builder.gep(start, [builder.mul(lane, stride)]))
    return addresses


load = gives_lanes(_load)


@gives_nothing
def store(builder: Any, base: Any, offset: Any, values: Vector, mask: Vector) -> None:
    kept = values.where(mask.value, _load(builder, base, offset))
    builder.store(kept.value, _address(builder, base, offset), align=4)


@gives_nothing
def increase(builder: Any, base: Any, offset: Any, values: Vector) -> None:
    builder.store((_load(builder, base, offset) + values).value, _address(builder, base, offset), align=4)


@gives_lanes
def gather(builder: Any, base: Any, offset: Any, stride: Any, first: Any, last: Any) -> Any:
    values = vector_of(base.type.pointee)(None)
    for lane, address in enumerate(_strided(builder, base, offset, stride, first, last)):
        values = builder.insert_element(values, builder.load(address), INT32(lane))
    return values


@gives_nothing
def scatter(builder: Any, base: Any, offset: Any, stride: Any, first: Any, last: Any, values: Vector) -> None:
    """Add to what `gather` would read. Lanes outside first..last must hold 0."""
    for lane, address in enumerate(_strided(builder, base, offset, stride, first, last)):
        builder.store(
            builder.fadd(builder.load(address), builder.extract_element(values.value, INT32(lane))), address
        )


@gives_lanes
def splat(builder: Any, like: Any, number: Any) -> Any:
    """A float64 in every lane, in the precision of the pointer `like`."""
    return broadcast(builder, builder.fptrunc(number, like.type.pointee))


# Masks


@gives_mask
def between(builder: Any, first: Any, last: Any) -> Any:
    lanes = vector_of(INT32)(list(range(LANES)))
    first, last = (broadcast(builder, builder.trunc(end, INT32)) for end in (first, last))
    return builder.and_(builder.icmp_signed(">=", lanes, first), builder.icmp_signed("<=", lanes, last))


@gives_lanes
def where(builder: Any, values: Vector, mask: Vector, otherwise: Vector) -> Vector:
    return values.where(mask.value, otherwise)


# Arithmetic


@gives_lanes
def add(builder: Any, a: Vector, b: Vector) -> Vector:
    return a + b


@gives_lanes
def multiply(builder: Any, a: Vector, b: Vector) -> Vector:
    return a * b


@gives_lanes
def maximum(builder: Any, a: Vector, b: Vector) -> Vector:
    return a.maximum(b)


def _charge(builder: Any, scores: Vector, charged: Any, cost: Any, marks: Any, position: Any) -> Any:
    """If `charged`, add the cost in each lane whose bit, counting from `position`, is not set."""
    result = cgutils.alloca_once_value(builder, scores.value)
    with builder.if_then(charged):
        address = builder.bitcast(builder.gep(marks, [builder.lshr(position, INT64(3))]), INT32.as_pointer())
        word = builder.lshr(
            builder.load(address, align=1), builder.trunc(builder.and_(position, INT64(7)), INT32)
        )
        own_bits = vector_of(INT32)([1 << lane for lane in range(LANES)])
        gold = builder.icmp_signed("==", builder.and_(broadcast(builder, word), own_bits), own_bits)
        builder.store(scores.where(gold, scores + Vector(builder, broadcast(builder, cost))).value, result)
    return builder.load(result)


charge = gives_lanes(_charge)


@operation(lambda score: score)
def charge_one(builder: Any, score: Any, charged: Any, cost: Any, marks: Any, position: Any) -> Any:
    scores = Vector(builder, broadcast(builder, score))
    return builder.extract_element(_charge(builder, scores, charged, cost, marks, position), INT32(0))


@operation(lambda like: types.UniTuple(like, 2))
def log_start(builder: Any, like: Vector) -> list[Vector]:
    """A running log-sum-exp is a peak and a sum of exp(term - peak). A finite peak avoids inf - inf."""
    return [like.constant(float(like.format.min)), like.constant(0)]


@operation(lambda running: running)
def log_include(builder: Any, running: list[Vector], term: Vector) -> list[Vector]:
    peak, total = running
    rises = term.compare(">", peak)
    higher, lower = term.where(rises, peak), peak.where(term.compare(">", peak), term)
    ratio = (lower - higher).exp()
    return [higher, total.multiply_add(ratio, 1).where(rises, total + ratio)]


@operation(lambda running: running.dtype)
def log_finish(builder: Any, running: list[Vector]) -> Vector:
    peak, total = running
    return (peak + total.log()).where(total.compare(">", 0), total - math.inf)  # 0 gives -inf, and NaN stays.


@gives_lanes
def share(builder: Any, weight: Vector, term: Vector, total: Vector) -> Vector:
    """weight × exp(term - total). It is 0 where the weight is, whatever an unused entry holds."""
    return weight.where(weight.compare("==", 0), weight * (term - total).exp())
