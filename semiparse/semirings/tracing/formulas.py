"""ATen's operators as formulas over IR values. A Boolean is an int32, 0 or 1."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from semiparse.ir import BOOL, Value, where
from semiparse.ir.math import LN2, exp, log, log_one_plus_exp
from semiparse.ir.nodes import Op
from semiparse.semirings.tracing.tape import UntraceableSemiring

Row = Sequence[Value]


def _maximum(a: Value, b: Value) -> Value:
    return where(b == b, where(b > a, b, a), b)


def _minimum(a: Value, b: Value) -> Value:
    return where(b == b, where(b < a, b, a), b)


def _clamp(x: Value, min: Value | None = None, max: Value | None = None) -> Value:
    x = x if min is None else _maximum(x, min)
    return x if max is None else _minimum(x, max)


def _nan_to_num(x: Value, nan: Any = None, posinf: Any = None, neginf: Any = None) -> Value:
    if x.dtype.kind != "f":
        return x
    most = float(np.finfo(x.dtype).max)
    x = where(x == math.inf, most if posinf is None else posinf, x)
    x = where(x == -math.inf, -most if neginf is None else neginf, x)
    return where(x == x, x, 0.0 if nan is None else nan)


def _log1p(x: Value) -> Value:
    rounded = x + 1.0  # The quotient makes up for that rounding.
    return where((rounded == 1.0) | (x == math.inf), x, log(rounded) * (x / (rounded - 1.0)))


def _power(base: Value, exponent: Value) -> Value:
    known = exponent.node.attribute if exponent.node.op is Op.CONSTANT else math.nan
    if known % 1 == 0 and abs(known) <= 16:
        product = math.prod([base] * abs(int(known)), start=base.builder.constant(1, base.dtype))
        return product if known >= 0 else 1.0 / product
    if base.dtype.kind != "f" or known % 1 == 0:
        raise UntraceableSemiring("it takes a whole power that is large, or not a constant")
    return base.sqrt() if known == 0.5 else exp(exponent * log(base)).where(exponent != 0.0, 1.0)


def _remainder(x: Value, modulus: Value) -> Value:
    if x.dtype.kind != "i" or modulus.node.op is not Op.CONSTANT or modulus.node.attribute < 1:
        raise UntraceableSemiring("it takes a remainder, other than an integer's by a positive constant")
    return where(x < 0, modulus - 1 - ~x % modulus, x % modulus)


def _shifted(row: Row) -> tuple[list[Value], Value]:
    peak = reduce(_maximum, row)
    shift = peak.where(abs(peak) < math.inf, 0.0)
    return [x - shift for x in row], shift


def _logsumexp(row: Row) -> Value:
    if len(row) == 2:  # Every ⊕ is of two, so it pays to save an exp and to narrow the range of the log.
        return _maximum(*row) + log_one_plus_exp(-abs(row[0] - row[1]))
    shifted, shift = _shifted(row)
    return log(reduce(operator.add, map(exp, shifted))) + shift


def _log_softmax(row: Row) -> list[Value]:
    shifted, _ = _shifted(row)
    total = _logsumexp(shifted)
    return [x - total for x in shifted]


def sorted_prefix(row: Row, count: int, descending: bool) -> tuple[list[Value], list[Value]]:
    """The first `count` values in a stable order, and their positions. NaN counts as the largest."""
    kept: list[tuple[Value, ...]] = []
    for position, value in enumerate(row):
        new, moving = (value, value.builder.constant(position)), None
        for rank, old in enumerate(kept):
            high, low = (value, old[0]) if descending else (old[0], value)
            ahead = (high > low) | ((high != high) & (low == low))
            moving = ahead if moving is None else moving | ahead
            kept[rank] = tuple(where(moving, a, b) for a, b in zip(new, old, strict=True))
            new = tuple(where(moving, b, a) for a, b in zip(new, old, strict=True))  # type: ignore[assignment]
        kept = [*kept, new][:count]
    return [value for value, _ in kept], [position for _, position in kept]


def _extreme(row: Row, largest: bool) -> tuple[list[Value], list[Value]]:
    """The first NaN, if there is one."""
    best, position = row[0], row[0].builder.constant(0)
    for number, value in enumerate(row[1:], start=1):
        wins = (value > best if largest else value < best) | ((value != value) & (best == best))
        best, position = where(wins, value, best), where(wins, number, position)
    return [best], [position]


# Their operands first take the result's dtype.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    "add": lambda a, b, alpha=1: a + b * alpha,
    "sub": lambda a, b, alpha=1: a - b * alpha,
    "rsub": lambda a, b, alpha=1: b - a * alpha,
    "mul": operator.mul,
    "div": lambda a, b: a / b,
    "neg": operator.neg,
    "abs": abs,
    "reciprocal": lambda x: 1.0 / x,
    "remainder": _remainder,
    "floor": Value.floor,
    "ceil": lambda x: -(-x).floor(),
    "sqrt": Value.sqrt,
    "pow": _power,
    "exp": exp,
    "exp2": lambda x: exp(x * LN2),
    "log": log,
    "log2": lambda x: log(x) / LN2,
    "log1p": _log1p,
    "logaddexp": lambda a, b: _logsumexp([a, b]),
    "sigmoid": lambda x: 1.0 / (1.0 + exp(-x)),
    "sigmoid_backward": lambda adjoint, y: adjoint * y * (1.0 - y),
    "threshold_backward": lambda adjoint, x, threshold: adjoint.where(~(x <= threshold), 0),
    "sgn": lambda x: (x > 0).to(x.dtype) - (x < 0).to(x.dtype),
    "xlogy": lambda x, y: (x * log(y)).where((x != 0.0) | (y != y), 0.0),
    "maximum": _maximum,
    "minimum": _minimum,
    "clamp": _clamp,
    "clamp_min": _maximum,
    "clamp_max": _minimum,
    "relu": lambda x: x.where(~(x < 0), 0),
    "nan_to_num": _nan_to_num,
    "where": lambda condition, a, b: where(condition != 0, a, b),
    "masked_fill": lambda x, mask, filler: where(mask != 0, filler, x),
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": lambda a, b: a.to(BOOL) & b.to(BOOL),
    "logical_or": lambda a, b: a.to(BOOL) | b.to(BOOL),
    "logical_xor": lambda a, b: a.to(BOOL) ^ b.to(BOOL),
    "logical_not": lambda x: x == 0,
    "_to_copy": lambda x, **_: x,
    "copy": lambda _, x, *__: x,
    "fill": lambda _, x: x,
    "zero": lambda x: x.builder.constant(0, x.dtype),
}

# Their operands first take a common dtype.
TESTS: dict[str, Callable[..., Value]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "isnan": lambda x: x != x,
    "isinf": lambda x: abs(x) == math.inf,
    "isposinf": lambda x: x == math.inf,
    "isneginf": lambda x: x == -math.inf,
}

# From the values along some axes, in the result's dtype, to one.
REDUCTIONS: dict[str, Callable[[Row], Value]] = {
    "sum": lambda row: reduce(operator.add, row),
    "mean": lambda row: reduce(operator.add, row) / len(row),
    "prod": lambda row: reduce(operator.mul, row),
    "amax": lambda row: reduce(_maximum, row),
    "amin": lambda row: reduce(_minimum, row),
    "any": lambda row: reduce(operator.or_, row),
    "all": lambda row: reduce(operator.and_, row),
    "logsumexp": _logsumexp,
}

# From the values along one axis, to a row for each result.
ALONG_AN_AXIS: dict[str, Callable[[Row], Sequence[Row]]] = {
    "max": lambda row: _extreme(row, largest=True),
    "min": lambda row: _extreme(row, largest=False),
    "argmax": lambda row: _extreme(row, largest=True)[1:],
    "argmin": lambda row: _extreme(row, largest=False)[1:],
    "_log_softmax": lambda row: [_log_softmax(row)],
    "_softmax": lambda row: [[exp(x) for x in _log_softmax(row)]],
}
