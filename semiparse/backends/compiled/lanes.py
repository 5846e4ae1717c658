"""Kernel operations on several neighbouring spans at once.

They are explicit because LLVM's own vectoriser gains little on loops as short as a sentence.
"""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

from numba import types
from numba.core import cgutils

from semiparse.backends.compiled.layout import LANES
from semiparse.backends.compiled.operation import Lanes, gives_nothing, gives_same, operation
from semiparse.backends.compiled.scalars import INT32, INT64, address, offset
from semiparse.backends.compiled.vector import Vector, broadcast, vector_of

reads_table = operation(lambda table: Lanes(table[0].dtype))


# Memory


def _vector_address(builder: Any, table: list[Any], indices: list[Any]) -> Any:
    return builder.bitcast(address(builder, table, indices), vector_of(table[0].type.pointee).as_pointer())


def _load(builder: Any, table: list[Any], indices: list[Any]) -> Vector:
    return Vector(builder, builder.load(_vector_address(builder, table, indices), align=4))


def _only(builder: Any, values: Vector, first: Any, last: Any, otherwise: Vector) -> Vector:
    lanes = vector_of(INT32)(list(range(LANES)))
    first, last = (broadcast(builder, builder.trunc(end, INT32)) for end in (first, last))
    active = builder.and_(builder.icmp_signed(">=", lanes, first), builder.icmp_signed("<=", lanes, last))
    return values.where(active, otherwise)


def _strided(builder: Any, table: list[Any], indices: list[Any], first: Any, last: Any) -> list[Any]:
    """An address in a user's tensor for each lane. Lanes outside first..last repeat the nearest inside."""
    start, stride, addresses = address(builder, table, indices), reduce(builder.add, table[1:]), []
    for lane in map(INT64, range(LANES)):
        lane = builder.select(builder.icmp_signed("<", lane, first), first, lane)
        lane = builder.select(builder.icmp_signed(">", lane, last), last, lane)
        addresses.append(builder.gep(start, [builder.mul(lane, stride)]))
    return addresses


load = reads_table(_load)
only = gives_same(_only)


@gives_nothing
def store(builder: Any, table: list[Any], indices: list[Any], first: Any, last: Any, values: Vector) -> None:
    kept = _only(builder, values, first, last, _load(builder, table, indices))
    builder.store(kept.value, _vector_address(builder, table, indices), align=4)


@gives_nothing
def increase(builder: Any, table: list[Any], indices: list[Any], values: Vector) -> None:
    total = _load(builder, table, indices) + values
    builder.store(total.value, _vector_address(builder, table, indices), align=4)


@gives_nothing
def fill(builder: Any, chart: Any, size: Any, values: Vector) -> None:
    """In whole vectors, so it may stop short in the chart's margin."""
    with cgutils.for_range(builder, builder.udiv(size, INT64(LANES))) as loop:
        builder.store(values.value, _vector_address(builder, [chart, INT64(LANES)], [loop.index]), align=4)


@reads_table
def gather(builder: Any, table: list[Any], indices: list[Any], first: Any, last: Any) -> Any:
    values = vector_of(table[0].type.pointee)(None)
    for lane, source in enumerate(_strided(builder, table, indices, first, last)):
        values = builder.insert_element(values, builder.load(source), INT32(lane))
    return values


@gives_nothing
def scatter(
    builder: Any, table: list[Any], indices: list[Any], first: Any, last: Any, values: Vector
) -> None:
    """Add to what `gather` would read. Lanes outside first..last must hold 0."""
    for lane, target in enumerate(_strided(builder, table, indices, first, last)):
        builder.store(
            builder.fadd(builder.load(target), builder.extract_element(values.value, INT32(lane))), target
        )


# Arithmetic


@operation(lambda like: Lanes(like.dtype))
def splat(builder: Any, like: Any, number: Any) -> Any:
    """A float64 in every lane, in the precision of the pointer `like`."""
    return broadcast(builder, builder.fptrunc(number, like.type.pointee))


@gives_same
def add(builder: Any, a: Vector, b: Vector) -> Vector:
    return a + b


@gives_same
def multiply(builder: Any, a: Vector, b: Vector) -> Vector:
    return a * b


@gives_same
def maximum(builder: Any, a: Vector, b: Vector) -> Vector:
    return a.maximum(b)


def _charge(
    builder: Any, scores: Vector, cost: Any, bits: Any, table: list[Any], indices: list[Any]
) -> Vector:
    """Add the cost in each lane whose gold bit is not set."""
    position = builder.add(table[0], offset(builder, table, indices))
    word = builder.load(
        builder.bitcast(builder.gep(bits, [builder.lshr(position, INT64(3))]), INT32.as_pointer()), align=1
    )
    word = builder.lshr(word, builder.trunc(builder.and_(position, INT64(7)), INT32))
    own_bits = vector_of(INT32)([1 << lane for lane in range(LANES)])
    gold = builder.icmp_signed("==", builder.and_(broadcast(builder, word), own_bits), own_bits)
    return scores.where(gold, scores + Vector(builder, broadcast(builder, cost)))


charge = gives_same(_charge)


@gives_same
def charge_one(builder: Any, score: Any, cost: Any, bits: Any, table: list[Any], indices: list[Any]) -> Any:
    scores = Vector(builder, broadcast(builder, score))
    return builder.extract_element(_charge(builder, scores, cost, bits, table, indices).value, INT32(0))


@operation(lambda like: types.UniTuple(like, 2))
def log_start(builder: Any, like: Vector) -> list[Vector]:
    """A running log-sum-exp is a peak and a sum of exp(term - peak). A finite peak avoids inf - inf."""
    return [like.constant(float(like.format.min)), like.constant(0)]


@gives_same
def log_include(builder: Any, running: list[Vector], term: Vector) -> list[Vector]:
    peak, total = running
    rises = term.compare(">", peak)
    higher, lower = term.where(rises, peak), peak.where(rises, term)
    ratio = (lower - higher).exp()
    return [higher, total.multiply_add(ratio, 1).where(rises, total + ratio)]


@operation(lambda running: running.dtype)
def log_finish(builder: Any, running: list[Vector]) -> Vector:
    peak, total = running
    return (peak + total.log()).where(total.compare(">", 0), total - math.inf)  # 0 gives -inf, and NaN stays.


@gives_same
def share(builder: Any, weight: Vector, term: Vector, total: Vector) -> Vector:
    """weight × exp(term - total). It is 0 where the weight is, whatever an unused entry holds."""
    return weight.where(weight.compare("==", 0), weight * (term - total).exp())
