"""Register `semiparse::query`, with its rules for fake tensors, autograd and `vmap`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import torch
from torch import Tensor
from torch.autograd import forward_ad

from semiparse.torch_ops.call import SHARED, OperatorCall, Pullback, TensorSpec
from semiparse.utils.torch_private import forward_mode_enabled, tracking_views

Run = Callable[..., Sequence[Tensor]]


def run(call: OperatorCall, *inputs: Tensor) -> Sequence[Tensor]:
    """Call the operator, under any of PyTorch's transforms."""
    return _Differentiable.apply(call, *inputs)


# PyTorch 2.6 cannot infer a schema from `list`.
@torch.library.custom_op(
    "semiparse::query", mutates_args=(), schema="(str call, Tensor[] inputs, SymInt[] sizes) -> Tensor[]"
)
def query(call: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    # A dispatch mode turns off the tracking of views, without which autograd would go wrong in here.
    with tracking_views(), torch.no_grad():
        results = OperatorCall.deserialise(call, sizes).compute([tensor.detach() for tensor in inputs])
    outputs: list[Tensor] = []
    for result in results:
        outputs.append(_unaliased([*inputs, *outputs], result.detach()))
    return outputs


def _unaliased(others: Sequence[Tensor], tensor: Tensor) -> Tensor:
    """Contiguous and in memory of its own, as the operator's schema promises."""
    memory = tensor.untyped_storage().data_ptr()
    is_shared = any(memory == other.untyped_storage().data_ptr() for other in others)
    if is_shared or tensor.storage_offset() or not tensor.is_contiguous():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


@query.register_fake
def _fake(call: str, inputs: list[Tensor], sizes: list[int]) -> list[Tensor]:
    return OperatorCall.deserialise(call, sizes).zero_outputs()


class _Differentiable(torch.autograd.Function):
    """`torch.func` cannot use an operator's own autograd rule, so this wraps the operator."""

    @staticmethod
    def forward(call: OperatorCall, *inputs: Tensor) -> tuple[Tensor, ...]:
        text, sizes = call.serialise()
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
        """A pullback is linear in its weights, so its own pullback with respect to them is the JVP."""
        call, given = ctx.call, {k: each for k, each in enumerate(tangents[1:]) if each is not None}
        # PyTorch turns forward mode off in here, which would hide this from an outer `jvp`.
        with forward_mode_enabled():
            inputs = [forward_ad.unpack_dual(tensor).primal for tensor in ctx.saved_tensors]
            zeros = call.zero_outputs()
            back = call.pullback_call(inputs, Pullback(list(range(len(zeros))), list(given)))
            wanted = [False] * len(inputs) + [True] * len(zeros)
            return tuple(_gradients(back, [*inputs, *zeros], wanted, list(given.values()))[len(inputs) :])

    @staticmethod
    def vmap(info: Any, dims: tuple[int | None, ...], call: OperatorCall, *inputs: Tensor) -> tuple[Any, int]:
        return tuple(_mapped(run, call, inputs, dims[1:], info.batch_size)), 0


def _gradients(
    call: OperatorCall, inputs: Sequence[Tensor], wanted: Sequence[bool], weights: Sequence[Tensor | None]
) -> list[Tensor | None]:
    given = {k: each for k, each in enumerate(weights) if each is not None}
    by = [k for k, is_wanted in enumerate(wanted) if is_wanted and given]
    found = run(call.pullback_call(inputs, Pullback(list(given), by)), *inputs, *given.values()) if by else []
    return [dict(zip(by, found, strict=True)).get(k) for k in range(len(inputs))]


def _mapped(
    run: Run, call: OperatorCall, inputs: Sequence[Tensor], dims: Sequence[int | None], count: int
) -> list[Tensor]:
    """`count` calls, mapped along `dims` of the inputs. The outputs have the mapped axis first."""
    inputs = [
        tensor.expand(count, *tensor.shape) if dim is None else tensor.movedim(dim, 0)
        for tensor, dim in zip(inputs, dims, strict=True)
    ]
    axes = [*call.axes, *(output.axis for output in call.outputs)]
    if None in axes:
        one_by_one = [run(call, *(tensor[k] for tensor in inputs)) for k in range(count)]
        return [torch.stack(outputs) for outputs in zip(*one_by_one, strict=True)]
    return _as_one_batch(run, call, inputs, count)


def _as_one_batch(run: Run, call: OperatorCall, inputs: Sequence[Tensor], count: int) -> list[Tensor]:
    """Merge the mapped axis into the batch. A shared input is repeated, so its gradient is summed."""
    placed = list(zip(inputs, cast(list[int], call.axes), strict=True))
    batch_size = next(tensor.shape[axis + 1] for tensor, axis in placed if axis != SHARED)

    def merge(tensor: Tensor, axis: int) -> Tensor:
        if axis == SHARED:
            return merge(tensor[:, None].expand(count, batch_size, *tensor.shape[1:]), 0)
        return tensor.movedim(0, axis).flatten(axis, axis + 1)

    def widened(shape: tuple[int, ...], dtype: torch.dtype, axis: Any) -> TensorSpec:
        if axis == SHARED:
            return TensorSpec((count * batch_size, *shape), dtype, 0)
        return TensorSpec((*shape[:axis], count * batch_size, *shape[axis + 1 :]), dtype, axis)

    def split(tensor: Tensor, axis: Any) -> Tensor:
        if axis == SHARED:
            return split(tensor, 0).sum(dim=1)
        return tensor.unflatten(axis, (count, batch_size)).movedim(axis, 0)

    wide = replace(
        call, axes=[max(axis, 0) for _, axis in placed], outputs=[widened(*each) for each in call.outputs]
    )
    outputs = run(wide, *(merge(*each) for each in placed))
    return [split(tensor, spec.axis) for tensor, spec in zip(outputs, call.outputs, strict=True)]


# The same rules on the operator itself, for a graph in which it stands alone, such as an exported one.


def _setup_context(ctx: Any, inputs: tuple[str, list[Tensor], list[int]], output: Any) -> None:
    text, tensors, sizes = inputs
    _Differentiable.setup_context(ctx, (OperatorCall.deserialise(text, sizes), *tensors), output)


def _backward(ctx: Any, weights: list[Tensor | None]) -> tuple[Any, ...]:
    return None, _gradients(ctx.call, ctx.saved_tensors, ctx.needs_input_grad[1], weights), None


def _vmap(info: Any, dims: Any, call: str, inputs: list[Tensor], sizes: list[int]) -> tuple[Any, Any]:
    outputs = _mapped(
        _Differentiable.forward, OperatorCall.deserialise(call, sizes), inputs, dims[1], info.batch_size
    )
    return outputs, [0] * len(outputs)


query.register_autograd(_backward, setup_context=_setup_context)
query.register_vmap(_vmap)
