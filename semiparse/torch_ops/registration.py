"""The operator `semiparse::query`, and its rules for fake tensors, autograd and `vmap`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from semiparse.torch_ops.batching import mapped
from semiparse.torch_ops.call import Call, Pullback


def run(call: Call, *inputs: Tensor) -> Sequence[Tensor]:
    """Under any of PyTorch's transforms."""
    return _Differentiable.apply(call, *inputs)


# PyTorch 2.6 cannot infer a schema from `list`.
@torch.library.custom_op(
    "semiparse::query", mutates_args=(), schema="(str call, Tensor[] inputs, SymInt[] sizes) -> Tensor[]"
)
def query(call: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    # A dispatch mode turns off the tracking of views, without which autograd would go wrong in here.
    with torch._C._SetExcludeDispatchKeyGuard(torch.DispatchKey.ADInplaceOrView, False), torch.no_grad():
        results = Call.decoded(call, sizes).compute([tensor.detach() for tensor in inputs])
    outputs: list[Tensor] = []
    for result in results:
        outputs.append(_apart_from([*inputs, *outputs], result.detach()))
    return outputs


def _apart_from(others: Sequence[Tensor], tensor: Tensor) -> Tensor:
    """Contiguous, and with memory of its own, as the compiler is promised."""
    memory = tensor.untyped_storage().data_ptr()
    is_shared = any(memory == other.untyped_storage().data_ptr() for other in others)
    if is_shared or tensor.storage_offset() or not tensor.is_contiguous():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


@query.register_fake
def _fake(call: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    return Call.decoded(call, sizes).blank_outputs()


class _Differentiable(torch.autograd.Function):
    """`torch.func` cannot use an operator's own autograd rule, so this stands around it."""

    @staticmethod
    def forward(call: Call, *inputs: Tensor) -> tuple[Tensor, ...]:
        text, sizes = call.encoded()
        return tuple(query(text, list(inputs), sizes))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        ctx.call, *tensors = inputs
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)

    @staticmethod
    def backward(ctx: Any, *weights: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1:], weights)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor | None) -> tuple[Tensor | None, ...]:
        """A pullback is linear in its weights, and its own pullback by them pushes tangents forward."""
        call, given = ctx.call, {k: each for k, each in enumerate(tangents[1:]) if each is not None}
        # PyTorch turns forward mode off in here, which would hide this from an outer `jvp`.
        with forward_ad._set_fwd_grad_enabled(True):
            inputs = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            zeros = call.blank_outputs()
            back = call.pulled_back(inputs, Pullback(list(range(len(zeros))), list(given)))
            wanted = [False] * len(inputs) + [True] * len(zeros)
            return tuple(_gradients(back, [*inputs, *zeros], wanted, list(given.values()))[len(inputs) :])

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], call: Call, *inputs: Tensor) -> tuple[Any, int]:
        return tuple(mapped(run, call, inputs, dims[1:], info.batch_size)), 0


def _gradients(
    call: Call, inputs: Sequence[Tensor], wanted: Sequence[bool], weights: Sequence[Tensor | None]
) -> list[Tensor | None]:
    given = {k: each for k, each in enumerate(weights) if each is not None}
    by = [k for k, is_wanted in enumerate(wanted) if is_wanted and given]
    found = run(call.pulled_back(inputs, Pullback(list(given), by)), *inputs, *given.values()) if by else []
    return [dict(zip(by, found, strict=True)).get(k) for k in range(len(inputs))]


# The same rules on the operator itself, for a graph in which it stands alone, such as an exported one.


def _remember(ctx: Any, inputs: tuple[str, list[Tensor], list[int]], output: Any) -> None:
    text, tensors, sizes = inputs
    _Differentiable.setup_context(ctx, (Call.decoded(text, sizes), *tensors), output)


def _backward(ctx: Any, weights: list[Tensor | None]) -> tuple[Any, ...]:
    return None, _gradients(ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1], weights), None


def _vmap(info: Any, dims: Any, call: str, inputs: list[Tensor], sizes: list[int]) -> tuple[Any, Any]:
    outputs = mapped(_Differentiable.forward, Call.decoded(call, sizes), inputs, dims[1], info.batch_size)
    return outputs, [0] * len(outputs)


query.register_autograd(_backward, setup_context=_remember)
query.register_vmap(_vmap)
