"""Telling when PyTorch is tracing or transforming the caller. It has no public way to ask."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch.autograd import forward_ad

Function = TypeVar("Function", bound=Callable[..., Any])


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
