"""Telling when PyTorch is tracing or transforming the caller. It has no public way to ask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])

_FOLLOWS_VARS = torch.__version__ >= "2.11"


def is_traced() -> bool:
    """By `torch.compile`, `torch.export`, `torch.func` or forward-mode autograd. Values cannot be read."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def is_watched() -> bool:
    """By a dispatch mode, such as that of `make_fx`. It sees operators, and would not see a kernel."""
    return torch._C._len_torch_dispatch_stack() > 0


def constant(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without the second that it takes to import the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def attributes_of(instance: Any) -> dict[str, Any]:
    """`vars`, for code that TorchDynamo traces. Its older releases can look up a name, but list none."""
    if _FOLLOWS_VARS or not torch.compiler.is_dynamo_compiling():
        return vars(instance)
    from torch._dynamo.comptime import comptime

    names: tuple[str, ...] = ()
    comptime(_fill_in_names)
    own = instance.__dict__  # In a comprehension, `instance` would be a cell, not a plain local.
    return {name: own[name] for name in names if name in own}


def _fill_in_names(context: Any) -> None:
    """It runs at compile time. These internals are those of past releases, so they cannot change."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import ConstantVariable

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    instance = frame.symbolic_locals["instance"].realize()
    if instance.source:  # It comes from outside, and the next one may have more.
        install_guard(AttrSource(instance.source, "__dict__").make_guard(GuardBuilder.SEQUENCE_LENGTH))
    assigned = frame.output.side_effects.store_attr_mutations.get(instance, {})
    frame.symbolic_locals["names"] = ConstantVariable.create(tuple(vars(instance.value) | assigned))
