"""Kernel operations on pointers and single numbers.

A plain pointer costs no reference count and no wrap-around check. A table is a tuple of a pointer
and a stride for each index. A node of a derivation is one integer: an item's number with its
indices in the bits above, or the complement of a part's number and position. 0 is the goal, which
also pads a list of children.
"""

from __future__ import annotations

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from semiparse.backends.compiled.operation import gives_integer, gives_nothing, gives_same, operation

INT32, INT64 = ir.IntType(32), ir.IntType(64)
SYMBOL_BITS = 8
INDEX_BITS = 63 - SYMBOL_BITS  # Shared equally among an item's indices.


def offset(builder: Any, table: list[Any], indices: list[Any]) -> Any:
    total = INT64(0)
    for index, stride in zip(indices, table[1:], strict=True):
        total = builder.add(total, builder.mul(index, stride))
    return total


def address(builder: Any, table: list[Any], indices: list[Any]) -> Any:
    return builder.gep(table[0], [offset(builder, table, indices)])


@operation(lambda array: types.CPointer(array.dtype))
def pointer(builder: Any, array: Any) -> Any:
    return array.data


@operation(lambda array: types.CPointer(array.dtype))
def row(builder: Any, array: Any, index: Any) -> Any:
    """A pointer to `array[index]`."""
    stride = builder.udiv(builder.extract_value(array.strides, 0), array.itemsize)
    return builder.gep(array.data, [builder.mul(index, stride)])


@gives_same
def advance(builder: Any, memory: Any, count: Any) -> Any:
    return builder.gep(memory, [count])


@gives_same
def reinterpret(builder: Any, like: Any, integer: Any) -> Any:
    return builder.inttoptr(integer, like.type)


@operation(lambda table: table[0].dtype)
def peek(builder: Any, table: list[Any], indices: list[Any]) -> Any:
    return builder.load(address(builder, table, indices))


@gives_nothing
def keep_loops_rolled(builder: Any) -> None:
    """A sentence's loops are so short that setting up an unrolled one costs more than it saves."""
    builder.function.attributes.add("optsize")


@gives_nothing
def clear(builder: Any, memory: Any, count: Any) -> None:
    end = builder.gep(memory, [count])
    cgutils.memset(
        builder, memory, builder.sub(*(builder.ptrtoint(each, INT64) for each in (end, memory))), 0
    )


@gives_nothing
def prefetch(builder: Any, table: list[Any], indices: list[Any], last: Any) -> None:
    """Ask for the cache lines from an entry up to where the last index is `last`."""
    kind = ir.FunctionType(ir.VoidType(), [table[0].type, INT32, INT32, INT32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    for_reading, into_every_level, data = INT32(0), INT32(3), INT32(1)
    with cgutils.for_range_slice(builder, indices[-1], builder.add(last, INT64(16)), INT64(16)) as (index, _):
        index = builder.select(builder.icmp_signed("<", index, last), index, last)
        builder.call(
            function, [address(builder, table, [*indices[:-1], index]), for_reading, into_every_level, data]
        )


@gives_integer
def smaller(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed("<", a, b), a, b)


@gives_integer
def larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.icmp_signed(">", a, b), a, b)


@gives_integer
def take_ticket(builder: Any, queue: Any) -> Any:
    """Count up by one, atomically, and return the old count."""
    return builder.atomic_rmw("add", queue.data, INT64(1), "monotonic")


@intrinsic
def call(typing_context: Any, function: Any, arguments: Any) -> Any:
    """Call a generated function by its address, so that one driver serves every structure."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kinds, convention = tuple(arguments), context.call_conv
        callee = builder.inttoptr(values[0], convention.get_function_type(types.int64, kinds).as_pointer())
        return convention.call_function(
            builder, callee, types.int64, kinds, cgutils.unpack_tuple(builder, values[1])
        )[1]

    return types.int64(function, arguments), generate


# Nodes


@gives_integer
def item_node(builder: Any, indices: list[Any], number: Any) -> Any:
    for axis, index in enumerate(indices):
        number = builder.add(
            number, builder.shl(index, INT64(SYMBOL_BITS + INDEX_BITS // len(indices) * axis))
        )
    return number


@gives_integer
def part_node(builder: Any, table: list[Any], indices: list[Any], number: Any) -> Any:
    return builder.not_(builder.add(builder.shl(offset(builder, table, indices), INT64(SYMBOL_BITS)), number))


@gives_integer
def symbol_of(builder: Any, node: Any) -> Any:
    return builder.and_(node, INT64(2**SYMBOL_BITS - 1))


@gives_integer
def index_of(builder: Any, node: Any, axis: Any, rank: Any) -> Any:
    bits = builder.udiv(INT64(INDEX_BITS), rank)
    shifted = builder.lshr(node, builder.add(INT64(SYMBOL_BITS), builder.mul(bits, axis)))
    return builder.and_(shifted, builder.sub(builder.shl(INT64(1), bits), INT64(1)))


@gives_integer
def offer(builder: Any, terms: Any, children: Any, count: Any, term: Any, nodes: list[Any]) -> Any:
    """Append one option to the lists, and return their new length."""
    builder.store(builder.fpext(term, terms.type.pointee), builder.gep(terms, [count]))
    first = builder.gep(children, [builder.mul(count, INT64(len(nodes)))])
    for slot, node in enumerate(nodes):
        builder.store(node, builder.gep(first, [INT64(slot)]))
    return builder.add(count, INT64(1))
