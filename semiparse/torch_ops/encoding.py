"""Encode Python values as JSON's types and tensors, which are all that can be passed into a graph.

TorchDynamo traces `encode`, so it uses only simple Python.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from semiparse.semirings import Semiring
from semiparse.utils.torch_private import assume_constant_result, attributes_of

_NAMED = (type, FunctionType, BuiltinFunctionType, torch.dtype, torch.device)
_by_name: dict[str, Any] = {}


def encode(value: Any) -> Any:
    if value is None or isinstance(value, (Tensor, bool, int, float, str)):
        return value
    if isinstance(value, np.ndarray):
        return {"array": torch.as_tensor(value)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, Mapping):
        return {"dict": [[encode(key), encode(each)] for key, each in value.items()]}
    if isinstance(value, (list, range)):
        return [encode(each) for each in value]
    if isinstance(value, tuple):
        items = [encode(each) for each in value]
        return {"record": [name_of(type(value)), items]} if hasattr(value, "_fields") else {"tuple": items}
    if isinstance(value, Semiring):
        return {"object": [name_of(type(value)), encode(attributes_of(value))]}
    if isinstance(value, _NAMED):
        return {"name": name_of(value)}
    raise TypeError(
        f"under torch.compile and torch.func, a query cannot take a {type(value).__name__}, even as an "
        "attribute of its semiring: give it tensors, numbers, strings and containers of those"
    )


def decode(data: Any, array: Callable[[Tensor], Any]) -> Any:
    """The inverse of `encode`. `array` converts each tensor that was a NumPy array."""
    match data:
        case {"array": tensor}:
            return array(tensor)
        case {"dict": pairs}:
            return dict(decode(pairs, array))
        case {"tuple": items}:
            return tuple(decode(items, array))
        case {"record": [name, items]}:
            return _named(name)(*decode(items, array))
        case {"object": [name, attributes]}:
            instance = object.__new__(_named(name))
            vars(instance).update(decode(attributes, array))
            return instance
        case {"name": name}:
            return _named(name)
        case [*items]:
            return [decode(each, array) for each in items]
    return data


@assume_constant_result
def name_of(thing: Any) -> str:
    """A name by which another process can import it. A second object with the same name gets a prime."""
    name = f"{thing.__module__}:{thing.__qualname__}" if hasattr(thing, "__qualname__") else str(thing)
    while _by_name.setdefault(name, thing) != thing:
        name += "'"
    return name


def _named(name: str) -> Any:
    return _by_name[name] if name in _by_name else pkgutil.resolve_name(name)
