"""Every use of PyTorch's private API. Each name here has no public equivalent in PyTorch 2.6."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree  # noqa: F401
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: F401

Function = TypeVar("Function", bound=Callable[..., Any])

_FOLLOWS_VARS = torch.__version__ >= "2.11"


def is_traced() -> bool:
    """Whether `torch.compile`, `torch.export`, `torch.func` or forward-mode autograd is active."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or forward_ad._current_level >= 0
    )


def in_dispatch_mode() -> bool:
    """Whether a dispatch mode, such as that of `make_fx`, is active. It would not see a kernel run."""
    return torch._C._len_torch_dispatch_stack() > 0


def is_plain_backward(weights: Tensor) -> bool:
    """Whether nothing records this backward pass, and it is for one set of weights."""
    is_batched = torch._C._functorch.is_legacy_batchedtensor(weights)
    return not (torch.is_grad_enabled() or is_batched or is_traced() or in_dispatch_mode())


def is_last_backward(weights: Tensor) -> bool:
    """Whether it is plain, and frees its graph."""
    return is_plain_backward(weights) and not torch._C._autograd._get_current_graph_task_keep_graph()


def version_of(tensor: Tensor) -> int:
    """The counter that each in-place operation increments."""
    return tensor._version


def has_hooks(tensor: Tensor) -> bool:
    return bool(tensor._backward_hooks)


def base_of(tensor: Tensor) -> Tensor:
    """The tensor of which this is a view, or the tensor itself."""
    return tensor if tensor._base is None else tensor._base


def tracking_views() -> AbstractContextManager[Any]:
    """Turn autograd's tracking of views and in-place operations back on inside a custom operator."""
    return torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False)


def forward_mode_enabled() -> AbstractContextManager[Any]:
    return forward_ad._set_fwd_grad_enabled(True)


def assume_constant_result(function: Function) -> Function:
    """`torch.compiler.assume_constant_result`, without importing TorchDynamo, which takes a second."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


def attributes_of(instance: Any) -> dict[str, Any]:
    """`vars`, for code that TorchDynamo traces. Before 2.11 it can look up attributes, but not list them."""
    if _FOLLOWS_VARS or not torch.compiler.is_dynamo_compiling():
        return vars(instance)
    from torch._dynamo.comptime import comptime

    names: tuple[str, ...] = ()
    comptime(_fill_in_names)
    own = instance.__dict__  # In a comprehension, `instance` would be a cell, not a plain local.
    return {name: own[name] for name in names if name in own}


def _fill_in_names(context: Any) -> None:
    """Runs at compile time, and only on past releases of PyTorch, so these internals cannot change."""
    from torch._dynamo.guards import GuardBuilder, install_guard
    from torch._dynamo.source import AttrSource
    from torch._dynamo.variables import ConstantVariable

    frame = context._i_will_not_complain_if_bc_breaks_InstructionTranslator()
    instance = frame.symbolic_locals["instance"].realize()
    if instance.source:  # It comes from outside, and the next one may have more.
        install_guard(AttrSource(instance.source, "__dict__").make_guard(GuardBuilder.SEQUENCE_LENGTH))
    assigned = frame.output.side_effects.store_attr_mutations.get(instance, {})
    frame.symbolic_locals["names"] = ConstantVariable.create(tuple(vars(instance.value) | assigned))
